package reconcile

import (
	"holdfast/reconcile/internal/record"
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
