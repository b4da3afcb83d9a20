// Package observer is how holdfast on a throw-away host talks to the `holdfast test` that started it.
// On any other host Var is not set, and nothing here does anything.
//
// Var names a directory that both sides see. Each Message is a line of JSON on a connection to
// its socket, and the sender waits for one line in answer.
package observer

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
)

// Var is the environment variable that names the directory.
const Var = "HOLDFAST_REHEARSAL"

// What the directory holds.
const (
	Socket = "observer.sock"
	// SettleFile holds the settle time of every trial.
	SettleFile = "settle"
	// KernelDir has a plain file for each setting in /proc/sys, since a container may not change most of them.
	KernelDir = "kernel"
)

// patience bounds the wait for an answer, in which the observer may read the whole disk.
const patience = 5 * time.Minute

// Kind says what a Message is about.
type Kind string

// The kinds. The first three announce work, and the same message follows on that connection when the work has ended.
const (
	// Command is a command of the release, and Migration one that is meant to change data. Text names it.
	Command   Kind = "command"
	Migration Kind = "migration"
	// Packages is a run of dpkg.
	Packages Kind = "packages"
	// Changed lists, in Targets, what a converge of the supervisor has changed.
	Changed Kind = "changed"
	// Passing says that the version in Text is about to pass. Any answer but an empty one fails it, for that reason.
	Passing Kind = "passing"
)

// Message is one thing that the observer is told.
type Message struct {
	Kind    Kind     `json:"kind"`
	Text    string   `json:"text,omitempty"`
	Targets []string `json:"targets,omitempty"`
}

// Path returns the path of a name in the directory, and false outside a rehearsal.
func Path(name string) (string, bool) {
	dir := os.Getenv(Var)
	return filepath.Join(dir, name), dir != ""
}

// Settle returns the rehearsal's settle time, or nil.
func Settle() *time.Duration {
	path, ok := Path(SettleFile)
	if !ok {
		return nil
	}
	text, _ := durable.ReadFile(path, 64) // without it, there is no duration
	settle, err := time.ParseDuration(string(text))
	if err != nil {
		return nil
	}
	return &settle
}

// Begin announces work that may change the host. Call end when it is over.
func Begin(ctx context.Context, kind Kind, text string) (end func()) {
	conn := dial()
	if conn == nil {
		return func() {}
	}
	m := Message{Kind: kind, Text: text}
	exchange(ctx, conn, m)
	return func() {
		exchange(ctx, conn, m)
		_ = conn.Close()
	}
}

// Tell sends a message, and returns the observer's objection, if it has one.
func Tell(ctx context.Context, m Message) error {
	conn := dial()
	if conn == nil {
		return nil
	}
	defer conn.Close()
	if answer := exchange(ctx, conn, m); answer != "" {
		return errors.New(answer)
	}
	return nil
}

// dial returns nil if nobody observes.
func dial() net.Conn {
	path, ok := Path(Socket)
	if !ok {
		return nil
	}
	conn, err := net.DialTimeout("unix", path, patience)
	if err != nil {
		return nil
	}
	return conn
}

// exchange returns "" if the observer has gone, since the host is then about to go too.
func exchange(ctx context.Context, conn net.Conn, m Message) string {
	report.Step(ctx, "waiting for the rehearsal", patience)
	_ = conn.SetDeadline(time.Now().Add(patience))
	_ = json.NewEncoder(conn).Encode(m)
	answer, _ := bufio.NewReader(conn).ReadString('\n')
	return strings.TrimSpace(answer)
}
