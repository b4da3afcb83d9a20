//go:build integration

package integration

import (
	"cmp"
	"encoding/json"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

const (
	longSeeds = "1-300"
	// episodes is how many things happen to the host of one seed, between its first release and its last.
	episodes = 3
	// hostsAtOnce bounds the seeds that run side by side, which each keep a core busy.
	hostsAtOnce = 3
)

// quickSeeds are those of make test. The last one kills a rollback that is to start a stopped unit.
var quickSeeds = []int{1, 2, 252}

// TestMixedReleases takes a host through releases of every kind, and through all that can go wrong with them.
// Its model is a second host, which only ever gets the releases that stand, and to which nothing happens.
//
// MIXED_SEEDS chooses the seeds, as in 7-9,23.
func TestMixedReleases(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "root")
	repository := t.TempDir()
	testkit.Shell(t, `chmod 755 "$2"; "$1" "$2"`, testkit.Source("tests", "integration", "mixrepo"), repository)
	turns := make(chan struct{}, hostsAtOnce)
	for _, seed := range mixedSeeds() {
		t.Run(strconv.Itoa(seed), func(t *testing.T) {
			t.Parallel()
			turns <- struct{}{}
			t.Cleanup(func() { <-turns })
			s := &story{t: t, mixer: newMixer(uint64(seed)), host: bootMix(t, repository), model: bootMix(t, repository)}
			s.tell()
		})
	}
}

func mixedSeeds() (seeds []int) {
	chosen := os.Getenv("MIXED_SEEDS")
	if chosen == "" && os.Getenv("HOLDFAST_LONG") == "" {
		return quickSeeds
	}
	for span := range strings.SplitSeq(cmp.Or(chosen, longSeeds), ",") {
		first, last, _ := strings.Cut(span, "-")
		end := testkit.Must(strconv.Atoi(cmp.Or(last, first)))
		for seed := testkit.Must(strconv.Atoi(first)); seed <= end; seed++ {
			seeds = append(seeds, seed)
		}
	}
	return seeds
}

// story is what happens under one seed.
type story struct {
	*mixer
	t           *testing.T
	host, model mixHost
	// standing holds the releases that the model has had, and expected its state.
	standing []mixedRelease
	expected string
}

func (s *story) tell() {
	s.stands(s.passes(s.next(s.host.Host, s.IntN(3), noFlaw)))
	s.compare()
	for range episodes {
		all := []func(){s.upgrade, s.failedConverge, s.failedConverge, s.failedTrial, s.failedTrial, s.secondDelivery, s.regret}
		all[s.IntN(len(all))]()
		s.compare()
	}
	s.stands(s.passes(s.release(noFlaw)))
	s.compare()
}

func (s *story) good() mixedRelease { return s.standing[len(s.standing)-1] }

// schema returns that of the live data, which is 0 if there is none.
func (s *story) schema() int {
	form, _ := os.ReadFile(s.host.root + "/var/lib/mix/form")
	schema, _ := strconv.Atoi(strings.TrimSpace(string(form)))
	return schema
}

// release makes up a release that can follow on the present data.
func (s *story) release(f flaw) mixedRelease {
	present := s.schema()
	schema := min(max(present+s.IntN(2), 1), highestSchema)
	if f == badMigration && present == highestSchema {
		f = badCheck
	} else if f == badMigration {
		schema = present + 1
	}
	r := s.next(s.host.Host, schema, f)
	s.t.Logf("%s has the program %s, and %s", r.name, r.program, r.flaw)
	return r
}

func (s *story) passes(r mixedRelease) mixedRelease {
	s.host.deliver(r)
	s.host.awaitGood(r.name)
	return r
}

// stands gives the model a release.
func (s *story) stands(r mixedRelease) {
	s.model.deliver(r)
	if r.flaw == waits {
		s.model.await(`state "$1" trial`, r.name)
	} else {
		s.model.awaitGood(r.name)
	}
	s.standing, s.expected = append(s.standing, r), s.model.state()
}

// troubled runs do on a host that may be sick, and that may be killed or have its disk filled. It reports whether the disk was full.
func (s *story) troubled(do func()) (diskWasFull bool) {
	if s.oneIn(4) {
		s.t.Log("the host is sick")
		s.host.Must(`touch /run/mix/sick`)
		defer s.host.Must(`rm /run/mix/sick`)
	}
	if s.oneIn(4) {
		do()
		return false
	}
	m := mishap{kills: s.oneIn(2), log: "steps", lines: 1 + s.IntN(300)}
	if s.oneIn(3) {
		m.log, m.lines = "scripts", 1+s.IntN(8)
	}
	over := s.host.lay(m)
	defer func() {
		came := over()
		s.t.Logf("%s: it came: %t", m, came)
		diskWasFull = came && !m.kills
	}()
	do()
	return false
}

// awaitBack waits until a version has failed, and the good one has converged.
func (s *story) awaitBack(from mixedRelease) {
	s.host.await(`[ -s "failed/$1" ] && state "$2" 'good|unhealthy'`, from.name, s.good().name)
}

func (s *story) upgrade() {
	r := s.release(noFlaw)
	s.host.deliver(r)
	diskWasFull := s.troubled(func() { s.host.await(`state "$1" 'good|unproven' || [ -s "failed/$1" ]`, r.name) })
	// A command that fails for want of room is blamed on the release if the room is back by the time that holdfast looks.
	if reason := s.host.Marker("failed/" + r.name); reason != "" && diskWasFull {
		s.t.Logf("%s failed: %s", r.name, reason)
		return
	} else if reason != "" {
		s.t.Fatalf("the sound release %s failed: %s", r.name, reason)
	}
	s.stands(r)
}

func (s *story) failedConverge() {
	r := s.release([]flaw{badCheck, badAction, badMigration, badScript}[s.IntN(4)])
	if r.flaw == badScript && r.program == s.good().program { // its script would not run
		r = s.release(badAction)
	} else if r.flaw == badScript {
		s.host.Write("/run/mix/refused", r.program)
		defer s.host.Write("/run/mix/refused", "")
	}
	s.troubled(func() {
		s.host.deliver(r)
		s.awaitBack(r)
	})
}

func (s *story) onTrial() mixedRelease {
	r := s.release(waits)
	s.host.deliver(r)
	s.host.await(`state "$1" trial && grep -q trial_ends /run/holdfast/status.json`, r.name)
	return r
}

func (s *story) failedTrial() {
	r, byHand := s.onTrial(), s.oneIn(3)
	s.t.Logf("it is rolled back, by hand: %t", byHand)
	s.troubled(func() {
		if byHand {
			// The script may meet the mishap while it waits, and say so.
			s.host.Run(`holdfast-rollback`)
		}
		s.host.Must(`touch "/run/mix/broken-$1"`, r.name)
		s.awaitBack(r)
	})
}

func (s *story) secondDelivery() {
	first := s.onTrial()
	if s.oneIn(2) {
		second := s.passes(s.release(noFlaw))
		s.stands(first)
		s.stands(second)
		return
	}
	second := s.release(badCheck)
	s.troubled(func() {
		s.host.deliver(second)
		s.awaitBack(second)
	})
}

// regret rolls back by hand from a release that has passed.
func (s *story) regret() {
	back, r := s.good(), s.passes(s.release(noFlaw))
	s.t.Logf("%s has passed, and is rolled back", r.name)
	if back.schema > 0 && s.readableBy[r.schema] > back.schema {
		if out, status := s.host.Run(`holdfast-rollback --to "$1"`, back.name); status == 0 {
			s.t.Fatalf("%s cannot run on the data, and the script says: %s", back.name, out)
		}
		s.host.Must(`holdfast data restore db`)
		return
	}
	s.troubled(func() {
		s.host.Run(`holdfast-rollback --to "$1"`, back.name)
		s.host.await(`state "$1" 'good|unproven|unhealthy'`, back.name)
	})
}

// compare checks all that must hold between two episodes.
func (s *story) compare() {
	s.t.Helper()
	s.host.awaitGood(s.good().name)
	told := func() string { return s.host.Must(`holdfast history; holdfast status; cat /run/mix/starts || true`) }
	if differing := differingLines(s.expected, s.host.state()); differing != "" {
		s.t.Fatalf("on %s, the host has (+) and lacks (-):\n%s\n%s", s.good().name, differing, told())
	}
	// A repair would hide what an undo got wrong.
	if said := told(); strings.Contains(said, " repair ") || strings.Contains(said, "has not put this back") {
		s.t.Fatalf("the host equals its model, but holdfast has repaired it, or says that it differs:\n%s", said)
	}
	for start := range strings.Lines(s.host.Read("/run/mix/starts")) {
		if !s.isOneRelease(start) {
			s.t.Fatalf("the service has started on a mix: %s%s", start, told())
		}
	}
	if lost := s.lostRows(); len(lost) > 0 {
		s.t.Fatalf("%d acknowledged rows are in no data and no copy, such as %s\n%s", len(lost), lost[0], told())
	}
}

// isOneRelease judges the line "PROGRAM RELEASE RELEASE SCHEMA" that the service has logged at a start.
func (s *story) isOneRelease(start string) bool {
	words := strings.Fields(start)
	if len(words) != 4 || words[1] != words[2] {
		return false
	}
	r := s.made[words[1]]
	schema, err := strconv.Atoi(words[3])
	return err == nil && words[0] == r.program && s.readableBy[schema] <= r.schema && r.schema <= schema
}

// lostRows returns the acknowledged rows that are neither in the live data nor in a copy that holdfast names.
func (s *story) lostRows() []string {
	acknowledged := strings.Fields(s.host.Read("/run/mix/acknowledged"))
	if s.good().schema > 0 && len(acknowledged) == 0 {
		s.t.Fatal("the service has acknowledged no row")
	}
	var listed struct {
		Data []struct{ Copies []struct{ Path string } }
	}
	testkit.Check(s.t, json.Unmarshal([]byte(cmp.Or(s.host.Must(`holdfast data list --json`), "{}")), &listed))
	dirs := []string{"/var/lib/mix"}
	for _, data := range listed.Data {
		for _, c := range data.Copies {
			dirs = append(dirs, c.Path)
		}
	}
	kept := map[string]bool{}
	for _, dir := range dirs {
		rows, _ := os.ReadFile(s.host.root + dir + "/rows") // a copy may be from before the first row
		for row := range strings.FieldsSeq(string(rows)) {
			kept[row] = true
		}
	}
	return slices.DeleteFunc(acknowledged, func(row string) bool { return kept[row] })
}
