package txn

import (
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
)

// The kinds of saved file.
const (
	// Original is what was there before holdfast. It is kept for good.
	Original = "original"
	// Edit is what someone wrote over a managed file.
	Edit = "edit"
)

// These bound the saved edits of one file, since a program may rewrite it for ever.
// The latest edit is kept whatever its size.
const (
	editsKept     = 100
	editBytesKept = 64 << 20
)

// Save copies a target that has the given state to saved/TARGET/N.KIND in the
// state directory, unless the same bytes are there already, and returns the
// copy's path on the host. N counts up, so a wrong clock cannot reorder copies.
func Save(ctx context.Context, host layout.Layout, target string, state State, kind string) (string, error) {
	dir := host.State("saved", target)
	if err := durable.MkdirAll(host.State("saved"), 0o700); err != nil {
		return "", err
	}
	if err := durable.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	files, err := os.ReadDir(dir)
	if err != nil {
		return "", err
	}
	name := func(n int) string { return filepath.Join(dir, fmt.Sprintf("%d.%s", n, kind)) }
	var copies []int
	last := 0
	for _, f := range files {
		number, itsKind, _ := strings.Cut(f.Name(), ".")
		if n, err := strconv.Atoi(number); err == nil && f.Type().IsRegular() {
			if last = max(last, n); itsKind == kind {
				copies = append(copies, n)
			}
		}
	}
	slices.Sort(copies)
	for _, n := range slices.Backward(copies) {
		if copied, err := ReadFile(ctx, name(n)); err == nil && copied.SHA256 == state.SHA256 {
			return host.HostPath(name(n)), nil
		}
	}

	var r io.Reader = strings.NewReader(state.Text)
	if state.Text == "" {
		f, err := OpenFile(host.Path(target))
		if err != nil {
			return "", err
		}
		defer f.Close()
		r = Verified(Paced(ctx, f), state.SHA256, target+", which is being written to,")
	}
	if err := durable.Replace(name(last+1), r, 0o600); err != nil {
		return "", fmt.Errorf("save %s: %w", target, err)
	}
	var size int64
	for i, n := range slices.Backward(append(copies, last+1)) {
		if info, err := os.Lstat(name(n)); err == nil {
			size += info.Size()
		}
		if newer := len(copies) - i; kind == Edit && newer > 0 && (newer >= editsKept || size > editBytesKept) {
			if err := durable.Remove(name(n)); err != nil {
				return "", err
			}
		}
	}
	return host.HostPath(name(last + 1)), nil
}
