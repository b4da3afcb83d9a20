package overrides

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/release"
	"holdfast/internal/release/manifest"
)

const (
	importName = "overrides-import.json"
	// scanTimeout is how long reading a checkout may take.
	scanTimeout = 10 * time.Minute
)

// checkout is what one converge knows of the configured checkout.
type checkout struct {
	dir string
	// done says that an earlier converge ran the import, and record is what it left.
	done   bool
	record importRecord
	// waiting is why the import cannot run yet.
	waiting error

	differences []difference
	// edits are the differences that are the operator's own, and that no override carries.
	edits []difference
}

// importRecord is overrides-import.json.
type importRecord struct {
	Format   int      `json:"format"`
	Checkout string   `json:"checkout"`
	Imported []string `json:"imported"`
	// Seen has the hash of each file that the import took, or found to be no edit.
	Seen map[string]string `json:"seen"`
}

// imported is a checkout's file on its way to being an override.
type imported struct {
	data []byte
	// base is the hash of the version that it was edited from, and committed that version, if git has it.
	base      string
	committed []byte
	// movedFrom is set instead for an override that follows its file to another name.
	movedFrom string
}

func (s *Set) openCheckout(ctx context.Context, dir string) error {
	report.Step(ctx, "reading the checkout", scanTimeout)
	c := &checkout{dir: dir}
	s.checkout = c
	c.record, c.done = readImportRecord(s.host, dir)

	root, err := os.OpenRoot(dir)
	if err != nil && (c.done || errors.Is(err, fs.ErrNotExist)) {
		err = fmt.Errorf("the checkout cannot be read: %w", err)
		c.waiting = report.Hint(err, "correct checkout: in config.yaml, or remove that line")
		return nil
	}
	if err != nil {
		return cannotImport(err)
	}
	defer root.Close()
	src := source{root}

	history, err := release.ReadHistory(s.rel.Dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !c.done {
		return report.BlameRelease(cannotImport(err))
	}
	var matches map[string]string
	c.differences, matches, err = s.differences(src, slices.Collect(maps.Keys(history)))
	if err != nil {
		return err
	}
	own, ownErr := release.ReadHistory(dir)
	for _, d := range c.differences {
		// Once the import has run, a checkout that moves ahead only holds upstream's changes.
		upstream := history.Has(d.name, d.hash) || (c.done && own.Has(d.name, d.hash))
		if !release.Absent(d.err) && !upstream && s.unaccounted(d) {
			c.edits = append(c.edits, d)
		}
	}
	if c.done {
		return nil
	}
	behind, byGit := release.AtOrBehind(ctx, dir, release.Revision(s.rel.Dir))
	if !byGit {
		c.waiting = s.aheadByHistory(history, own, ownErr)
	} else if !behind {
		c.waiting = errors.New("the checkout is ahead of the release, or has commits of its own")
	}
	if c.waiting != nil {
		c.waiting = report.Hint(c.waiting, "deliver a release that has its history.json and the checkout's commit, "+
			"or make overrides by hand: holdfast overrides edit PATH")
		return nil
	}
	if history == nil {
		// Nothing else will remember, after an upgrade, that these were no edits.
		maps.Copy(c.record.Seen, matches)
	}
	return s.planImport(ctx, src, history, own, byGit)
}

// readImportRecord returns what the import left, or an empty record for the checkout in dir.
// A record that is damaged still says that the import has run.
func readImportRecord(host layout.Layout, dir string) (r importRecord, done bool) {
	data, err := durable.ReadFile(host.State(importName), recordLimit)
	done = !errors.Is(err, fs.ErrNotExist)
	if err := json.Unmarshal(data, &r); err != nil {
		r = importRecord{Format: 1, Checkout: host.HostPath(dir), Imported: []string{}, Seen: map[string]string{}}
	}
	return r, done
}

func cannotImport(err error) error { return fmt.Errorf("cannot import from the checkout: %w", err) }

// unaccounted reports whether a file is neither as the import saw it nor as its override is.
func (s *Set) unaccounted(d difference) bool {
	if d.err != nil {
		return true
	}
	data, found, _ := s.read(d.name)
	return s.checkout.record.Seen[d.name] != d.hash && (!found || release.Hash(data) != d.hash)
}

// aheadByHistory returns nil if the histories show that the checkout is at or behind the release.
func (s *Set) aheadByHistory(history, own release.History, ownErr error) error {
	if history == nil {
		const format = "the release has no %s, so the checkout's edits cannot be told from upstream's changes"
		return fmt.Errorf(format, release.HistoryName)
	}
	if ownErr != nil && !errors.Is(ownErr, fs.ErrNotExist) {
		return fmt.Errorf("it is not known whether the checkout is ahead of the release: %w", ownErr)
	}
	for _, name := range slices.Sorted(maps.Keys(own)) {
		unknown := slices.ContainsFunc(own[name], func(sum string) bool { return !history.Has(name, sum) })
		if !unknown || !fs.ValidPath(name) {
			continue
		}
		if s.index().ships(name) || len(s.index().readers(name)) > 0 {
			const format = "the checkout is ahead of the release: its %s lists a later version of %s"
			return fmt.Errorf(format, release.HistoryName, name)
		}
	}
	return nil
}

// importingSurfaces returns the surfaces for which the import would make an override of an edit.
// A name that ends in a slash is a directory that could not be listed.
func (s *Set) importingSurfaces(name string) []*manifest.Surface {
	if strings.HasSuffix(name, "/") {
		var accepting []*manifest.Surface
		for _, surface := range s.index().dirs {
			if len(surface.Synced().Accept) > 0 && within(surface, name) {
				accepting = append(accepting, surface)
			}
		}
		return accepting
	}
	if _, found, _ := s.tree.read(name); found {
		return nil
	}
	return s.index().readers(name)
}

// planImport moves the edits that a surface reads into s.imports.
func (s *Set) planImport(ctx context.Context, src source, history, own release.History, byGit bool) error {
	c := s.checkout
	s.imports = map[string]imported{}
	var left []difference
	for _, d := range c.edits {
		var file imported
		if committed, err := release.Committed(ctx, c.dir, d.name); err == nil {
			// A checkout that has never fetched the release's revision still has the base, if the history knows it.
			if hash := release.Hash(committed); byGit || history.Has(d.name, hash) {
				file = imported{base: hash, committed: committed}
			}
		}
		// HEAD is behind the release, so what it has is no edit, even if the history lacks it.
		if d.err == nil && d.hash == file.base {
			c.record.Seen[d.name] = d.hash
			continue
		}
		if len(s.importingSurfaces(d.name)) == 0 {
			left = append(left, d)
			continue
		}
		err := d.err
		if err == nil {
			file.data, err = src.read(d.name)
		}
		if err != nil {
			return report.Hint(cannotImport(err), "make it a readable file inside the checkout, or move it away")
		}
		if _, _, err := s.tree.read(d.name); err != nil {
			return cannotImport(err)
		}
		if file.base == "" {
			file.base, err = s.baseWithoutGit(d.name, own)
			if err != nil {
				return err
			}
		}
		s.imports[d.name] = file
		c.record.Seen[d.name] = release.Hash(file.data)
		c.record.Imported = append(c.record.Imported, d.name)
	}
	c.edits = left
	return ctx.Err() // git's silence must not pass for an answer
}

// baseWithoutGit takes the release's file for an edit's base, unless the checkout's own history never had that.
func (s *Set) baseWithoutGit(name string, own release.History) (string, error) {
	shipped, err := s.shippedHash(name)
	if err != nil {
		return "", err
	}
	if len(own[name]) > 0 && shipped != "" && !own.Has(name, shipped) {
		return unknownBase, nil
	}
	return shipped, nil
}

func (s *Set) importWrites() []Write {
	c := s.checkout
	if c == nil || c.done || c.waiting != nil {
		return nil
	}
	var writes []Write
	for _, name := range c.record.Imported {
		w := Write{Path: filepath.Join(s.tree.dir, name), Data: s.imports[name].data, Mode: s.newMode(name)}
		writes = append(writes, w)
	}
	return append(writes, Write{Path: s.host.State(importName), Data: encode(c.record), Mode: 0o600})
}
