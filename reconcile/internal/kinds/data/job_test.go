package data

import (
	"testing"

	"holdfast/internal/host/snapshot"
	"holdfast/internal/release"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/order"
)

func jobOn(dir string, op snapshot.Op) *dataJob {
	held := &snapshot.Data{}
	held.Number = 1
	return &dataJob{data: held, dataChange: dataChange{Dir: dir, Op: op}}
}

func TestWhereAChangeToDataGoes(t *testing.T) {
	recovery := jobOn("/d", snapshot.Restore)
	recovery.recovers = true
	paused := jobOn("/d", snapshot.Migrate)
	paused.paused = true
	for _, c := range []struct {
		name  string
		job   *dataJob
		stage order.Stage
		op    string
		// early says that the users stop before any package changes.
		early bool
	}{
		{"a migration", jobOn("/d", snapshot.Migrate), order.AfterFiles, "update", true},
		{"a migration whose snapshot is taken", paused, order.AfterFiles, "update", false},
		{"a restore", jobOn("/d", snapshot.Restore), order.Last, "restore", true},
		{"a recovery", recovery, order.Recovery, "restore", false},
		{"a new label", jobOn("/d", snapshot.Unchanged), order.AfterFiles, "", false},
	} {
		if main := c.job.mainStep(); main.Stage != c.stage || main.Op != c.op {
			t.Errorf("%s is the step %q in stage %d", c.name, main.Op, main.Stage)
		}
		stop := c.job.step(stopForData, order.BeforeFiles)
		if early := stop.Ordering().Gives(order.StoppedUsers); early != c.early {
			t.Errorf("for %s, the users stop early: %v", c.name, early)
		}
	}
}

func TestWhichPathsMayLieBesideOrInsideData(t *testing.T) {
	for _, c := range []struct {
		target, surface string
		allowed         bool
	}{
		{"/srv/db", "its-directory", true},
		{"/srv/db", "an-exclusive-tree", false},
		{"/srv", "its-parent", true},
		{"/srv/db2/conf", "a-neighbour", true},
		{"data:/srv/db/wal", "db", true},
		{"/srv/db/conf", "a-file", false},
		{"block:id:/srv/db/conf", "a-block", false},
		{"data:/srv/db", "other-data", false},
		{"data:/srv", "outer-data", false},
	} {
		surfaces := []*manifest.Surface{{ID: "its-directory", Spec: &manifest.DirectorySpec{}}}
		planning := &driver.Planning{
			Claimed: map[string]string{c.target: c.surface},
			Release: &release.Release{Manifest: &manifest.Manifest{Surfaces: surfaces}},
		}
		job := jobOn("/srv/db", snapshot.Unchanged)
		job.Want.ID = "db"
		if err := (dataPlaces{planning.View()}).checkUnshared(job, job.Dir, job.Dir); (err == nil) != c.allowed {
			t.Errorf("%s of %s: %v", c.target, c.surface, err)
		}
	}
}

func TestWhichLinksOutOfDataNeedNoSnapshot(t *testing.T) {
	planning := &driver.Planning{
		Release: &release.Release{Manifest: &manifest.Manifest{}},
		Claimed: map[string]string{"/etc/db": "conf"},
	}
	migrating := jobOn("/srv/a", snapshot.Migrate)
	migrating.Want.Also = []string{"/wal"}
	jobs := []*dataJob{migrating, jobOn("/srv/b", snapshot.Unchanged)}
	for _, c := range []struct {
		path           string
		isDir, covered bool
	}{
		{"/etc/db", false, true},
		{"/etc/db", true, false}, // what a managed directory holds does not go back
		{"/srv/a/x", true, true},
		{"/wal/1", false, true},
		{"/srv/ab", true, false},
		{"/srv/b/x", true, false},
	} {
		if got := (dataPlaces{planning.View()}).covers(jobs, c.path, c.isDir); got != c.covered {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
