// Package block holds the driver of marked blocks of lines, in files that belong to the host.
package block

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/aymanbagabas/go-udiff"

	"holdfast/internal/blocks"
	"holdfast/internal/manifest"
	"holdfast/internal/release"
	"holdfast/internal/report"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/driver/node"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

// block keeps the lines between two markers in a file that belongs to the host. Each block has
// an entry, and a step that is only shown. All the blocks of one file are then changed in one swap.
//
// An entry's SHA256 is that of the lines, and its Seed is where the block goes and its comment. Its Original is nil
// if holdfast made the file, and has a Text if the file's last line had no end.
//
// If another surface takes over the whole path, the block is saved as a part of that path's original. Its entry
// then stays, with no SHA256, so that the block can be taken out when the original comes back.
type block struct {
	blockSwap
	files map[string]*blockFile
	// originals returns the Original of the recorded blocks, by their file.
	originals func() map[string]*record.Original
	// formers returns the permissions that each file had before any of its recorded blocks set others.
	formers func() map[string]record.Former
	// covered holds the entries of the blocks whose path another surface manages, or has managed until now.
	covered []record.Entry
}

// blockFile is a file as the plan found it, and what is to happen to its blocks.
type blockFile struct {
	live   txn.State
	text   *blocks.File
	edits  []blockEdit
	shown  []*driver.Step
	secret bool
	// demanded joins the permissions of the blocks so far. Its secret is set if one of them closes the file.
	demanded node.Permissions
}

type blockEdit struct {
	// surface is the id under which the edit is claimed. It is empty for a drop.
	surface string
	do      func(*blocks.File)
	// set is what the block demands of the file, and back what it gives back.
	set, back node.Permissions
}

// New returns the driver of blocks.
func New(v driver.View) driver.Driver {
	return &block{
		blockSwap: blockSwap{node.New(v)},
		files:     map[string]*blockFile{},
		originals: sync.OnceValue(func() map[string]*record.Original { return originalsByFile(v) }),
		formers:   sync.OnceValue(func() map[string]record.Former { return formersByFile(v) }),
	}
}

func originalsByFile(v driver.View) map[string]*record.Original {
	byFile := map[string]*record.Original{}
	for e := range v.InstalledEntries() {
		if e.Driver == manifest.Block {
			byFile[txn.PathOf(e.Target)] = e.Original
		}
	}
	return byFile
}

func blockID(target string) string { return strings.Split(target, ":")[1] }

func (b *block) Locate(w *driver.Want) (string, error) {
	path, err := b.Resolve(w.Surface.Out)
	return strings.TrimSuffix(w.Target, w.Surface.Out) + path, err
}

func (b *block) open(ctx context.Context, path string) (f *blockFile, err error) {
	if f = b.files[path]; f != nil {
		return f, nil
	}
	f, content := &blockFile{}, txn.Bytes(nil)
	if !b.Places.BehindAWay(path) {
		f.live, err = driver.ReadFile(ctx, b.Sys.Host.Path(path))
		if err == nil {
			content = driver.Opener(b.Sys.Host.Path(path))
		} else if other, _ := b.Live(ctx, path); driver.IsLink(other) && b.IsOurs(path, b.Known(path), other) {
			// A release made the file a link, and this one goes back to the block.
			f.live, err = other, nil
		}
	}
	if err == nil {
		f.text, err = parseBlocks(path, content)
	}
	if err == nil {
		b.files[path] = f
	}
	return f, err
}

func (b *block) Compare(ctx context.Context, w *driver.Want, known *record.Entry) (o driver.Outcome, err error) {
	s, spec, path := w.Surface, w.Surface.Spec.(*manifest.BlockSpec), txn.PathOf(w.Target)
	wanted, err := blocks.Make(s.ID, spec.Comment, string(w.Data))
	if err != nil {
		return o, report.BlameRelease(err)
	}
	f, err := b.open(ctx, path)
	if err != nil {
		return o, err
	}
	live, hash := f.text.Block(s.ID), bodyHash(wanted)
	sameLines := live != "" && bodyHash(live) == hash
	// Lines that the host already runs with, or ran with before a release that it rolls back from, are never refused.
	if !sameLines && !b.RollingBack() {
		if err := checkEncoding(f.text, path, wanted, w); err != nil {
			return o, err
		}
	}
	o.Watch, o.Entry = path, driver.NewEntry(w, known, txn.State{})
	o.Entry.SHA256, o.Entry.Seed = hash, spec.At+" "+spec.Comment
	if known == nil {
		o.Entry.Original = b.original(path, f)
	}
	moved := known != nil && !strings.HasPrefix(known.Seed, spec.At)
	edit := blockEdit{surface: s.ID, do: func(text *blocks.File) {
		if moved {
			text.Remove(s.ID, false)
		}
		text.Set(s.ID, text.WithLineEnds(wanted), spec.At == "start")
	}}
	if o.Entry.Former, err = b.planPermissions(&edit, f, w, known, hash); err != nil {
		return o, err
	}
	f.secret = f.secret || w.Private || (known != nil && known.Private)
	f.edits = append(f.edits, edit)
	otherPermissions := driver.IsFile(f.live) && edit.set.Over(edit.back.Over(f.live)) != f.live
	if !sameLines || otherPermissions || (known != nil && known.Seed != o.Entry.Seed) {
		st := b.show(f, w.Target, live, wanted, known, w.Private)
		o.Steps, st.Judged = []*driver.Step{st}, true
		if otherPermissions {
			showPermissions(st, f.live, edit.set.Over(edit.back.Over(f.live)))
			st.Drift = st.Drift || (known != nil && known.Former == o.Entry.Former && b.Repairing())
		}
	}
	return o, nil
}

// planPermissions fills in what an edit does to its file's permissions, and returns what the entry must remember.
func (b *block) planPermissions(edit *blockEdit, f *blockFile, w *driver.Want, known *record.Entry, hash string) (former record.Former, err error) {
	path := txn.PathOf(w.Target)
	if edit.set, err = node.PermissionsOf(b.View, w.Surface); err != nil {
		return former, err
	}
	edit.set.SpareIfLongOpen(b.View, w, known, f.live, known != nil && known.SHA256 == hash)
	if f.demanded, err = joinPermissions(f.demanded, edit.set); err != nil {
		return former, report.BlameRelease(driver.Firm{Err: fmt.Errorf("%s: %w", path, err)})
	}
	if known != nil {
		former = known.Former
	}
	edit.back, former = edit.set.Lapsed(former)
	_, shared := edit.set.Lapsed(b.formers()[path])
	former.Mode = cmp.Or(former.Mode, shared.Mode)
	former.UID = cmp.Or(former.UID, shared.UID)
	former.GID = cmp.Or(former.GID, shared.GID)
	if !driver.IsFile(f.live) {
		return edit.set.Remember(former, driver.NewFile(false)), nil
	}
	return edit.set.Remember(former, f.live), nil
}

// checkEncoding blames the host for its own file or override, and the release for its template.
func checkEncoding(text *blocks.File, path, block string, w *driver.Want) error {
	err := text.CheckEncoding(block)
	switch {
	case err == nil:
		return nil
	case !errors.Is(err, blocks.ErrBlockEncoding):
		return driver.Firm{Err: report.Hint(fmt.Errorf("%s %w", path, err), "convert it to UTF-8, or manage the whole file")}
	}
	err = driver.Firm{Err: report.Hint(fmt.Errorf("%s: %w", w.Surface.Template, err), "save it as UTF-8")}
	if w.Private {
		return err
	}
	return report.BlameRelease(err)
}

func bodyHash(text string) string { return release.Hash([]byte(blocks.Body(text))) }

// original says how the file was before its first block came.
func (b *block) original(path string, f *blockFile) *record.Original {
	if first, ok := b.originals()[path]; ok {
		return first
	}
	if whole := b.Known(path); !f.live.Exists || whole != nil && whole.Original == nil {
		return nil
	} else if f.text.EndsInMidLine() {
		return &record.Original{State: txn.State{Exists: true, Text: "no last line end"}}
	}
	return &record.Original{State: txn.State{Exists: true}}
}

// show returns the step that tells of one block's change. It saves the file if someone else wrote the lines that go.
func (b *block) show(f *blockFile, target, live, wanted string, known *record.Entry, private bool) *driver.Step {
	state := func(text string) txn.State {
		if text == "" {
			return txn.State{}
		}
		return txn.State{Exists: true, SHA256: bodyHash(text)}
	}
	st, path := driver.NewStep("", target, state(live), state(wanted)), txn.PathOf(target)
	st.Candidate, st.Drift = node.Sibling(b.Sys.Host.Path(path), "new"), known != nil && st.Old.SHA256 != known.SHA256
	st.Diff = func() string {
		if private || known != nil && known.Private {
			return node.NoPrivateDiff
		}
		return udiff.Unified(path, path, b.Sys.Hider.HideSecrets(live), b.Sys.Hider.HideSecrets(wanted))
	}
	if live != "" && (known == nil || st.Drift) && st.Old != st.New {
		whole := &driver.Step{Change: txn.Change{Target: path, Old: f.live}, Drift: st.Drift}
		driver.SaveEdit(b.Sys.Host, whole, path)
		st.Save = whole.Save
	}
	f.shown = append(f.shown, st)
	return st
}

// Drop takes the block out, and nothing else.
func (b *block) Drop(ctx context.Context, e record.Entry) (driver.Outcome, error) {
	path, id := txn.PathOf(e.Target), blockID(e.Target)
	if b.ClaimedBy(path) != "" || e.SHA256 == "" {
		b.covered = append(b.covered, e)
		return driver.Outcome{}, nil
	}
	f, err := b.open(ctx, path)
	if err != nil && ctx.Err() == nil {
		return b.Leave(e.Target, err.Error())
	} else if err != nil || f.text.Block(id) == "" {
		return driver.Outcome{}, err
	}
	f.secret = f.secret || e.Private
	back, _ := node.Permissions{}.Lapsed(e.Former)
	f.edits = append(f.edits, blockEdit{do: func(text *blocks.File) { removeBlock(text, e) }, back: back})
	st := b.show(f, e.Target, f.text.Block(id), "", &e, false)
	st.Drift = false
	return driver.Outcome{Steps: []*driver.Step{st}}, nil
}

// Complete adds one step for each file in which a block changes. If a surface that managed
// the whole file is dropped, that step takes the place of the one that brings its original back.
func (b *block) Complete(_ context.Context, d driver.Draft) (added driver.Addition, err error) {
	if len(b.files)+len(b.covered) == 0 {
		return added, nil
	}
	claimed := map[string]bool{"": true}
	for _, id := range b.Claims() {
		claimed[id] = true
	}
	dropped := b.droppedFiles(d)
	added.Entries = b.followCovered(d, dropped)
	var shown []*driver.Step
	for _, f := range b.files {
		shown = append(shown, f.shown...)
	}
	planned := map[*driver.Step]bool{}
	for _, st := range d.Among(shown) {
		planned[st] = true
	}
	for _, path := range slices.Sorted(maps.Keys(b.files)) {
		f := b.files[path]
		// A surface that has failed softly has left its edit and its step here.
		f.edits = slices.DeleteFunc(f.edits, func(e blockEdit) bool { return !claimed[e.surface] })
		f.shown = slices.DeleteFunc(f.shown, func(st *driver.Step) bool { return !planned[st] })
		if other := b.ClaimedBy(path); other != "" && len(f.edits) > 0 {
			return added, report.BlameRelease(fmt.Errorf("%s: %s is also written by the surface %s", f.edits[0].surface, path, other))
		}
		if len(f.shown) == 0 && dropped[path] == nil {
			continue
		}
		st, err := b.swapFile(path, f, dropped[path])
		if err != nil {
			return added, err
		}
		added.Steps = append(added.Steps, st)
	}
	for _, path := range slices.Sorted(maps.Keys(dropped)) {
		added.Steps = append(added.Steps, dropped[path])
	}
	return added, nil
}

// droppedFiles returns, by its path, a step to replace each one that drops a whole file with blocks in it.
func (b *block) droppedFiles(d driver.Draft) map[string]*driver.Step {
	covered := map[string]bool{}
	for _, e := range b.covered {
		covered[txn.PathOf(e.Target)] = true
	}
	dropped := map[string]*driver.Step{}
	for st := range d.Steps() {
		if st.Surface != nil || (b.files[st.Target] == nil && !covered[st.Target]) {
			continue
		}
		st.Replaces = true
		dropped[st.Target] = b.WithFile(&st)
	}
	return dropped
}

// followCovered returns the entry of each covered block whose original is still saved, and takes the others out of the originals that come back.
func (b *block) followCovered(d driver.Draft, dropped map[string]*driver.Step) (kept []record.Entry) {
	if len(b.covered) == 0 {
		return nil
	}
	hasOriginal := map[string]bool{}
	for e := range d.Entries() {
		hasOriginal[e.Target] = e.Original != nil
	}
	for _, e := range b.covered {
		path := txn.PathOf(e.Target)
		saved, managed := hasOriginal[path]
		if saved {
			kept = append(kept, record.Entry{Surface: e.Surface, Driver: e.Driver, Target: e.Target, Seed: e.Seed, Original: e.Original})
		} else if st := dropped[path]; !managed && st != nil && driver.IsFile(st.New) {
			restoreWithout(e, st)
		}
	}
	return kept
}

// restoreWithout takes a block out of the original that a step brings back.
func restoreWithout(e record.Entry, st *driver.Step) {
	text, err := parseBlocks(st.Target, st.Content)
	if err != nil { // with damaged markers, any line may be the host's
		return
	}
	removeBlock(text, e)
	data := []byte(text.String())
	st.New.SHA256, st.Content = release.Hash(data), txn.Bytes(data)
	if len(data) > 0 || e.Original != nil || st.Driver == driver.InPlace {
		return
	}
	// holdfast made the file for its blocks.
	st.New, st.Op = txn.State{}, "remove"
	if !st.Old.Exists {
		st.Driver, st.Op = "", ""
	}
}

func removeBlock(text *blocks.File, e record.Entry) {
	text.Remove(blockID(e.Target), e.Original != nil && e.Original.Text != "")
}

// swapFile returns the step that gives a file all its blocks. If a surface that managed
// the whole file is dropped at the same time, the blocks go into what that step would bring back.
func (b *block) swapFile(path string, f *blockFile, dropped *driver.Step) (st *driver.Step, err error) {
	text, wanted, made := f.text, f.live, true
	if dropped != nil {
		text, wanted, dropped.Driver = &blocks.File{}, txn.State{}, ""
		if driver.IsFile(dropped.New) {
			wanted = dropped.New
			if text, err = parseBlocks(path, dropped.Content); err != nil {
				return nil, err
			}
		}
	}
	undo := blockDetail{InPlace: driver.IsFile(f.live) && b.Places.MountedAt(path) != ""}
	for _, edit := range f.edits {
		edit.do(text)
	}
	for _, shown := range f.shown {
		known := b.Known(shown.Target)
		undo.IDs, made = append(undo.IDs, blockID(shown.Target)), made && known != nil && known.Original == nil
	}
	if !driver.IsFile(wanted) {
		wanted = driver.NewFile(f.secret)
	}
	for _, edit := range f.edits {
		wanted = edit.back.Over(wanted)
	}
	for _, edit := range f.edits {
		wanted = edit.set.Over(wanted)
	}
	data := []byte(text.String())
	if wanted.SHA256 = release.Hash(data); len(data) == 0 && made && !undo.InPlace {
		wanted = txn.State{}
	}
	st = &driver.Step{Change: txn.Change{Driver: manifest.Block, Target: path, Old: f.live, New: wanted, Private: f.secret, Content: txn.Bytes(data)}}
	if len(f.shown) > 0 {
		st.Surface, st.Postponed = f.shown[0].Surface, f.shown[0].Postponed
	}
	if dropped == nil {
		st.Detail = driver.Detail(undo)
	}
	return b.WithFile(st), nil
}
