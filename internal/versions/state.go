package versions

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// What a version's directory holds.
const (
	ProgramName = "holdfast"
	ReleaseName = "release"
	arrivalFile = "arrival"
)

// Version is a directory with a valid name and a program in it.
type Version struct {
	Name string
	Dir  string
	// Arrival orders versions. It is 0 for one that was copied in by hand and is not yet stamped.
	Arrival  int64
	modified time.Time
}

// Program returns the path of the version's program.
func (v Version) Program() string { return filepath.Join(v.Dir, ProgramName) }

// Release returns the directory of the version's release, or "" if it has none.
func (v Version) Release() string {
	dir := filepath.Join(v.Dir, ReleaseName)
	if _, err := os.Lstat(dir); v.Dir == "" || errors.Is(err, fs.ErrNotExist) {
		return ""
	}
	return dir
}

// State is the versions and markers at one moment. A name in it is valid or
// empty, but may be that of a version that is gone.
type State struct {
	Versions []Version // newest first
	// Damaged were delivered, but their program is now missing, empty or not executable.
	Damaged []Version
	// Copying names directories that someone seems to be copying in. Nothing in
	// versions/ itself changes when they become versions, so a watcher must look again.
	Copying []string

	Count                        int // how many starts of LastStarted have not yet worked
	LastStarted                  string
	KnownGood, PreviousGood, Pin string
	// Unproven finished its trial while health checks failed that had failed before
	// it came. A rollback goes to it only if no good version can run on the data.
	Unproven    string
	Hold        bool
	Failed      map[string]string // why each version failed, retired ones too
	PausedUntil time.Time

	// causes holds those causes of failures that are recorded.
	causes          map[string]recordedCause
	failing, reason string // from reasonFile
	// onceUnproven is Unproven even if that version has been given a new trial since.
	onceUnproven string
	// previousUnproven is the last unproven version that another one has followed.
	previousUnproven string
	// tooOld names the versions that cannot run on the data, as a rollback would find it.
	tooOld []string
}

// Read returns the state. It cannot fail: what cannot be read is absent.
func (s Store) Read() State {
	st := State{
		Count:        int(readNumber(s.host.State(countFile), 30)),
		LastStarted:  readName(s.host.State(startedFile)),
		KnownGood:    readName(s.host.State(goodFile)),
		PreviousGood: readName(s.host.State(previousFile)),
		Pin:          readName(s.host.State(pinFile)),
		Failed:       map[string]string{},
	}
	_, err := os.Stat(s.host.State(holdFile))
	st.Hold = err == nil
	st.PausedUntil = s.readPause()
	st.failing, st.reason, _ = strings.Cut(readLine(s.host.State(reasonFile)), " ")
	for _, name := range list(s.host.State(failedDir)) {
		if why := readLine(s.host.State(failedDir, name)); why != "" && ValidName(name) {
			st.Failed[name] = why
		}
	}
	st.causes = s.readCauses(st.Failed)
	for _, name := range list(s.host.Versions()) {
		dir := s.host.Versions(name)
		// A link such as "current" is no version: retiring its target would take both.
		info, err := os.Lstat(dir)
		if err != nil || !info.IsDir() || !ValidName(name) {
			continue
		}
		arrival := readNumber(filepath.Join(dir, arrivalFile), 62)
		v := Version{Name: name, Dir: dir, Arrival: arrival, modified: info.ModTime()}
		whole := runnable(v.Program())
		switch {
		case v.Arrival == 0 && (!whole || beingWritten(dir)):
			st.Copying = append(st.Copying, name)
		case whole:
			st.Versions = append(st.Versions, v)
		default:
			st.Damaged = append(st.Damaged, v)
		}
	}
	slices.SortFunc(st.Versions, newestFirst)
	unproven, current := s.readArrival(st, unprovenFile)
	st.onceUnproven = unproven
	if current && unproven != st.KnownGood {
		st.Unproven = unproven
	}
	if name, current := s.readArrival(st, previousUnprovenFile); current {
		st.previousUnproven = name
	}
	st.tooOld = strings.Fields(readLine(s.host.State(tooOldFile)))
	return st
}

// readArrival returns the version that a marker of the form "V ARRIVAL" names, if it is here.
// Older programs do not maintain such markers, so current says whether V still has that arrival.
func (s Store) readArrival(st State, marker string) (name string, current bool) {
	line := readLine(s.host.State(marker))
	name, _, _ = strings.Cut(line, " ")
	v, here := st.Find(name)
	return v.Name, here && line == v.withArrival()
}

func (v Version) withArrival() string { return v.Name + " " + strconv.FormatInt(v.Arrival, 10) }

// FailedAt returns when a version was marked failed, or the zero time.
func (s Store) FailedAt(name string) time.Time {
	if info, err := os.Stat(s.host.State(failedDir, name)); err == nil && ValidName(name) {
		return info.ModTime()
	}
	return time.Time{}
}

// Failure is a version that is marked failed.
type Failure struct {
	Version string    `json:"version"`
	Reason  string    `json:"reason"`
	Time    time.Time `json:"time"`
}

// Failures returns the failed versions of st, retired ones too, oldest first.
func (s Store) Failures(st State) []Failure {
	all := []Failure{}
	for name, reason := range st.Failed {
		all = append(all, Failure{Version: name, Reason: reason, Time: s.FailedAt(name)})
	}
	slices.SortFunc(all, func(a, b Failure) int {
		return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.Version, b.Version))
	})
	return all
}

// Owner returns the name of the version whose program has this path, or "".
// The launcher passes that path as the first argument.
func (s Store) Owner(program string) string {
	dir := filepath.Dir(program)
	parent, err1 := os.Stat(filepath.Dir(dir))
	versions, err2 := os.Stat(s.host.Versions())
	if err1 != nil || err2 != nil || !os.SameFile(parent, versions) || !ValidName(filepath.Base(dir)) {
		return ""
	}
	return filepath.Base(dir)
}

func newestFirst(a, b Version) int {
	switch {
	case a.Arrival == 0 && b.Arrival == 0:
		return cmp.Or(b.modified.Compare(a.modified), cmp.Compare(b.Name, a.Name))
	case a.Arrival == 0 || b.Arrival == 0:
		return cmp.Compare(a.Arrival, b.Arrival)
	}
	return cmp.Or(cmp.Compare(b.Arrival, a.Arrival), cmp.Compare(b.Name, a.Name))
}

// list returns the names in a directory. O_DIRECTORY keeps a FIFO from blocking it.
func list(dir string) []string {
	f, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil
	}
	defer f.Close()
	names, _ := f.Readdirnames(-1)
	slices.Sort(names)
	return names
}

func runnable(program string) bool {
	info, err := os.Stat(program)
	return err == nil && info.Mode().IsRegular() && info.Size() > 0 && info.Mode()&0o111 != 0
}

// beingWritten reports whether any file below dir is open for writing, which
// is when the kernel refuses a read lease on it.
func beingWritten(dir string) bool {
	refused := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return nil
		}
		fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err != nil {
			return nil
		}
		defer func() { _ = unix.Close(fd) }() // which gives the lease back
		if _, err = unix.FcntlInt(uintptr(fd), setLease, unix.F_RDLCK); errors.Is(err, unix.EAGAIN) {
			return err
		}
		return nil
	})
	return refused != nil
}
