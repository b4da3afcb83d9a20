package health

import (
	"slices"
	"testing"
	"time"

	"holdfast/internal/host/docker"
	"holdfast/reconcile/internal/system"
)

func TestWhichUnitsOfAnActionAreWatched(t *testing.T) {
	for _, c := range []struct {
		name    string
		action  system.Action
		before  system.UnitState
		watched bool
	}{
		{"a running one", system.Action{Op: system.OpRestart}, system.UnitState{Running: true}, true},
		{"a failed one", system.Action{Op: system.OpReload}, system.UnitState{Failed: true}, true},
		{"one that is enabled now", system.Action{Op: system.OpEnable}, system.UnitState{}, true},
		{"one that someone has stopped", system.Action{Op: system.OpRestart}, system.UnitState{}, false},
		{"one that is disabled", system.Action{Op: system.OpDisable}, system.UnitState{Running: true}, false},
		{"an earlier release's", system.Action{Op: system.OpRestart, Dir: "/old"}, system.UnitState{Running: true}, false},
	} {
		c.action.Name = "a.service"
		r := Arrival{Owed: []system.Action{c.action}, Before: map[string]system.UnitState{"a.service": c.before}}
		if got := slices.Contains(r.actedOn(), "a.service"); got != c.watched {
			t.Errorf("%s is watched: %v", c.name, got)
		}
	}
}

func TestWhichContainersACommandNames(t *testing.T) {
	container := func(name, service, dir string) *docker.Container {
		c := &docker.Container{Name: name}
		c.Config.Labels = map[string]string{
			"com.docker.compose.service":             service,
			"com.docker.compose.project.working_dir": dir,
		}
		return c
	}
	all := []*docker.Container{{Name: "proxy"}, container("a-web-1", "web", "/a"), container("b-web-1", "web", "/b")}
	for command, want := range map[string][]string{
		`docker restart "proxy"`:                {"proxy"},
		"docker restart proxy2":                 nil,
		"systemctl restart proxy":               nil,
		"cd /a && docker compose restart web":   {"a-web-1"},
		"docker compose restart web":            nil,
		"(cd /b;docker compose restart worker)": nil,
	} {
		var got []string
		for _, c := range namedContainers(Arrival{}, []string{command}, all) {
			got = append(got, c.Name)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", command, got, want)
		}
	}
}

func TestWhatHappenedSinceAReleaseArrived(t *testing.T) {
	ago := func(d time.Duration) time.Time { return time.Now().Add(-d) }
	for _, c := range []struct {
		name        string
		arrived, at time.Time
		want        bool
	}{
		{"after it", ago(time.Hour), ago(time.Second), true},
		{"before it", ago(time.Second), ago(time.Minute), false},
		{"never", ago(time.Hour), time.Time{}, false},
		{"just now, by a clock that has gone back", ago(-time.Hour), ago(time.Second), true},
		{"long ago, by that clock", ago(-time.Hour), ago(time.Hour), false},
	} {
		if got := (&Watch{Since: c.arrived}).sinceArrival(c.at); got != c.want {
			t.Errorf("%s: got %v", c.name, got)
		}
	}
}
