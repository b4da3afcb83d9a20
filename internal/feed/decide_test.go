package feed

import (
	"encoding/hex"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// indexOf reads releases, oldest first: "2" is complete, "2:0" reaches no host,
// "2:half", "2:urgent", "2:revoked" and "2:foreign" (another architecture) are that.
func indexOf(text string) Index {
	var x Index
	for word := range strings.FieldsSeq(text) {
		version, kind, _ := strings.Cut(word, ":")
		r := Release{Version: version, Arch: runtime.GOARCH, Rollout: 100, Urgent: kind == "urgent"}
		switch kind {
		case "0":
			r.Rollout = 0
		case "half":
			r.Rollout = 50
		case "waves":
			r.Rollout, r.Waves = 0, &Waves{}
		case "revoked":
			x.Revoked = append(x.Revoked, version)
		case "foreign":
			r.Arch = "vax"
		}
		x.Releases = append(x.Releases, r)
	}
	return x
}

// onDisk reads versions: "deb=2" carries release 2, and "deb=" none.
func onDisk(text string) (list []installed) {
	for word := range strings.FieldsSeq(text) {
		name, tag, carried := strings.Cut(word, "=")
		if !carried {
			tag = name
		}
		list = append(list, installed{name, tag, tag != "", ""})
	}
	return list
}

func TestWhatAHostTakesAndLeaves(t *testing.T) {
	names := strings.Fields
	for _, c := range []struct {
		name, index, disk string
		host              hostState
		want              string
	}{
		{"nothing new", "1 2", "1 2", hostState{}, ""},
		{"an empty index", "", "1", hostState{}, ""},
		{"only the newest", "1 2 3", "1", hostState{}, "take 3"},
		{"newest is last published, not highest", "1.10 1.9", "", hostState{}, "take 1.9"},
		{"outside a rollout, the one before", "1 2 3:0", "1", hostState{}, "take 2"},
		{"a lowered rollout takes nothing back", "1 2:0", "2", hostState{}, ""},
		{"another architecture", "1 2 3:foreign", "1", hostState{}, "take 2"},
		{"a failed version", "1 2", "1 2", hostState{failed: names("2")}, ""},
		{"a failed version that is retired", "1 2", "1", hostState{failed: names("2")}, ""},
		{"the one after a failed version", "1 2 3", "1 2", hostState{failed: names("2")}, "take 3"},
		{"the one skipped for a failed version", "1 2 3", "1 3", hostState{failed: names("3")}, "take 2"},
		{"a first release that failed", "1 2", "2", hostState{failed: names("2"), taken: names("2"), outsideWindow: true, onTrial: true}, "take 1"},
		{"a first release that failed, beside the package's version", "1 2 3", "deb= 3", hostState{failed: names("3"), outsideWindow: true}, "take 2"},
		{"a new host outside its window", "1 2 3:0", "deb=", hostState{outsideWindow: true}, "take 2"},
		{"outside a rollout", "1 2:0 3:0", "1", hostState{}, "3 waits: rollout"},
		{"waves", "1 2 3:waves", "1", hostState{}, "take 3"},
		{"not admitted, the one before", "1 2 3:waves", "1", hostState{notAdmitted: names("3")}, "take 2"},
		{"not admitted", "1 2:waves", "1", hostState{notAdmitted: names("2"), asked: true}, "2 waits: waves"},
		{"a release carried by a package upgrade", "1 2", "deb=2", hostState{}, ""},
		{"fixes by hand stay", "1 2", "fix1 fix2", hostState{taken: names("2")}, ""},
		{"fixes by hand stay after a failure", "1 2 3", "fix1 fix2", hostState{taken: names("2 3"), failed: names("3")}, ""},
		{"fixes by hand give way to news", "1 2 3", "fix1 fix2", hostState{taken: names("2")}, "take 3"},
		{"a person may take a version again", "1 2", "fix1 fix2", hostState{taken: names("2"), asked: true}, "take 2"},

		{"but not one that was halted", "1 2:0", "fix1 fix2", hostState{taken: names("2"), asked: true}, ""},

		{"moved, the newest", "1 2", "4", hostState{moved: true, selected: "4"}, "take 2"},
		{"moved, past a revoked one", "1 2 5:revoked", "4", hostState{moved: true, selected: "4"}, "take 2"},
		{"moved, and not admitted", "1 2 5:waves", "1 4", hostState{moved: true, selected: "4", notAdmitted: names("5")}, "5 waits: waves"},
		{"moved, and outside a rollout", "1 5:0", "4", hostState{moved: true, selected: "4"}, "5 waits: rollout"},
		{"moved, and the newest has failed", "1 5", "4 5", hostState{moved: true, selected: "4", failed: names("5")}, ""},
		{"moved, with a release of the channel", "4 5 6:0", "deb=4", hostState{moved: true, selected: "deb"}, "take 5"},
		{"moved, with no release", "1 5:0", "deb=", hostState{moved: true, selected: "deb"}, "take 1"},
		{"not moved, with a release that was pruned", "2 3:0", "1", hostState{selected: "1"}, "take 2"},

		{"the window", "1 2", "1", hostState{outsideWindow: true}, "2 waits: window"},
		{"urgent", "1 2:urgent", "1", hostState{outsideWindow: true}, "take 2"},
		{"urgent behind an ordinary one", "1 2:urgent 3", "1", hostState{outsideWindow: true}, "take 2"},
		{"urgent is past", "1 2:urgent 3", "2", hostState{outsideWindow: true}, "3 waits: window"},
		{"a trial", "1 2:urgent", "1", hostState{onTrial: true}, "2 waits: trial"},
		{"a person's now", "1 2", "1", hostState{outsideWindow: true, onTrial: true, asked: true}, "take 2"},
		{"a pause", "1 2:urgent", "1", hostState{paused: true, asked: true}, "2 waits: paused"},
		{"a hold", "1 2:urgent", "1", hostState{held: true}, "2 waits: held"},

		{"revoked is never taken", "1 2:revoked", "1", hostState{asked: true}, ""},
		{"revoked is left at any time", "1 2:revoked", "1 2", hostState{outsideWindow: true, onTrial: true}, "leave [2]"},
		{"revoked by its tag", "1 2:revoked", "1 deb=2 2", hostState{}, "leave [deb 2]"},
		{"revoked is no way back", "1:revoked 2", "1 2", hostState{}, "leave [1]"},
		{"revoked and left already", "1 2:revoked", "1 2", hostState{failed: names("2")}, ""},
		{"revoked, marked and still pinned", "1 2:revoked", "1 2", hostState{failed: names("2"), pinned: "2"}, "leave [2]"},
		{"revoked, its successor waits", "1 2:revoked 3", "1 2", hostState{outsideWindow: true}, "leave [2] 3 waits: window"},
		{"revoked under a hold", "1 2:revoked", "1 2", hostState{held: true}, "2 waits: held"},
		{"revoked in a pause", "1 2:revoked", "1 2", hostState{paused: true}, "2 waits: paused"},
		{"revoked with no way back", "1 2:revoked 3:revoked", "deb= 2 3", hostState{taken: names("1 2 3"), outsideWindow: true, onTrial: true}, "leave [2 3] take 1"},
	} {
		d := decide(indexOf(c.index), c.host.with(onDisk(c.disk)))
		var got []string
		if d.rollBack != nil {
			got = append(got, fmt.Sprint("leave ", d.rollBack))
		}
		if d.take != nil {
			got = append(got, "take "+d.take.Version)
		}
		if d.waiting != "" || d.why != "" {
			got = append(got, fmt.Sprintf("%s waits: %s", d.waiting, d.why))
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestWhatKeepsAVersionFromItsFirstChange(t *testing.T) {
	for _, c := range []struct {
		name, index, disk string
		host              hostState
		want              Delay
	}{
		{"nothing", "1 2", "1 2", hostState{}, ""},
		{"the window", "1 2", "1 2", hostState{outsideWindow: true}, OutsideWindow},
		{"urgent", "1 2:urgent", "1 2", hostState{outsideWindow: true}, ""},
		{"a person's now", "1 2", "1 2", hostState{outsideWindow: true, asked: true}, ""},
		{"a new host", "2", "deb= 2", hostState{outsideWindow: true}, ""},
		{"a host whose other release is revoked", "1:revoked 2", "1 2", hostState{outsideWindow: true}, ""},
		{"a halt", "1 2:0", "1 2", hostState{asked: true}, OutsideRollout},
		{"a revocation", "1 2:revoked", "2", hostState{asked: true}, Withdrawn},
		{"a release that was pruned", "3", "1 2", hostState{asked: true}, Unlisted},
		{"a new host's release that was pruned", "3", "deb= 2", hostState{}, Unlisted},
		{"a release of the channel that the host has left", "1", "1 2", hostState{moved: true}, OtherChannel},
		{"a release of both channels", "1 2", "1 2", hostState{moved: true}, ""},
		{"a host that has lost its index, and cannot reach the feed", "", "1 2", hostState{}, ""},
		{"a moved host's only release", "3", "deb= 2", hostState{moved: true}, ""},
		{"a pruned release outside the window", "3", "1 2", hostState{outsideWindow: true}, Unlisted},
	} {
		if got := c.host.with(onDisk(c.disk)).delay(indexOf(c.index), "2"); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func (h hostState) with(list []installed) hostState {
	h.installed = list
	return h
}

// Programs of all ages share a fleet, so the rule must never change. Each value is
// the first 16 digits of `printf 'ID\nVERSION' | sha256sum`, modulo 100.
func TestPlaceIsFixed(t *testing.T) {
	for version, want := range map[string]int{"1.0": 45, "1.1": 36} {
		if got := Place("0123456789abcdef0123456789abcdef", version); got != want {
			t.Errorf("%s: place %d, want %d", version, got, want)
		}
	}
}

func TestRolloutsOver100000Hosts(t *testing.T) {
	const hosts = 100_000
	random := rand.NewChaCha8([32]byte{1})
	for kind, machineID := range map[string]func(int) string{
		"random": func(int) string {
			id := make([]byte, 16)
			_, _ = random.Read(id)
			return hex.EncodeToString(id)
		},
		"numbered": func(i int) string { return "edge-" + strconv.Itoa(i) },
	} {
		var joining [100]int
		firstTwice, x := 0, indexOf("2.0")
		takes := func(id string, percent int) bool {
			x.Releases[0].Rollout = percent
			return decide(x, hostState{machineID: id}).take != nil
		}
		for i := range hosts {
			id := machineID(i)
			place := Place(id, "2.0")
			if joining[place]++; place < 10 && Place(id, "2.1") < 10 {
				firstTwice++
			}
			// Every host at its own edge and at one other percentage; one in 200 at all of them.
			percents := []int{place, place + 1, i % 101}
			for p := 0; i%200 == 0 && p <= 100; p++ {
				percents = append(percents, p)
			}
			if at := slices.IndexFunc(percents, func(p int) bool { return takes(id, p) != (p > place) }); at >= 0 {
				t.Fatalf("%s, at place %d, is wrong at %d%%: raising a rollout must only add hosts", id, place, percents[at])
			}
		}
		reached, worst := 0, 0.0
		for place, n := range joining {
			reached += n
			worst = max(worst, math.Abs(100*float64(reached)/hosts-float64(place+1)))
		}
		if t.Logf("%s ids: at most %.2f points off", kind, worst); worst > 1 {
			t.Error("that is more than one")
		}
		if firstTwice > hosts*2/100 {
			t.Errorf("%s ids: %d hosts are in the first tenth of two versions", kind, firstTwice)
		}
	}
}
