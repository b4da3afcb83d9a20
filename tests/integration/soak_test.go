//go:build integration

package integration

import (
	"cmp"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"holdfast/internal/testkit"
)

// soakTally counts the upgrades of one sort, and the requests that failed during them.
type soakTally struct{ upgrades, failedRequests int }

// TestSoak takes a host through SOAK_UPGRADES upgrades under load, one of each three bad, and after each compares
// the host with a model of the last good release. SOAK_SEED picks the releases.
//
// soak_parts_test.go has the releases and their model, soak_faults_test.go the bad ones, soak_host_test.go the way
// to the host, soak_look_test.go the comparison, and soak_leaks_test.go the watch on what the host uses.
func TestSoak(t *testing.T) {
	if os.Getenv("SOAK_UPGRADES") == "" {
		testkit.Long(t, "HOLDFAST_LONG")
	}
	t.Parallel()
	upgrades, err := strconv.Atoi(cmp.Or(os.Getenv("SOAK_UPGRADES"), "30"))
	if least := 3 * len(soakFaults); err != nil || upgrades < least {
		t.Fatalf("SOAK_UPGRADES must be a number, %d or more", least)
	}
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("SOAK_SEED"), "1"), 10, 64)
	if err != nil {
		t.Fatal("SOAK_SEED: ", err)
	}
	h := bootSoak(t)
	random, load, began := rand.New(rand.NewPCG(seed, 0)), h.loadEvery(25*time.Millisecond), time.Now()
	tallies, changes, requests, badOne := map[string]soakTally{}, map[string]int{}, 0, 0
	var first soakUse
	for i := range upgrades {
		if i%3 == 0 {
			badOne = i + random.IntN(3)
		}
		version, fault := "v"+strconv.Itoa(i+1), &soakFault{name: "no fault"}
		if i == badOne {
			fault = &soakFaults[i/3%len(soakFaults)]
		}
		release := h.good.next(random, version, i == badOne, fault.part)
		for part, draw := range release.draws {
			if draw.in == version {
				changes[part]++
			}
		}
		h.obeys(release)
		if i == badOne {
			h.fails(release, fault)
		} else {
			h.passes(release)
		}
		n, failures := load.take(t)
		if len(failures) > 0 && !fault.failsRequests {
			t.Errorf("the release %s, with %s, failed %d requests, first: %v", version, fault.name, len(failures), failures[0])
		}
		requests += n
		tallies[fault.name] = soakTally{tallies[fault.name].upgrades + 1, tallies[fault.name].failedRequests + len(failures)}

		if done := i + 1; done%25 == 0 {
			h.Must(`holdfast release prune --feed /srv/feed --key /root/release.key --keep 5`)
			t.Logf("%d upgrades in %s; the fleet server: %+v", done, time.Since(began).Round(time.Second), h.server())
		}
		// By then, all that is made only once is there.
		if i+1 == max(upgrades/5, 20) {
			first = h.use("early")
			t.Logf("after %d upgrades: %+v", i+1, first)
		}
	}
	last := h.use("late")
	t.Logf("after %d upgrades with the seed %d, and %d requests, in %s: %+v", upgrades, seed, requests, time.Since(began).Round(time.Second), last)
	t.Logf("changes of each part: %v", changes)
	for name, tally := range tallies {
		t.Logf("%d upgrades with %s failed %d requests", tally.upgrades, name, tally.failedRequests)
	}
	h.wantNoGrowth(first, last)
	h.servesNoBundle()

	h.soakOneProcess(max(20, upgrades/5))
	if _, failures := load.take(t); len(failures) > 0 {
		t.Errorf("the repairs failed %d requests, first: %v", len(failures), failures[0])
	}
	ledger{Host: h.Host}.serves(h.good.draws["data"].in)
	t.Logf("%d rows were acknowledged; the fleet server: %+v", strings.Count(h.peek("/root/acknowledged"), "\n"), h.server())
	h.wantNoLeak("the fleet server", first.Server, h.server())

	var history struct{ Events []struct{} }
	h.decode(h.peek("/var/lib/holdfast/events.json"), &history)
	// More failures have happened than are kept, and in all but a short soak more events.
	if failures := h.number(`ls /var/lib/holdfast/failed | wc -l`); failures != 64 || len(history.Events) > 200 || len(history.Events) < min(200, upgrades) {
		t.Errorf("%d failures and %d events are kept, want 64 and 200", failures, len(history.Events))
	}
}
