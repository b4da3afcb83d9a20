package packages

import (
	"slices"
	"testing"

	"holdfast/internal/release"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/record"
)

func TestForWhichReleasesPackagesAreKept(t *testing.T) {
	for _, c := range []struct {
		name, installed, next string
		want                  []string
	}{
		{"an upgrade keeps all that ran", "/3", "/4", []string{"/1", "/2", "/3"}},
		{"a rollback forgets what it leaves", "/3", "/2", []string{"/1", "/2"}},
		{"a repair forgets nothing", "/2", "/2", []string{"/1", "/2", "/3"}},
		{"the installed release needs no history", "/0", "/4", []string{"/0", "/1", "/2", "/3"}},
	} {
		history := record.History{{Dir: "/1"}, {Dir: "/2"}, {Dir: "/3"}}
		planning := &driver.Planning{
			Release:   &release.Release{Dir: c.next},
			Installed: &record.Record{Release: c.installed, History: history},
			Trials:    driver.Trials{Newer: func(dir string) bool { return dir > c.next }},
		}
		got := (&packages{View: planning.View()}).earlierReleases()
		slices.Sort(got)
		if !slices.Equal(slices.Compact(got), c.want) {
			t.Errorf("%s: got %q", c.name, got)
		}
	}
}
