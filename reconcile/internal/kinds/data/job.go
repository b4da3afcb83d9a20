package data

import (
	"fmt"
	"slices"

	"holdfast/internal/base/layout"
	"holdfast/internal/host/snapshot"
	"holdfast/internal/release"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/order"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// The steps that a data directory can have, in their order. These words are stored in journals.
const (
	// recoverData undoes a change whose journal is lost.
	recoverData = "recover"
	// blockUsers comes before any package or account changes. The users go on running, and cannot start again.
	blockUsers = "bar"
	// stopForData stops the users, and completes the snapshot. An undo brings the data back here.
	stopForData = "stop"
	// serveData comes before packages and accounts. It starts the server again for the packages' scripts.
	serveData = "serve"
	// changeData follows the files, and migrates or restores.
	changeData = "change"
	// admitUsers comes last, and lets the users start. Actions then start them.
	admitUsers = "admit"
)

// dataChange is a step's detail in the journal.
type dataChange struct {
	Phase string      `json:"phase"`
	Op    snapshot.Op `json:"op,omitempty"`
	// Dir is where the data really is, as the host sees it.
	Dir   string           `json:"dir"`
	Want  snapshot.Want    `json:"want"`
	Users system.DataUsers `json:"users"`
	// Record is the key of the data's record. If it is empty, the record is named after the out in Want.
	Record string `json:"record,omitempty"`
	// Server is the user that runs during a migration. Served is set if it also ran while packages changed.
	Server string `json:"server,omitempty"`
	Served bool   `json:"served,omitempty"`
	// AfterBlock is set if an earlier step has blocked the users, and so is the one to let them start in an undo.
	AfterBlock bool `json:"after_bar,omitempty"`
	// Settled is set if the trial of the last migration is over.
	Settled bool `json:"settled,omitempty"`
}

// dataJob is what the steps for one data directory share within a converge, over all its rounds.
type dataJob struct {
	dataChange
	data *snapshot.Data
	// surface is nil if the release does not declare the data.
	surface *manifest.Surface
	at      snapshot.TrialState
	main    *driver.Step
	// recovers is set if the job only undoes a change whose journal is lost.
	recovers bool
	// from is the copy that a restore brings back, and why is its reason.
	from snapshot.Copy
	why  string
	// plan is set if the names in the surface's stop are to be checked against the plan.
	plan *driver.Draft
	// sharesDir is set if a directory surface of this release or the last one sets the directory's owner and mode.
	sharesDir bool
	// hasScripts is set if the scripts of packages are to run before the data changes.
	hasScripts bool

	// moveTo is set if this is the old directory of a surface whose out has changed to that.
	moveTo  string
	covered snapshot.Covered

	// blocked and paused say that the steps blockUsers and stopForData are made.
	blocked, paused bool
	migration       *snapshot.Migration
	// stopped lists the users that were running, or that a package has tried to start.
	stopped []string
}

func newDataJob(held *snapshot.Data, want snapshot.Want, dir string) *dataJob {
	return &dataJob{data: held, dataChange: dataChange{Dir: dir, Want: want, Record: held.Key()}}
}

// sourceJob returns the job of the directory that this one's migration takes the data from.
// Its snapshot has all that there is of the data, and no older release can run on what is left.
func (job *dataJob) sourceJob() *dataJob {
	source := job.data.Source
	want := snapshot.Want{
		Surface: source.Surface,
		Schema:  snapshot.Schema{Number: job.Want.Number, ReadableBy: job.Want.Number},
	}
	want.Also = union(source.Also, job.Want.Also)
	leaving := newDataJob(source, want, source.Out)
	leaving.moveTo = job.Want.Out
	return leaving
}

// request returns the job's migration. What was part of the data under the last release may be changed by it too.
func (job *dataJob) request(failing []string) snapshot.Request {
	r := snapshot.Request{Want: job.Want, At: job.at, Covered: job.covered, Failing: failing, MoveTo: job.moveTo}
	if job.data.Source == nil {
		r.Dirs = union(job.Want.Also, job.data.PresentAlso())
	}
	return r
}

// union returns first, and then what only second has.
func union(first, second []string) []string {
	all := slices.Clone(first)
	for _, name := range second {
		if !slices.Contains(all, name) {
			all = append(all, name)
		}
	}
	return all
}

// fromSchema returns the schema that a migration starts from.
func (job *dataJob) fromSchema() int64 {
	if job.data.Source != nil {
		return job.data.Source.Number
	}
	return job.data.Number
}

// held returns the data of a change in the journal.
func (c dataChange) held(host layout.Layout) *snapshot.Data {
	if c.Record == "" {
		return snapshot.At(host, c.Want.Out)
	}
	return snapshot.WithKey(host, c.Record)
}

func (job *dataJob) spec() *manifest.DataSpec {
	if job.surface == nil {
		return &manifest.DataSpec{}
	}
	return job.surface.Spec.(*manifest.DataSpec)
}

// begun reports whether a step has blocked or stopped the users.
func (job *dataJob) begun() bool { return job.blocked || job.paused }

// hasNothingToDo reports whether the data stays as it is, and its record and label are up to date.
func (job *dataJob) hasNothingToDo() bool {
	if job.Op != snapshot.Unchanged || job.Settled {
		return false
	}
	return job.surface == nil || job.data.Describes(job.Want)
}

// isNew reports whether there is no data yet. A package may be about to bring it.
func (job *dataJob) isNew() bool {
	return job.Op == snapshot.Migrate && job.data.Number == 0 && !job.data.Exists()
}

// stopsEarly reports whether the users are yet to be stopped, and that before any package or account changes.
func (job *dataJob) stopsEarly() bool {
	return job.Op != snapshot.Unchanged && !job.recovers && !job.paused && !job.isNew()
}

// lacksServer reports whether scripts are to run while the snapshot has left the server stopped.
func (job *dataJob) lacksServer() bool {
	return job.hasScripts && !job.Served && slices.Contains(job.stopped, job.Server)
}

func dataTarget(dir string) string { return manifest.Data + ":" + dir }

func (job *dataJob) step(phase string, stage order.Stage) *driver.Step {
	change := job.dataChange
	change.Phase = phase
	st := &driver.Step{
		Change:    txn.Change{Driver: manifest.Data, Target: dataTarget(job.Dir), Detail: driver.Detail(change)},
		Stage:     stage,
		Surface:   job.surface,
		SurfaceID: job.Want.ID,
	}
	if phase == blockUsers || phase == serveData || (phase == stopForData && job.stopsEarly()) {
		st.Provides = []order.Thing{{Sort: order.StoppedUsers, Name: job.Dir}}
	}
	st.Prepared = phase == stopForData && job.stopsEarly()
	st.Alone = phase == stopForData
	st.OnlyWhole = phase == blockUsers || phase == stopForData
	return st
}

// mainStep returns the step that a plan shows.
func (job *dataJob) mainStep() *driver.Step {
	st := job.step(changeData, order.AfterFiles)
	var diff string
	switch {
	case job.recovers:
		st = job.step(recoverData, order.Recovery)
		st.Op = "restore"
		diff = "undo a change that was interrupted\n"
	case job.moveTo != "":
		st.Op = "update"
		diff = fmt.Sprintf("take a snapshot, since the data moves to %s\n", job.moveTo)
	case job.Op == snapshot.Migrate:
		st.Op = "update"
		st.New.SHA256 = release.Hash([]byte(job.spec().Migrate))
		diff = fmt.Sprintf("take a snapshot, and migrate from schema %d to %d\n", job.fromSchema(), job.Want.Number)
	case job.Op == snapshot.Restore:
		st.Op = "restore"
		st.Stage = order.Last // after the scripts of the packages that are dropped, which belong to the newer data
		diff = fmt.Sprintf("set the data of schema %d aside, and restore the copy of %s, with schema %d\n",
			job.data.Number, job.from.Date(), job.from.Schema.Number)
	}
	st.Diff = func() string { return diff }
	job.main = st
	return st
}
