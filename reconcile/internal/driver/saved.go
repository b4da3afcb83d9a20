package driver

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"holdfast/internal/durable"
	"holdfast/internal/layout"
	"holdfast/internal/release"
	"holdfast/internal/report"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

// The suffixes of saved files.
const (
	// SavedOriginal is what was there before holdfast. It is kept for good.
	SavedOriginal = "original"
	// SavedEdit is what someone wrote over a managed file.
	SavedEdit = "edit"
	// treeSuffix follows either of them for a directory.
	treeSuffix = "-tree"
)

// These bound the saved edits of one file, since a program may rewrite it for ever.
// The latest edit is kept whatever its size.
const (
	editsKept     = 100
	editBytesKept = 64 << 20
)

// makeSavedDir makes a directory below saved/, which only root may enter.
func makeSavedDir(host layout.Layout, dir string) error {
	if err := durable.MkdirAll(host.State("saved"), 0o700); err != nil {
		return err
	}
	return durable.MkdirAll(dir, 0o700)
}

// savedNumbers lists the copies named N.KIND in one target's directory, in order.
// last is the highest number of a copy of any kind.
func savedNumbers(dir, kind string) (numbers []int, last int, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		number, itsKind, _ := strings.Cut(entry.Name(), ".")
		// Any other directory holds the copies of a path below the target.
		isCopy := entry.Type().IsRegular() || strings.HasSuffix(itsKind, treeSuffix)
		if n, err := strconv.Atoi(number); err == nil && isCopy {
			if last = max(last, n); itsKind == kind {
				numbers = append(numbers, n)
			}
		}
	}
	slices.Sort(numbers)
	return numbers, last, err
}

// Save copies a target that has the given state to saved/TARGET/N.KIND in the
// state directory, unless the same bytes are there already, and returns the
// copy's path on the host. N counts up, so a wrong clock cannot reorder copies.
func Save(ctx context.Context, host layout.Layout, target string, state txn.State, kind string) (string, error) {
	dir := host.State("saved", target)
	if err := makeSavedDir(host, dir); err != nil {
		return "", err
	}
	name := func(n int) string { return filepath.Join(dir, fmt.Sprintf("%d.%s", n, kind)) }
	copies, last, err := savedNumbers(dir, kind)
	if err != nil {
		return "", err
	}
	for _, n := range slices.Backward(copies) {
		if copied, err := ReadFile(ctx, name(n)); err == nil && copied.SHA256 == cmp.Or(state.SHA256, release.Hash([]byte(state.Text))) {
			return host.HostPath(name(n)), nil
		}
	}

	var r io.Reader = strings.NewReader(state.Text)
	if state.Text == "" {
		f, err := Opener(host.Path(target))()
		if err != nil {
			return "", err
		}
		defer f.Close()
		r = Verified(ctx, f, state.SHA256, target+", which is being written to,")
	}
	if err := durable.Replace(name(last+1), r, 0o600); err != nil {
		return "", fmt.Errorf("save %s: %w", target, err)
	}
	var size int64
	for i, n := range slices.Backward(append(copies, last+1)) {
		if info, err := os.Lstat(name(n)); err == nil {
			size += info.Size()
		}
		if newer := len(copies) - i; kind == SavedEdit && newer > 0 && (newer >= editsKept || size > editBytesKept) {
			if err := durable.Remove(name(n)); err != nil {
				return "", err
			}
		}
	}
	return host.HostPath(name(last + 1)), nil
}

// SaveOthersBytes has an outcome save, under the given path, what holdfast did not write:
// a target that it now adopts, or an edit that it is about to replace.
func SaveOthersBytes(host layout.Layout, o *Outcome, known *record.Entry, live txn.State, path string) {
	if live.IsDir() { // its step saves what is in it
		return
	}
	if known == nil && o.Entry.Original != nil {
		e := o.Entry
		if len(o.Steps) == 0 {
			o.Steps = []*Step{{}}
		}
		o.Steps[0].Save = func(ctx context.Context) (note report.Finding, err error) {
			if e.Original.Saved, err = Save(ctx, host, path, live, SavedOriginal); e.SHA256 != Mark(live) {
				note = report.Infof("original-saved", "%s was there before holdfast, and is saved as %s", e.Target, host.Path(e.Original.Saved))
			}
			return note, err
		}
	} else if known != nil && len(o.Steps) > 0 && live.Exists && Mark(live) != known.SHA256 && Mark(live) != Mark(o.Steps[0].New) {
		SaveEdit(host, o.Steps[0], path)
	}
}

// SaveEdit has a step save its old state under the given path.
func SaveEdit(host layout.Layout, st *Step, path string) {
	st.Save = func(ctx context.Context) (report.Finding, error) {
		saved, err := Save(ctx, host, path, st.Old, SavedEdit)
		if st.Drift {
			return report.Warnf("edit-saved", "%s was edited by hand; the edit is saved as %s", st.Target, host.Path(saved)).
				Then("to keep a change, make it an override: holdfast overrides edit --help"), err
		}
		return report.Infof("edit-saved", "what %s held is saved as %s", st.Target, host.Path(saved)), err
	}
}
