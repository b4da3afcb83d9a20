package reconcile

import (
	"context"
	"fmt"
	"path/filepath"

	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
	"holdfast/internal/release"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/health"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// diskFault returns the first filesystem that a release or its services write to, and that
// is full or has become read-only. rel and watch may be nil.
func diskFault(
	ctx context.Context, sys *system.System, rel *release.Release, entries []record.Entry, watch *health.Watch,
) error {
	var places []proc.Place
	if rel != nil {
		for _, s := range rel.Manifest.Surfaces {
			places = append(places, placesOf(sys, s)...)
		}
	}
	for _, e := range entries {
		if path := txn.PathOf(e.Target); path != "" {
			places = append(places, proc.Place{Dir: filepath.Dir(path)})
		}
	}
	services := health.Services{Sys: sys, Watch: watch}
	for _, dir := range services.WorkingDirs(ctx) {
		places = append(places, proc.Place{Dir: dir})
	}
	return proc.DiskFault(sys.Host, places)
}

// placesOf returns the directories that a surface gives a service to write to.
func placesOf(sys *system.System, s *manifest.Surface) (places []proc.Place) {
	for _, dir := range s.DataDirs() {
		places = append(places, proc.Place{Dir: dir, Writable: true})
	}
	if s.DeclaresDirectory() {
		places = append(places, proc.Place{Dir: s.Out, Writable: !proc.OnSystemDisk(sys.Host, s.Out)})
	}
	if home := s.Home(); home != "" {
		places = append(places, proc.Place{Dir: home})
	}
	return places
}

// blameDisk makes a failure the host's fault if a disk has one, which may be nil.
func blameDisk(failure, disk error) error {
	if disk == nil || !report.ReleaseAtFault(failure) {
		return failure
	}
	return report.BlameHost(fmt.Errorf("%w, and %w", failure, disk))
}
