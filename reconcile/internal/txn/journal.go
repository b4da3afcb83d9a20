package txn

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/base/stored"
	"holdfast/internal/release/secret"
	"holdfast/reconcile/internal/system"
)

// The phases, which are the journal's file names.
const (
	staging    = "staging.json"
	committing = "committing.json"
	done       = "done.json"
)

// journalLimit is far above what the limit on surfaces allows.
const journalLimit = 1 << 30

// Journal is all that an undo needs.
type Journal struct {
	Format  int             `json:"format"`
	Changes []*Change       `json:"changes"`
	Actions []system.Action `json:"actions"`
	// Units holds the state that each unit had before.
	Units map[string]system.UnitState `json:"units"`
	// Release is the directory that the actions run in.
	Release string `json:"release"`
	// Env holds the values, hidden ones aside, that went with the old files.
	Env []string `json:"env"`
	// SecretKeys names the keys of state.env that are secrets.
	SecretKeys []string `json:"secret_keys"`
	// Encrypted holds the new release's encrypted values and then the old one's, still encrypted.
	Encrypted []secret.Sealed `json:"encrypted,omitempty"`
}

func journalPath(sys *system.System, phase string) string { return sys.Host.State("journal", phase) }

func (j *Journal) write(sys *system.System, phase string) error {
	j.Format = 1
	data, err := stored.Marshal(j)
	if err != nil {
		return err
	}
	if err := durable.MkdirAll(journalPath(sys, ""), 0o700); err != nil {
		return err
	}
	return durable.WriteFile(journalPath(sys, phase), data, 0o600)
}

// read loads the journal that another run left. The phase is "" if there is none.
func (t *Txn) read() error {
	names, err := listJournal(t.sys)
	if err != nil {
		return err
	}
	t.phase = ""
	for _, name := range names {
		if name == staging || name == committing || name == done {
			t.phase = name
		}
	}
	if err := t.readMarks(names); err != nil || t.phase == "" {
		return err
	}
	path := journalPath(t.sys, t.phase)
	data, err := durable.ReadFile(path, journalLimit)
	if err != nil {
		return err
	}
	if err := stored.Unmarshal(data, &t.Journal); err == nil {
		return nil
	}
	// Refusing to go on would strand the host. The converge makes the files all new.
	t.phase = ""
	aside := journalPath(t.sys, "damaged")
	f := report.Warnf("journal-damaged", "the journal of an unfinished converge is damaged, and is now %s", aside)
	t.sys.Note(f.Then("restart the services whose files were being changed"))
	return durable.Rename(path, aside)
}

// listJournal returns the names in the journal's directory. It removes what a killed run was writing.
func listJournal(sys *system.System) ([]string, error) {
	// The last commit changed this directory, so a plain listing would write its access time.
	dir, err := os.OpenFile(journalPath(sys, ""), os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOATIME, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if name[0] != '.' {
			continue
		}
		if err := durable.Remove(journalPath(sys, name)); err != nil {
			return nil, err
		}
	}
	return names, nil
}

// Pending reports whether a commit is under way or was interrupted. It needs no lock.
func Pending(sys *system.System) bool {
	_, err := os.Stat(journalPath(sys, committing))
	return err == nil
}
