// Package block holds the driver of marked blocks of lines, in files that belong to the host.
package block

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"holdfast/internal/base/report"
	"holdfast/internal/release"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/driver/node"
	"holdfast/reconcile/internal/kinds/block/blocks"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

// block keeps the lines between two markers in a file that belongs to the host. Each block has
// an entry, and a step that is only shown. All the blocks of one file are then changed in one swap.
//
// If another surface takes over the whole path, the block is saved as a part of that path's original.
// Its entry then stays, so that the block can be taken out when the original comes back.
type block struct {
	blockSwap
	files map[string]*blockFile
	// originals returns the Original of the recorded blocks, by their file.
	originals func() map[string]*record.Original
	// formers returns the permissions that each file had before any of its recorded blocks set others.
	formers func() map[string]record.Former
	// takenOver holds the entries of the blocks whose path another surface manages, or has managed until now.
	takenOver []record.Entry
}

// blockFile is a file as the plan found it, and what is to happen to its blocks.
type blockFile struct {
	live   txn.State
	text   *blocks.File
	edits  []blockEdit
	shown  []*driver.Step
	secret bool
	// places holds where each declared block belongs.
	places map[string]blocks.Place
	// demanded joins the permissions of the blocks so far. Its Secret is set if one of them closes the file.
	demanded node.Permissions
}

type blockEdit struct {
	// surface is the id under which the edit is claimed. It is empty for a drop.
	surface string
	do      func(*blocks.File)
	// moves is the block's id if it is to leave the place that it has.
	moves string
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

func (b *block) Locate(w *driver.Want) (string, error) {
	path, err := b.Resolve(w.Surface.Out)
	return strings.TrimSuffix(w.Target, w.Surface.Out) + path, err
}

// open reads a file once for all its blocks.
func (b *block) open(ctx context.Context, path string) (*blockFile, error) {
	if f := b.files[path]; f != nil {
		return f, nil
	}
	live, content, err := b.read(ctx, path)
	if err != nil {
		return nil, err
	}
	text, err := parseBlocks(path, content)
	if err != nil {
		return nil, err
	}
	f := &blockFile{live: live, text: text, places: map[string]blocks.Place{}}
	b.files[path] = f
	return f, nil
}

func (b *block) read(ctx context.Context, path string) (txn.State, txn.Content, error) {
	if b.Places.BehindObstacle(path) {
		return txn.State{}, txn.Bytes(nil), nil
	}
	real := b.Sys.Host.Path(path)
	live, err := driver.ReadFile(ctx, real)
	if err == nil {
		return live, driver.Opener(real), nil
	}
	other, _ := b.Live(ctx, path)
	if driver.IsLink(other) && b.IsOurs(path, b.Known(path), other) {
		// A release made the file a link, and this one goes back to the block.
		return other, txn.Bytes(nil), nil
	}
	return txn.State{}, nil, err
}

func (b *block) Compare(ctx context.Context, w *driver.Want, known *record.Entry) (driver.Outcome, error) {
	s := w.Surface
	spec := s.Spec.(*manifest.BlockSpec)
	path := txn.PathOf(w.Target)
	id := s.NameOnHost()
	wanted, err := blocks.Make(id, spec.Comment, string(w.Data))
	if err != nil {
		return driver.Outcome{}, report.BlameRelease(err)
	}
	f, err := b.open(ctx, path)
	if err != nil {
		return driver.Outcome{}, err
	}
	live := f.text.Block(id)
	next := memory{lines: bodyHash(wanted), at: spec.At, comment: spec.Comment}
	sameLines := live != "" && bodyHash(live) == next.lines
	// Lines that the host already runs with, or ran with before a release that it rolls back from, are never refused.
	if !sameLines && !b.RollingBack() {
		if err := checkEncoding(f.text, path, wanted, w); err != nil {
			return driver.Outcome{}, err
		}
	}

	o := driver.Outcome{Entry: driver.NewEntry(w, known, txn.State{}), Watch: path}
	next.store(&o.Entry)
	before := next
	if known != nil {
		before = recall(known)
	} else {
		o.Entry.Original = b.original(path, f)
	}
	moved := before.at != next.at
	f.places[id] = blocks.Place{AtStart: spec.At == "start", Rank: len(f.places)}
	edit := blockEdit{surface: s.ID}
	edit.do = func(text *blocks.File) { text.Set(id, text.WithLineEnds(wanted), f.places) }
	if moved {
		edit.moves = id
	}
	o.Entry.Former, err = b.planPermissions(&edit, f, w, known, next.lines)
	if err != nil {
		return o, err
	}
	f.edits = append(f.edits, edit)
	private := w.Private || (known != nil && known.Private)
	f.secret = f.secret || private

	permitted := edit.set.Over(edit.back.Over(f.live))
	otherPermissions := driver.IsFile(f.live) && permitted != f.live
	otherMarkers := moved || before.comment != next.comment
	if sameLines && !otherPermissions && !otherMarkers {
		return o, nil
	}
	st := b.show(f, w.Target, wanted, known, private)
	st.Judged = true
	if otherPermissions {
		showPermissions(st, f.live, permitted)
		repairsPermissions := known != nil && known.Former == o.Entry.Former && b.Repairing()
		st.Drift = st.Drift || repairsPermissions
	}
	o.Steps = []*driver.Step{st}
	return o, nil
}

// checkEncoding blames the host for its own file or override, and the release for its template.
func checkEncoding(text *blocks.File, path, block string, w *driver.Want) error {
	err := text.CheckEncoding(block)
	if err == nil {
		return nil
	}
	if !errors.Is(err, blocks.ErrBlockEncoding) {
		err = fmt.Errorf("%s %w", path, err)
		return driver.Final{Err: report.Hint(err, "convert it to UTF-8, or manage the whole file")}
	}
	err = fmt.Errorf("%s: %w", w.Surface.TemplateName(), err)
	err = driver.Final{Err: report.Hint(err, "save it as UTF-8")}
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
	whole := b.Known(path)
	madeByHoldfast := whole != nil && whole.Original == nil
	return origin{existed: f.live.Exists && !madeByHoldfast, endedInMidLine: f.text.EndsInMidLine()}.stored()
}

// show returns the step that tells of one block's change. It saves the file if someone else wrote the lines that go.
func (b *block) show(f *blockFile, target, wanted string, known *record.Entry, private bool) *driver.Step {
	path := txn.PathOf(target)
	live := f.text.Block(blockID(target))
	st := driver.NewStep("", target, stateOf(live), stateOf(wanted))
	st.Candidate = node.Staged(b.Sys.Host.Path(path))
	st.Drift = known != nil && st.Old.SHA256 != recall(known).lines
	st.Diff = func() string {
		if private {
			return node.NoPrivateDiff
		}
		return node.TextDiff(b.View, path, live, wanted)
	}
	othersLines := live != "" && (known == nil || st.Drift)
	if othersLines && st.Old != st.New {
		whole := &driver.Step{Change: txn.Change{Target: path, Old: f.live}, Drift: st.Drift}
		driver.SaveEdit(b.Sys.Host, whole, path)
		st.Save = whole.Save
	}
	f.shown = append(f.shown, st)
	return st
}

// stateOf returns the state of a block that has this text, with its markers.
func stateOf(text string) txn.State {
	if text == "" {
		return txn.State{}
	}
	return txn.State{Exists: true, SHA256: bodyHash(text)}
}

// Drop takes the block out, and nothing else.
func (b *block) Drop(ctx context.Context, e record.Entry) (driver.Outcome, error) {
	path := txn.PathOf(e.Target)
	if b.ClaimedBy(path) != "" || recall(&e).lines == "" {
		b.takenOver = append(b.takenOver, e)
		return driver.Outcome{}, nil
	}
	f, err := b.open(ctx, path)
	if err != nil {
		if ctx.Err() != nil {
			return driver.Outcome{}, err
		}
		return b.Leave(e.Target, err.Error())
	}
	if f.text.Block(blockID(e.Target)) == "" {
		return driver.Outcome{}, nil
	}
	f.secret = f.secret || e.Private
	back, _ := node.Permissions{}.Lapsed(e.Former)
	f.edits = append(f.edits, blockEdit{do: func(text *blocks.File) { removeBlock(text, e) }, back: back})
	st := b.show(f, e.Target, "", &e, e.Private)
	st.Drift = false
	return driver.Outcome{Steps: []*driver.Step{st}}, nil
}

func removeBlock(text *blocks.File, e record.Entry) {
	text.Remove(blockID(e.Target), recallOrigin(&e).endedInMidLine)
}
