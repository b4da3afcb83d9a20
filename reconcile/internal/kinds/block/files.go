package block

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"holdfast/internal/base/report"
	"holdfast/internal/release"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/kinds/block/blocks"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

// Complete adds one step for each file in which a block changes. If a surface that managed
// the whole file is dropped, that step takes the place of the one that brings its original back.
func (b *block) Complete(_ context.Context, d driver.Draft) (driver.Addition, error) {
	var added driver.Addition
	if len(b.files) == 0 && len(b.takenOver) == 0 {
		return added, nil
	}
	dropped := b.droppedFiles(d)
	added.Entries = b.followTakenOver(d, dropped)
	b.forgetFailed(d)
	for _, path := range slices.Sorted(maps.Keys(b.files)) {
		f := b.files[path]
		if other := b.ClaimedBy(path); other != "" && len(f.edits) > 0 {
			err := fmt.Errorf("%s: %s is also written by the surface %s", f.edits[0].surface, path, other)
			return added, report.BlameRelease(err)
		}
		if len(f.shown) == 0 && dropped[path] == nil {
			continue
		}
		st, err := b.fileStep(path, f, dropped[path])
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

// forgetFailed takes out the edits and the steps of the surfaces that have failed softly.
func (b *block) forgetFailed(d driver.Draft) {
	claimed := map[string]bool{}
	for _, id := range b.Claims() {
		claimed[id] = true
	}
	var shown []*driver.Step
	for _, f := range b.files {
		shown = append(shown, f.shown...)
	}
	planned := map[*driver.Step]bool{}
	for _, st := range d.Among(shown) {
		planned[st] = true
	}
	for _, f := range b.files {
		f.edits = slices.DeleteFunc(f.edits, func(e blockEdit) bool { return e.surface != "" && !claimed[e.surface] })
		f.shown = slices.DeleteFunc(f.shown, func(st *driver.Step) bool { return !planned[st] })
	}
}

// droppedFiles returns, by its path, a step to replace each one that drops a whole file with blocks in it.
func (b *block) droppedFiles(d driver.Draft) map[string]*driver.Step {
	takenOver := map[string]bool{}
	for _, e := range b.takenOver {
		takenOver[txn.PathOf(e.Target)] = true
	}
	dropped := map[string]*driver.Step{}
	for st := range d.Steps() {
		hasBlocks := b.files[st.Target] != nil || takenOver[st.Target]
		if st.Surface == nil && hasBlocks {
			st.Replaces = true
			dropped[st.Target] = b.PathStep(&st)
		}
	}
	return dropped
}

// followTakenOver returns the entry of each block that was taken over, and whose file's original is
// still saved. It takes the others out of the originals that come back.
func (b *block) followTakenOver(d driver.Draft, dropped map[string]*driver.Step) []record.Entry {
	if len(b.takenOver) == 0 {
		return nil
	}
	hasOriginal := map[string]bool{}
	for e := range d.Entries() {
		hasOriginal[e.Target] = e.Original != nil
	}
	var kept []record.Entry
	for _, e := range b.takenOver {
		path := txn.PathOf(e.Target)
		saved, managed := hasOriginal[path]
		if saved {
			kept = append(kept, takenOverEntry(e))
		} else if st := dropped[path]; !managed && st != nil && driver.IsFile(st.New) {
			restoreWithout(e, st)
		}
	}
	return kept
}

// takenOverEntry returns what is left of a block's entry while its lines are only in a saved original.
func takenOverEntry(e record.Entry) record.Entry {
	m := recall(&e)
	m.lines = ""
	left := record.Entry{Surface: e.Surface, Driver: e.Driver, Target: e.Target, Original: e.Original}
	m.store(&left)
	return left
}

// restoreWithout takes a block out of the original that a step brings back.
func restoreWithout(e record.Entry, st *driver.Step) {
	text, err := parseBlocks(st.Target, st.Content)
	if err != nil { // with damaged markers, any line may be the host's
		return
	}
	removeBlock(text, e)
	data := []byte(text.String())
	st.New.SHA256 = release.Hash(data)
	st.Content = txn.Bytes(data)
	if len(data) > 0 || recallOrigin(&e).existed || st.Driver == driver.InPlace {
		return
	}
	// holdfast made the file for its blocks.
	st.New = txn.State{}
	st.Op = "remove"
	if !st.Old.Exists {
		st.Cancel()
	}
}

// fileStep returns the step that gives a file all its blocks. If a surface that managed
// the whole file is dropped at the same time, the blocks go into what that step would bring back.
func (b *block) fileStep(path string, f *blockFile, dropped *driver.Step) (*driver.Step, error) {
	text, wanted, err := startingPoint(path, f, dropped)
	if err != nil {
		return nil, err
	}
	if dropped != nil {
		dropped.Driver = "" // it is now only shown
	}
	if !driver.IsFile(wanted) {
		wanted = driver.NewFile(f.secret)
	}
	for _, edit := range f.edits {
		if edit.moves != "" {
			text.Remove(edit.moves, false)
		}
	}
	for _, edit := range f.edits {
		edit.do(text)
		wanted = edit.back.Over(wanted)
	}
	// What one block demands wins over what another gives back.
	for _, edit := range f.edits {
		wanted = edit.set.Over(wanted)
	}
	data := []byte(text.String())
	wanted.SHA256 = release.Hash(data)
	undo := blockDetail{InPlace: driver.IsFile(f.live) && b.Places.MountedAt(path) != ""}
	for _, shown := range f.shown {
		undo.IDs = append(undo.IDs, blockID(shown.Target))
	}
	if len(data) == 0 && b.madeForBlocks(f) && !undo.InPlace {
		wanted = txn.State{}
	}

	st := &driver.Step{Change: txn.Change{
		Driver:  manifest.Block,
		Target:  path,
		Old:     f.live,
		New:     wanted,
		Private: f.secret,
		Content: txn.Bytes(data),
	}}
	if len(f.shown) > 0 {
		st.Surface = f.shown[0].Surface
		st.Postponed = f.shown[0].Postponed
	}
	if dropped == nil {
		st.Detail = driver.Detail(undo)
	}
	return b.PathStep(st), nil
}

// startingPoint returns the text and the state that a file's edits are made to.
func startingPoint(path string, f *blockFile, dropped *driver.Step) (*blocks.File, txn.State, error) {
	if dropped == nil {
		return f.text, f.live, nil
	}
	if !driver.IsFile(dropped.New) {
		return &blocks.File{}, txn.State{}, nil
	}
	text, err := parseBlocks(path, dropped.Content)
	return text, dropped.New, err
}

// madeForBlocks reports whether every block that changes was in a file that holdfast made.
func (b *block) madeForBlocks(f *blockFile) bool {
	for _, shown := range f.shown {
		known := b.Known(shown.Target)
		if known == nil || recallOrigin(known).existed {
			return false
		}
	}
	return true
}
