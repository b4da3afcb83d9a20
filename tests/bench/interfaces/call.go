package interfaces

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"regexp"
	"time"

	"holdfast/internal/testkit"
)

// Run times a command. It must end with the status, and print something that the regular expression matches.
func Run(cmd *exec.Cmd, status int, want string) (time.Duration, error) {
	var printed bytes.Buffer
	cmd.Stdout = &printed
	cmd.Stderr = &printed
	began := time.Now()
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	deadline := time.AfterFunc(testkit.Patience, func() { _ = cmd.Process.Kill() })
	defer deadline.Stop()
	_ = cmd.Wait() // The status is checked below.
	took := time.Since(began)
	return took, check(cmd.ProcessState.ExitCode(), status, printed.Bytes(), want)
}

// Send times a request. Its answer must have the status, and a body that the regular expression matches.
func Send(transport http.RoundTripper, request *http.Request, status int, want string) (time.Duration, error) {
	client := http.Client{Transport: transport, Timeout: testkit.Patience}
	began := time.Now()
	answer, err := client.Do(request)
	if err != nil {
		return 0, err
	}
	defer answer.Body.Close()
	body, err := io.ReadAll(answer.Body)
	if err != nil {
		return 0, err
	}
	took := time.Since(began)
	return took, check(answer.StatusCode, status, body, want)
}

func check(status, wantStatus int, text []byte, want string) error {
	if status != wantStatus || !regexp.MustCompile(want).Match(text) {
		return fmt.Errorf("want the status %d and %q, got %d:\n%.600s", wantStatus, want, status, text)
	}
	return nil
}
