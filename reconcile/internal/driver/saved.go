package driver

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/release"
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

// savedPath returns the path of one copy in a target's directory.
func savedPath(dir string, number int, suffix string) string {
	return filepath.Join(dir, fmt.Sprintf("%d.%s", number, suffix))
}

// savedNumbers lists the copies named N.SUFFIX in one target's directory, in order.
// last is the highest number of a copy with any suffix.
func savedNumbers(dir, suffix string) (numbers []int, last int, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		digits, itsSuffix, _ := strings.Cut(entry.Name(), ".")
		// Any other directory holds the copies of a path below the target.
		isCopy := entry.Type().IsRegular() || strings.HasSuffix(itsSuffix, treeSuffix)
		n, err := strconv.Atoi(digits)
		if err != nil || !isCopy {
			continue
		}
		last = max(last, n)
		if itsSuffix == suffix {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers, last, err
}

// Save copies a target that has the given state to saved/TARGET/N.SUFFIX in the
// state directory, unless the same bytes are there already, and returns the
// copy's path on the host. N counts up, so a wrong clock cannot reorder copies.
func Save(ctx context.Context, host layout.Layout, target string, state txn.State, suffix string) (string, error) {
	dir := host.State("saved", target)
	if err := makeSavedDir(host, dir); err != nil {
		return "", err
	}
	copies, last, err := savedNumbers(dir, suffix)
	if err != nil {
		return "", err
	}
	sum := state.SHA256
	if sum == "" {
		sum = release.Hash([]byte(state.Text))
	}
	for _, n := range slices.Backward(copies) {
		path := savedPath(dir, n, suffix)
		if copied, err := ReadFile(ctx, path); err == nil && copied.SHA256 == sum {
			return host.HostPath(path), nil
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
	path := savedPath(dir, last+1, suffix)
	if err := durable.Replace(path, r, 0o600); err != nil {
		return "", fmt.Errorf("save %s: %w", target, err)
	}
	if suffix == SavedEdit {
		if err := pruneEdits(dir, append(copies, last+1)); err != nil {
			return "", err
		}
	}
	return host.HostPath(path), nil
}

// pruneEdits removes the oldest of the numbered edits, as far as they are past the limits.
func pruneEdits(dir string, numbers []int) error {
	var count int
	var size int64
	for _, n := range slices.Backward(numbers) {
		path := savedPath(dir, n, SavedEdit)
		count++
		if info, err := os.Lstat(path); err == nil {
			size += info.Size()
		}
		withinLimits := count <= editsKept && size <= editBytesKept
		if count == 1 || withinLimits {
			continue
		}
		if err := durable.Remove(path); err != nil {
			return err
		}
	}
	return nil
}

// SaveOthersBytes has an outcome save, under the given path, what holdfast did not write:
// a target that it now adopts, or an edit that it is about to replace.
func SaveOthersBytes(host layout.Layout, o *Outcome, known *record.Entry, live txn.State, path string) {
	if live.IsDir() { // its step saves what is in it
		return
	}
	if known == nil {
		if o.Entry.Original != nil {
			saveOriginal(host, o, live, path)
		}
		return
	}
	if len(o.Steps) == 0 {
		return
	}
	edited := live.Exists && !Recorded(known).Matches(live)
	if edited && !SameContent(live, o.Steps[0].New) {
		SaveEdit(host, o.Steps[0], path)
	}
}

func saveOriginal(host layout.Layout, o *Outcome, live txn.State, path string) {
	if len(o.Steps) == 0 {
		o.Steps = []*Step{{}}
	}
	target := o.Entry.Target
	original := o.Entry.Original
	unremarkable := Recorded(&o.Entry).Matches(live) || original.Stayed
	o.Steps[0].Save = func(ctx context.Context) (report.Finding, error) {
		saved, err := Save(ctx, host, path, live, SavedOriginal)
		original.Saved = saved
		if unremarkable {
			return report.Finding{}, err
		}
		const format = "%s was there before holdfast, and is saved as %s"
		return report.Infof("original-saved", format, target, host.Path(saved)), err
	}
}

// SaveEdit has a step save its old state under the given path.
func SaveEdit(host layout.Layout, st *Step, path string) {
	st.Save = func(ctx context.Context) (report.Finding, error) {
		saved, err := Save(ctx, host, path, st.Old, SavedEdit)
		copied := host.Path(saved)
		if !st.Drift {
			return report.Infof("edit-saved", "what %s held is saved as %s", st.Target, copied), err
		}
		edited := report.Warnf("edit-saved", "%s was edited by hand; the edit is saved as %s", st.Target, copied)
		return edited.Then("to keep a change, make it an override: holdfast overrides edit --help"), err
	}
}
