package paths

import (
	"strings"

	"holdfast/reconcile/internal/record"
)

// directoryMemory is what the record knows of a declared directory: the fields that its surface
// enforces, so that each returns to its first value when a release no longer does.
type directoryMemory struct{ mode, owner, group, exclusive bool }

// The entry's Seed is these words, in this order, for the fields that are set.
const (
	storedMode      = "mode "
	storedOwner     = "owner "
	storedGroup     = "group "
	storedExclusive = "exclusive"
)

// recallDirectory finds nothing in the entry of another driver, or in nil.
func recallDirectory(e *record.Entry) directoryMemory {
	if e == nil {
		return directoryMemory{}
	}
	return directoryMemory{
		mode:      strings.Contains(e.Seed, storedMode),
		owner:     strings.Contains(e.Seed, storedOwner),
		group:     strings.Contains(e.Seed, storedGroup),
		exclusive: strings.Contains(e.Seed, storedExclusive),
	}
}

func (m directoryMemory) store(e *record.Entry) {
	e.Seed = ""
	if m.mode {
		e.Seed += storedMode
	}
	if m.owner {
		e.Seed += storedOwner
	}
	if m.group {
		e.Seed += storedGroup
	}
	if m.exclusive {
		e.Seed += storedExclusive
	}
}

// serviceFileMemory is what the record knows of a file that a service may write to.
type serviceFileMemory struct {
	// source is the hash of what the release last gave it. It is the entry's Seed.
	source string
}

func recallServiceFile(e *record.Entry) serviceFileMemory { return serviceFileMemory{source: e.Seed} }

func (m serviceFileMemory) store(e *record.Entry) { e.Seed = m.source }
