package reconcile

import (
	"context"

	"holdfast/internal/base/durable"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/surface"
	"holdfast/reconcile/internal/txn"
)

// Installation says what the last converge left on a host.
type Installation struct {
	// Release is the directory that was last applied, or "" if none has been.
	Release string
	// Unfinished is set if a converge is changing the host, or was interrupted while it did.
	Unfinished bool
}

// Inspect reads what is installed under o.Root. It takes no lock, and starts no program.
func Inspect(o Options) (Installation, error) {
	s, err := open(o)
	if err != nil {
		return Installation{}, err
	}
	defer s.sys.Close()
	unfinished := txn.Pending(s.sys)
	installed, err := record.Read(s.sys)
	return Installation{Release: installed.Release, Unfinished: unfinished || txn.Pending(s.sys)}, err
}

// DropDownloads deletes the downloads that no release needs which has run here and is still on the disk.
// A converge that stands does that too, but one that fails keeps its own for the next try.
func DropDownloads(ctx context.Context, o Options) error {
	return unlessBusy(ctx, o, func(s *session) error {
		installed, err := record.Read(s.sys)
		if err != nil || installed.Damaged {
			return err
		}
		surface.PruneCache(s.sys.Host, installed.History.Only(durable.Exists).Downloads())
		return nil
	})
}

// unlessBusy calls tidy under the converge lock. It does nothing while a converge is under way.
func unlessBusy(ctx context.Context, o Options, tidy func(*session) error) error {
	s, err := open(o)
	if err != nil {
		return err
	}
	defer s.sys.Close()
	// With an ended context the lock is tried once.
	once, cancel := context.WithCancel(ctx)
	cancel()
	unlock, busy := durable.Lock(once, s.sys.Host.ConvergeLock())
	if busy != nil {
		return nil //nolint:nilerr // that converge may need what would be tidied away
	}
	defer unlock()
	return tidy(s)
}
