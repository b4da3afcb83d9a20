// Package versions holds the marker files and the one rule that selects a version.
//
// The launcher, rollback.sh and every program that a host has ever had read the
// same files, so their formats never change incompatibly; docs/formats.md lists
// them. A marker is one line. A missing, empty or garbled one reads as absent.
//
// Read takes no lock. Every operation that writes takes the lock itself, decides
// from what it reads under it, and orders its writes so that a kill between any
// two neither strands the host nor blames a good version.
package versions

import (
	"context"
	"io"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/base/textfile"
)

// The markers in the state directory.
const (
	countFile    = "start-attempts"
	startedFile  = "last-started"
	goodFile     = "known-good"
	previousFile = "previous-good"
	unprovenFile = "unproven" // "V ARRIVAL"
	pinFile      = "rollback-pinned"
	holdFile     = "hold"
	pauseFile    = "paused-until"
	pauseLength  = "paused-for"   // "UNTIL SECONDS UPTIME BOOT"
	reasonFile   = "leave-reason" // "V why", which the script moves to failed/V
	bootsFile    = "trial-boots"  // "V/ARRIVAL BOOT REBOOTS"
	outageFile   = "lost-feed"    // "V STAGE BOOT"
	failedDir    = "failed"
	causesDir    = "failure-causes" // "CAUSE SUM AFTER" for each version in failedDir

	previousUnprovenFile = "previous-unproven" // "V ARRIVAL"
	tooOldFile           = "too-old-for-data"  // "V V ..."
)

const (
	// StartLimit is how many starts a version gets.
	StartLimit = 3

	markerLimit = 4 << 10
	reasonLimit = 2 << 10
	lockWait    = 30 * time.Second
)

// ValidName reports whether name can be a version's.
func ValidName(name string) bool { return layout.ValidName(name) }

// CheckName is ValidName as an error that gives the rule.
func CheckName(name string) error { return layout.CheckName(name) }

// Store is one host's versions and markers.
type Store struct{ host layout.Layout }

// On returns the store of a host.
func On(host layout.Layout) Store { return Store{host} }

// readLine returns a file's first line as the script's read sees it: without
// NULs, a byte-order mark or the blanks around it.
func readLine(path string) string {
	f, err := durable.Open(path, math.MaxInt64)
	if err != nil {
		return ""
	}
	defer f.Close()
	data, _ := io.ReadAll(io.LimitReader(f, markerLimit))
	line, _, _ := strings.Cut(strings.ReplaceAll(string(data), "\x00", ""), "\n")
	return strings.Trim(textfile.TrimBOM(line), " \t\r")
}

func readName(path string) string {
	if name := readLine(path); ValidName(name) {
		return name
	}
	return ""
}

func readNumber(path string, bits int) int64 {
	n, err := strconv.ParseUint(readLine(path), 10, bits)
	if err != nil {
		return 0
	}
	return int64(n)
}

// write replaces a marker. It also replaces garbage in its place, even a directory.
func (s Store) write(marker, line string) error {
	path := s.host.State(marker)
	if dir := filepath.Dir(marker); dir != "." {
		if info, err := os.Stat(s.host.State(dir)); err == nil && !info.IsDir() {
			_ = durable.Remove(s.host.State(dir)) // the write reports it
		}
	}
	if info, err := os.Lstat(path); err == nil && info.IsDir() {
		_ = durable.RemoveAll(path) // likewise
	}
	if err := durable.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return durable.WriteFile(path, []byte(line+"\n"), 0o644)
}

func (s Store) remove(marker string) error {
	path := s.host.State(marker)
	if info, err := os.Lstat(path); err == nil && info.IsDir() {
		return durable.RemoveAll(path)
	}
	return durable.Delete(path)
}

func failedFile(name string) string { return failedDir + "/" + name }

// asReason folds text into a line that fits a marker and cannot read as absent.
func asReason(text string) string {
	text = report.OneLine(text)
	if text == "" {
		return "no reason was given"
	}
	return report.Shorten(text, reasonLimit)
}

func (s Store) lock(ctx context.Context, wait time.Duration) (unlock func(), err error) {
	report.Step(ctx, "updating the markers", wait+time.Minute)
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	return durable.Lock(ctx, s.host.Run("versions.lock"))
}

// locked runs do on the state as it is under the lock.
func (s Store) locked(ctx context.Context, do func(State) error) error {
	unlock, err := s.lock(ctx, lockWait)
	if err != nil {
		return err
	}
	defer unlock()
	return do(s.Read())
}
