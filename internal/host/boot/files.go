package boot

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
)

// path returns the real path of a file in /boot, and kept that of its copy or link.
func (h *Host) path(f File) string { return h.Layout.Path(bootDir + "/" + f.Name) }
func (h *Host) kept(f File) string { return h.Layout.Path(Dir + "/" + f.Kept) }

func hashFile(ctx context.Context, path string) (string, error) {
	report.Step(ctx, "reading a boot file", copyTime)
	f, err := durable.Open(path, fileLimit)
	if err != nil {
		return "", err
	}
	defer f.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, f)
	return fmt.Sprintf("%x", sum.Sum(nil)), err
}

// hashed returns an entry with the hash of each file.
func (h *Host) hashed(ctx context.Context, e Entry) (Entry, error) {
	e.Files = slices.Clone(e.Files)
	for i, f := range e.Files {
		sum, err := hashFile(ctx, h.path(f))
		if err != nil {
			return e, err
		}
		e.Files[i].SHA256 = sum
	}
	return e, nil
}

// isLinked reports whether an entry's files are the very ones that the state's new entry links to. Those are not
// hashed again, so GRUB finds out if one has been damaged since. A tool that replaces a file makes another inode.
func (h *Host) isLinked(e Entry) bool {
	known := h.State.New
	same := func(a, b File) bool { return a.Name == b.Name && durable.SameFile(h.path(a), h.kept(b)) }
	return known != nil && slices.EqualFunc(e.Files, known.Files, same)
}

// keep puts each file of a hashed entry into Dir, under a name that starts with role.
func (h *Host) keep(ctx context.Context, e Entry, role string, put func(from, to string) error) error {
	if err := durable.MkdirAll(h.Layout.Path(Dir), 0o700); err != nil {
		return err
	}
	for i := range e.Files {
		f := &e.Files[i]
		f.Kept = role + "-" + f.SHA256[:16]
		report.Step(ctx, "keeping a boot file", copyTime)
		if err := put(h.path(*f), h.kept(*f)); err != nil {
			return err
		}
	}
	return h.flush()
}

func copyFile(from, to string) error {
	f, err := durable.Open(from, fileLimit)
	if err != nil {
		return err
	}
	defer f.Close()
	return durable.Replace(to, f, 0o600)
}

// linkFile takes no room, and leaves no moment at which the name is missing.
func linkFile(from, to string) error {
	if durable.SameFile(from, to) {
		return nil
	}
	if err := durable.RemoveIfThere(to + "~"); err != nil {
		return err
	}
	if err := durable.Link(from, to+"~"); err != nil {
		return err
	}
	return durable.Rename(to+"~", to)
}

// flush makes a change visible to GRUB, which does not read the filesystem's journal. An fsync only reaches that.
func (h *Host) flush() error { return durable.SyncFilesystem(h.Layout.Path(grubDir)) }

// write gives a file its content, unless it has that, and lets GRUB see it before anything else changes.
func (h *Host) write(path, content string) error {
	if h.read(path) == content {
		return nil
	}
	real, err := h.Layout.Resolve(path)
	if err != nil {
		return err
	}
	mode := os.FileMode(0o644)
	if info, err := os.Stat(real); err == nil {
		mode = info.Mode().Perm() // custom.cfg may hold a password
	}
	if err := durable.WriteWithDirs(real, []byte(content), mode); err != nil {
		return err
	}
	return h.flush()
}

// commit stores the state, and makes GRUB follow it. It writes nothing if all is as it should be.
func (h *Host) commit() error {
	if h.State.Good == nil {
		// The state goes last, so that a run which is killed here is repeated.
		if err := h.leaveGRUB(); err != nil {
			return err
		}
		return h.save()
	}
	if err := h.save(); err != nil {
		return err
	}
	for _, file := range h.wantedFiles() {
		if err := h.write(file.path, file.content); err != nil {
			return err
		}
	}
	return h.prune()
}

type textFile struct{ path, content string }

// wantedFiles are in an order that leaves a host which boots after each one: the flag is cleared first, and set last.
func (h *Host) wantedFiles() []textFile {
	s := h.State
	const flag = Dir + "/" + flagName
	menu := textFile{Dir + "/" + menuName, menuScript(s)}
	var files []textFile
	if !s.Armed() || h.read(menu.path) != menu.content {
		files = append(files, textFile{flag, flagBlock(false)})
	}
	if s.Armed() {
		files = append(files,
			textFile{unitDir + "/" + DeadlineUnit, deadlineTimerText},
			textFile{unitDir + "/" + deadlineService, deadlineServiceText},
			textFile{Dir + "/" + sumsName, sumsText(*s.New)},
		)
	}
	files = append(files, menu, textFile{Hook, withHook(h.read(Hook))})
	if s.Armed() {
		files = append(files, textFile{flag, flagBlock(true)})
	}
	return files
}

func withHook(text string) string {
	if strings.Contains(text, hookLines) {
		return text
	}
	if text != "" && !strings.HasSuffix(text, "\n") {
		text += "\n"
	}
	return text + hookLines
}

// prune removes the copies and links that no entry has.
func (h *Host) prune() error {
	needed := map[string]bool{menuName: true, flagName: true, sumsName: true}
	for _, e := range []*Entry{h.State.Good, h.State.New} {
		for i := 0; e != nil && i < len(e.Files); i++ {
			needed[e.Files[i].Kept] = true
		}
	}
	files, err := os.ReadDir(h.Layout.Path(Dir))
	for _, f := range files {
		if needed[f.Name()] {
			continue
		}
		if err := durable.Remove(h.Layout.Path(Dir + "/" + f.Name())); err != nil {
			return err
		}
	}
	return err
}

// leaveGRUB removes all that holdfast has added to the boot. The entries go before the files that they name.
func (h *Host) leaveGRUB() error {
	if durable.Present(h.Layout.Path(Dir)) {
		// GRUB must see its own menu whole before it stops seeing holdfast's.
		if err := h.flush(); err != nil {
			return err
		}
		if err := durable.Delete(h.Layout.Path(Dir + "/" + menuName)); err != nil {
			return err
		}
		if err := h.flush(); err != nil {
			return err
		}
		if err := durable.RemoveAll(h.Layout.Path(Dir)); err != nil {
			return err
		}
	}
	for _, unit := range []string{DeadlineUnit, deadlineService} {
		if err := durable.Delete(h.Layout.Path(unitDir + "/" + unit)); err != nil {
			return err
		}
	}
	before, after, hooked := strings.Cut(h.read(Hook), hookLines)
	switch {
	case !hooked:
		return nil
	case before+after == "":
		return durable.Delete(h.Layout.Path(Hook))
	}
	return h.write(Hook, before+after)
}
