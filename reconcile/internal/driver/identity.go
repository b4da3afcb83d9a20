package driver

import (
	"strings"

	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

// Identity is what the record keeps of a path, to tell later whether someone has changed it.
// It leaves out the mode and the owner. The zero value says that nothing is there.
type Identity struct {
	Dir  bool
	Link bool
	// LinkTo is a link's target, and SHA256 the hash of a file.
	LinkTo string
	SHA256 string
}

// An entry stores a file's hash as it is, and a directory or a link with these words in the place of a hash.
const (
	storedDir        = "directory"
	storedLinkPrefix = "link to "
)

// IdentityOf returns the identity of a state.
func IdentityOf(s txn.State) Identity {
	switch {
	case s.IsDir():
		return Identity{Dir: true}
	case IsLink(s):
		return Identity{Link: true, LinkTo: s.Text}
	}
	return Identity{SHA256: s.SHA256}
}

// Recorded returns what holdfast left at an entry's target.
func Recorded(e *record.Entry) Identity {
	if e.SHA256 == storedDir {
		return Identity{Dir: true}
	}
	if target, ok := strings.CutPrefix(e.SHA256, storedLinkPrefix); ok {
		return Identity{Link: true, LinkTo: target}
	}
	return Identity{SHA256: e.SHA256}
}

// Store makes the identity that of an entry.
func (id Identity) Store(e *record.Entry) {
	switch {
	case id.Dir:
		e.SHA256 = storedDir
	case id.Link:
		e.SHA256 = storedLinkPrefix + id.LinkTo
	default:
		e.SHA256 = id.SHA256
	}
}

// Exists reports whether anything is there.
func (id Identity) Exists() bool { return id != Identity{} }

// Matches reports whether a state has this identity.
func (id Identity) Matches(s txn.State) bool { return IdentityOf(s) == id }

// SameContent reports whether two states differ in nothing but their mode and owner.
func SameContent(a, b txn.State) bool { return IdentityOf(a) == IdentityOf(b) }
