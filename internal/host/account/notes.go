package account

import (
	"errors"
	"io/fs"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
)

// Notes remembers each user that a converge adds, until a converge that declares the user stands.
// The record cannot, because an undo takes the record back and leaves the user.
// A note is a file of one line, named after the user: Adding, and then the user's number.
// A group that an undo leaves has a note too, under a name that no user can have.
type Notes struct{ Host layout.Layout }

// Adding is the note of a user for which useradd has not ended, so that no file can belong to it.
const Adding = "adding"

const notesDir = "accounts"

// Read returns a user's note, or "" if it has none.
func (n Notes) Read(user string) (string, error) {
	data, err := durable.ReadFile(n.Host.State(notesDir, user), fileLimit)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return strings.TrimSpace(string(data)), err
}

// Write gives a user this note, unless it has it.
func (n Notes) Write(user, note string) error {
	if now, _ := n.Read(user); now == note { // a note that cannot be read is replaced
		return nil
	}
	if err := durable.MkdirAll(n.Host.State(notesDir), 0o755); err != nil {
		return err
	}
	return durable.WriteFile(n.Host.State(notesDir, user), []byte(note+"\n"), 0o644)
}

// Forget removes a user's note, if it has one.
func (n Notes) Forget(user string) error { return durable.Delete(n.Host.State(notesDir, user)) }
