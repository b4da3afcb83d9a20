package data

import (
	"fmt"
	"slices"
	"strings"

	"holdfast/internal/base/report"
	"holdfast/internal/host/snapshot"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/order"
)

// A package can make a when true that tests a path or a command. No plan knows that before the package's
// scripts have run, which is too late for a snapshot.

// skippedData is data on this host whose surface is skipped by such a when.
type skippedData struct {
	surface *manifest.Surface
	held    *snapshot.Data
}

// findSkipped returns the skipped data that no other surface has taken.
func (d *data) findSkipped() (found []skippedData) {
	if d.view.Release() == nil || d.view.RollingBack() || d.sys.NoActions {
		return nil
	}
	for _, s := range d.view.Release().Manifest.Surfaces {
		asksTheHost := s.When != nil && s.When.Value == ""
		if s.Kind != manifest.Data || !s.IsWired() || !asksTheHost || d.declared[s.ID] != nil {
			continue
		}
		held, err := d.records().Find(d.wantOf(s))
		if err != nil || !held.Exists() { // the error is reported if the surface ever applies
			continue
		}
		takes := func(job *dataJob) bool { return job.surface != nil && job.Record == held.Key() }
		if !slices.ContainsFunc(d.jobs, takes) {
			found = append(found, skippedData{surface: s, held: held})
		}
	}
	return found
}

// coverSkipped refuses to install packages while data that holdfast knows awaits a skipped migration.
// Data that it does not know may not be meant for this host, so its users only wait for the end of the converge.
func (d *data) coverSkipped(draft driver.Draft) error {
	installs := func(st driver.Step) bool {
		return st.Stage.Early() && st.Op != "" && st.Ordering().Gives(order.Packages)
	}
	if !draft.Any(installs) {
		return nil
	}
	for _, skipped := range d.findSkipped() {
		want := d.wantOf(skipped.surface)
		held := skipped.held
		isBehind := held.Number > 0 && held.Number < want.Number
		if isBehind && !d.view.Repairing() {
			return refuseSkipped(want, held)
		}
		if err := d.holdUsers(want, held); err != nil {
			return about(want, err)
		}
	}
	return nil
}

func refuseSkipped(want snapshot.Want, held *snapshot.Data) error {
	const format = "%s: its when does not hold, so the data in %s would have no snapshot of schema %d " +
		"if this release's packages made it hold"
	err := fmt.Errorf(format, want.ID, want.Out, held.Number)
	const next = "give it a when that holds before the packages change, or one that tests a value"
	return report.BlameRelease(report.Hint(err, next))
}

// holdUsers has a job for the data, with the units of its skipped surface among the users.
func (d *data) holdUsers(want snapshot.Want, held *snapshot.Data) error {
	isService := func(name string) bool { return strings.HasPrefix(name, manifest.ComposePrefix) }
	units := slices.DeleteFunc(slices.Clone(want.Stop), isService) // no package starts a container
	if i := slices.IndexFunc(d.jobs, func(job *dataJob) bool { return job.Record == held.Key() }); i >= 0 {
		job := d.jobs[i]
		if !job.begun() {
			job.Want.Stop = union(job.Want.Stop, units)
			job.Users.Names = union(job.Users.Names, units)
		}
		return nil
	}
	want.Stop = units
	_, err := d.decide(newDataJob(held, snapshot.Want{Surface: want.Surface}, want.Out))
	return err
}
