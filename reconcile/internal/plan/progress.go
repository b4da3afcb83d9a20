package plan

import (
	"cmp"
	"errors"
	"runtime"
	"slices"

	"holdfast/internal/base/stack"
	"holdfast/internal/release"
	"holdfast/internal/release/manifest"
	"holdfast/internal/release/values"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/surface"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// Request says what to plan.
type Request struct {
	Sys *system.System
	// Release is the release's directory. Checkout and From are as in reconcile.Options.
	Release, Checkout, From string
	Edits                   values.Edits
	Trials                  driver.Trials
	// Audit asks for findings about things that need no change.
	Audit bool
	// Render, if set, is given each want, and nothing is compared with the host.
	Render func(driver.Want)
}

// Progress is what one converge has read and done so far. Each of its plans starts from here.
type Progress struct {
	// Release is nil if there is none.
	Release *release.Release
	// Installed is the record as the converge found it.
	Installed record.Record
	// Made holds the steps of the rounds that are committed, and current is the record with their entries.
	Made    []*driver.Step
	current record.Record
	// Prepared holds the surfaces whose prepare has run, and softened those that have failed and have fail_soft.
	Prepared map[string]bool
	softened map[string]error
	// PutOff holds the surfaces whose prepare a rollback has gone on without, and
	// CaughtUp those of them whose prepare has now worked.
	PutOff, CaughtUp map[string]bool
	// NotGenerated is the failure of a value's generate command, if a rollback has gone on without it.
	NotGenerated error
	// rollingBack is set if the host is going back to an earlier release.
	rollingBack bool
	// Waiting holds the surfaces that can be made only in a round after those before them.
	Waiting map[string]bool

	manifestSum string
	live        *ahead[txn.State]
}

// Begin reads the release and the record, which are the two large inputs, side by side.
func Begin(r Request) (past *Progress, err error) {
	past = &Progress{
		Prepared: map[string]bool{},
		softened: map[string]error{},
		Waiting:  map[string]bool{},
		PutOff:   map[string]bool{},
	}
	if r.Edits.Site != "" && r.Render == nil {
		return past, errors.New("another site's files can only be rendered")
	}
	recordRead := make(chan error, 1)
	go func() {
		stack.Grow()
		recordRead <- past.readRecord(r)
	}()
	// An idle core leaves a new goroutine to its parent for a while, but takes one that has yielded at once.
	runtime.Gosched()
	if r.Release != "" {
		past.Release, err = release.Open(r.Release)
	}
	if recordErr := <-recordRead; recordErr != nil {
		err = recordErr
	}
	past.current = past.Installed
	if err != nil || past.Release == nil {
		return past, err
	}
	r.Sys.Note(past.Release.Findings...)
	past.rollingBack = r.Trials.GoesBack(past.Installed.Release, past.Release.Dir)
	for _, id := range past.Installed.PutOff {
		past.PutOff[id] = past.Installed.Release == past.Release.Dir
	}
	past.followSkipped()
	return past, nil
}

// followSkipped has a surface that has moved into or out of a component still owe the commands that were skipped.
func (past *Progress) followSkipped() {
	ids := past.Installed.Skipped.Surfaces
	if len(ids) == 0 {
		return
	}
	successor := past.Release.Manifest.Successors()
	for i, id := range ids {
		ids[i] = successor(id)
	}
	slices.Sort(ids)
}

// readRecord reads the record, and starts to read the files that it names.
func (past *Progress) readRecord(r Request) (err error) {
	past.Installed, err = record.Read(r.Sys)
	if r.Release == "" {
		return err
	}
	// The parse reports what is wrong with the manifest.
	if text, unread := release.ReadManifest(r.Release); unread == nil {
		past.manifestSum = release.Hash(text)
		past.live = readLiveAhead(r.Sys.Host, &past.Installed, past.manifestSum)
	}
	return err
}

// Soften reports whether the converge can continue without a surface that has failed, and if so
// skips it in later plans. A gate is never skipped, because it may protect the other surfaces.
func (past *Progress) Soften(s *manifest.Surface, err error) bool {
	if _, unusable := errors.AsType[surface.OverrideError](err); unusable || s == nil || s.Gate {
		return false
	}
	_, stuck := errors.AsType[driver.Stuck](err)
	if !s.FailSoft && !stuck && !past.goesOnWithout(err) {
		return false
	}
	past.softened[s.ID] = err
	return true
}

// GoOnWithout skips the surfaces that are stuck.
func (past *Progress) GoOnWithout(stuck driver.Stuck) {
	for _, id := range stuck.Surfaces {
		past.softened[id] = stuck
	}
}

// goesOnWithout reports whether this is a rollback, and the newer release may be the cause of the error.
func (past *Progress) goesOnWithout(err error) bool {
	_, unavailable := errors.AsType[driver.Unavailable](err)
	return unavailable && past.rollingBack
}

// softenedBy returns the error for which a surface is skipped: its own, or that of its for_each's prepare command.
func (past *Progress) softenedBy(s *manifest.Surface) error {
	return cmp.Or(past.softened[s.ID], past.softened[s.Whole().ID])
}

// Advance takes in a round that is committed, so that later plans know its targets as holdfast's.
func (past *Progress) Advance(round []*driver.Step, next *record.Record) {
	entries := next.Index()
	made := map[string]bool{}
	for _, st := range round {
		made[st.Target] = true
	}
	newDirs := slices.DeleteFunc(slices.Clone(next.Dirs), func(dir string) bool { return !made[dir] })
	past.current.Dirs = slices.Sorted(slices.Values(append(newDirs, past.current.Dirs...)))
	replaced := func(e record.Entry) bool { return made[e.Target] }
	past.current.Entries = slices.DeleteFunc(slices.Clone(past.current.Entries), replaced)
	for _, st := range round {
		if e := entries[st.Target]; e != nil {
			past.current.Entries = append(past.current.Entries, *e)
			delete(entries, st.Target)
		}
	}
	past.Made = append(past.Made, round...)
}
