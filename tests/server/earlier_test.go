package server

import (
	"testing"

	"holdfast/internal/testkit"
)

// earlierHost returns a host that runs release 1 with the program of the first fleet server's release.
func (v *server) earlierHost(name string) *host {
	h := v.newHost(name).enrol(v.invite())
	h.write("tmp/.keep", "")
	h.holdfast("deliver", "--program", testkit.FirstFleet(v.t, "holdfast"), "--version", "packaged")
	h.boot().runs("1", "1")
	return h
}

func TestARolloutGoesOnAcrossAnUpgradeOfTheServer(t *testing.T) {
	t.Parallel()
	for _, database := range []string{"SQLite", "PostgreSQL"} {
		t.Run(database, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			if database == "PostgreSQL" {
				s.database = "--database=" + testkit.StartPostgres(t, "fsync=off").Database(t)
			}
			s.fleetProgram = testkit.FirstFleet(t, "holdfast-fleet")
			s.publishGated("1", "--waves", "100%")
			v := s.serve()
			h := s.newHost("new").enrol(v.invite())
			h.write("tmp/.keep", "")
			h.boot().runs("1", "1")
			s.awaitRollout("1", "to complete", func(r rollout) bool { return r.State == "complete" })

			// The earlier server excuses a host of today, which gives up its place.
			h.write("tmp/down", "")
			s.publishGated("2", "--waves", "1,100%", "--bake", "1h")
			h.putsOff("this host's place was given to another")
			h.remove("tmp/down")
			passed := v.simulateAll([]string{"simulated"})[0]
			v.try(passed, "2", "")

			v.kill()
			s.fleetProgram = ""
			v.start()
			if r := s.rollout("2"); r.State != "running" || r.Wave != 1 || r.Passed != 1 || r.Excused != 1 {
				t.Fatalf("after the upgrade, the rollout is %+v", r)
			}
			// An earlier host takes the completed release, and is heard after the bake like any other.
			earlier := v.earlierHost("earlier")
			s.release("publish", "2", "--waves", "1,100%", "--bake", "1s")
			s.awaitRollout("2", "to complete", func(r rollout) bool {
				_, err := passed.send(t, nil)
				s.check(err)
				return r.State == "complete" && r.Passed == 3
			})
			h.runs("2", "2")
			earlier.runs("2", "2")
		})
	}
}

// earlierHostAndNewProgram returns a stopped host that has the earlier program,
// and a site that has built 2.tar.gz with today's.
func earlierHostAndNewProgram(t *testing.T) (*site, *host) {
	s := newSite(t)
	s.publishGated("1")
	v := s.serve("--public-feed")
	h := v.earlierHost("a")
	h.stop()
	program := testkit.Build(t, "holdfast/supervisor")
	s.must("holdfast", "release", "build", "source", "--version", "2", "--key", "release.key", "--program", program)
	return s, h
}

func TestTheEarlierProgramTakesAgainWhatANewOneHasPutOff(t *testing.T) {
	t.Parallel()
	s, h := earlierHostAndNewProgram(t)
	s.release("publish", "2.tar.gz", "--waves", "1,100%")
	h.takes("2")
	s.fleet("halt", "2")
	h.boot().putsOff("the rollout is halted")
	s.fleet("resume", "2")
	h.runs("2", "1")
}

func TestAReleaseThatTheEarlierProgramTookAsksToo(t *testing.T) {
	t.Parallel()
	s, h := earlierHostAndNewProgram(t)
	s.release("publish", "2.tar.gz")
	update := s.command("holdfast", "update", "--root", h.root)
	update.Path = testkit.FirstFleet(t, "holdfast")
	s.check(update.Run())
	s.release("rollout", "2", "0")
	h.boot().putsOff("its rollout does not include this host yet")
	s.release("rollout", "2", "100")
	h.runs("2", "1")
}
