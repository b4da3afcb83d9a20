package docker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
)

// Images are asked about on Docker's socket, since a converge that changes nothing starts no program.
// A request that names no version of the API gets the daemon's own.
const socket = "/run/docker.sock"

var errNotFound = errors.New("docker: no such image")

// ErrNeeded is Docker's refusal to remove an image that something else is made from.
var ErrNeeded = errors.New("docker: the image is in use")

// call makes one request, and passes the body of a good answer to read, which may be nil.
func call(
	ctx context.Context, timeout time.Duration, method, path string, body io.Reader, read func(io.Reader) error,
) error {
	report.Step(ctx, "waiting for Docker", timeout)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, "http://docker"+path, body)
	if err != nil {
		return err
	}
	transport := &http.Transport{DisableKeepAlives: true, DialContext: dial}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	switch {
	case response.StatusCode == http.StatusNotFound:
		return errNotFound
	case response.StatusCode == http.StatusConflict && method == http.MethodDelete:
		return ErrNeeded
	case response.StatusCode >= http.StatusMultipleChoices:
		refusal := struct{ Message string }{response.Status}
		_ = decode(&refusal)(response.Body) // without a message, the status has to do
		return fmt.Errorf("docker: %s", refusal.Message)
	case read == nil:
		return nil
	}
	return read(response.Body)
}

func dial(ctx context.Context, _, _ string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		const next = "install it, as with the package docker.io, or start it with: systemctl start docker"
		return nil, report.Hint(fmt.Errorf("cannot reach Docker: %w", err), next)
	}
	return conn, nil
}

func decode(into any) func(io.Reader) error {
	return func(r io.Reader) error { return json.NewDecoder(io.LimitReader(r, proc.OutputLimit)).Decode(into) }
}
