package store

import (
	"fmt"
	"strings"
	"time"

	"holdfast/internal/feed/fleet"
)

// isBlocked has a host report that it cannot apply a version, and then that it is back on version 1.
func (h *host) isBlocked(version string) {
	h.stands(fleet.Status{Version: version, State: "blocked", OnTrial: true, Reason: "no value for PRINTR"})
	equal(h.f, "may go on while it is blocked", h.ask(version, true), false)
	h.passes("1")
}

// next reports, and returns how soon the server wants the next report.
func (h *host) next() time.Duration {
	h.Serial++
	answer, err := h.send(h.Report)
	h.f.must(err)
	return time.Duration(answer.Next * float64(time.Second))
}

func (f *fixture) says(text, words string) {
	f.Helper()
	if !strings.Contains(text, words) {
		f.Fatalf("want %q in: %s", words, text)
	}
}

var waveTests = map[string]func(*fixture){
	"three hosts in a row that are excused halt the rollout": func(f *fixture) {
		h := f.hosts("h", 5, nil)
		f.publish("2", "1,100%", "5")
		// One host is one, however often it tries.
		for range 4 {
			f.begin("2", 1, h[0])[0].isBlocked("2")
			f.begin("2", 0, h[0])
			f.bakes(deadline, h...)
		}
		f.begin("2", 1, h[1])[0].isBlocked("2")
		f.want("2", "running wave 1: 0 admitted, 0 passed, 0 failed")
		f.begin("2", 1, h[2])[0].isBlocked("2")
		r := f.want("2", "halted wave 1: 0 admitted, 0 passed, 0 failed")
		f.says(r.Reason, "3 hosts in a row were excused")
		f.says(r.Reason, "no value for PRINTR")
		f.begin("2", 0, h...)

		f.after(time.Second)
		f.must(f.Resume(f.Context(), "ann", "", "2"))
		f.begin("2", 1, h[2])[0].isBlocked("2")
		f.begin("2", 1, h[1])[0].passes("2")
		f.want("2", "running wave 1: 1 admitted, 1 passed, 0 failed")
	},

	"a lone canary that stays blocked halts the rollout": func(f *fixture) {
		f.hosts("h", 5, nil)
		canary := f.hosts("c", 1, map[string]string{"canary": "true"})[0]
		f.publish("2", "1,100%", "0")
		for range 3 {
			f.want("2", "running wave 1: 0 admitted, 0 passed, 0 failed")
			f.begin("2", 1, canary)[0].isBlocked("2")
			f.bakes(deadline, canary)
		}
		f.says(f.want("2", "halted wave 1: 0 admitted, 0 passed, 0 failed").Reason, "no value for PRINTR")
	},

	"a later wave halts only if it ends with excuses and no pass": func(f *fixture) {
		h := f.hosts("h", 5, nil)
		for version, state := range map[string]string{
			"2": "halted wave 2: 1 admitted, 1 passed, 0 failed",
			"3": "complete wave 2: 2 admitted, 2 passed, 0 failed",
		} {
			f.publish(version, "1,100%", "0")
			f.begin(version, 1, h[0])[0].passes(version)
			f.bakes(bake, h...)
			f.begin(version, 4, h[1:]...)
			for _, blocked := range h[1:4] {
				blocked.isBlocked(version)
			}
			f.want(version, "running wave 2: 2 admitted, 1 passed, 0 failed")
			if version == "2" {
				h[4].isBlocked(version)
			} else {
				h[4].passes(version)
			}
			f.bakes(bake, h...)
			f.want(version, state)
		}
	},

	"an excused host waits for its next poll, unless an operator asks": func(f *fixture) {
		h := f.hosts("h", 2, nil)
		f.publish("2", "100%", "0")
		f.begin("2", 1, h[0])[0].isBlocked("2")
		f.begin("2", 0, h[0])
		f.after(time.Minute)
		f.begin("2", 1, h[0])[0].isBlocked("2")
		h[0].Serial++
		byHand := h[0].Report
		byHand.Ask = &fleet.Ask{Version: "2", ByHand: true}
		answer, err := h[0].send(byHand)
		f.must(err)
		equal(f, "admitted", answer.Admitted, true)
	},

	"a closed window frees the place, and says nothing of the release": func(f *fixture) {
		h := f.hosts("h", 5, nil)
		f.publish("2", "1,100%", "0")
		closed := fleet.Feed{Serial: f.index.Serial, Waiting: "2", Why: "window"}
		for i, host := range h[:4] {
			equal(f, "may download", host.ask("2", false), true)
			if i%2 == 0 {
				equal(f, "may begin", host.ask("2", true), true)
				host.stands(fleet.Status{Version: "2", State: "blocked", OnTrial: true, Feed: closed})
			}
			host.stands(fleet.Status{Version: "1", State: "good", Feed: closed})
		}
		f.begin("2", 1, h[4])[0].passes("2")
		f.bakes(bake, h...)
		f.want("2", "running wave 2: 1 admitted, 1 passed, 0 failed")
		f.begin("2", 4, h[:4]...)
	},

	"a host keeps its place through a long converge, and once the release is on it": func(f *fixture) {
		h := f.hosts("h", 2, nil)
		f.publish("2", "1,100%", "0")
		f.begin("2", 1, h[0])[0].stands(fleet.Status{Version: "2", State: "starting", OnTrial: true})
		f.bakes(2*deadline, h...)
		equal(f, "may commit", h[0].ask("2", true), true)
		h[0].stands(fleet.Status{Version: "2", State: "paused", OnTrial: true, Applied: true})
		f.begin("2", 0, h[1])
		r := f.want("2", "running wave 1: 1 admitted, 0 passed, 0 failed")
		equal(f, "why it is under way", r.Underway[0].Reason, "it is paused")
	},

	"a host that dies during the bake is a failure at the deadline": func(f *fixture) {
		h := f.hosts("h", 3, nil)
		f.publish("2", "2,100%", "0")
		for _, host := range f.begin("2", 2, h...) {
			host.passes("2")
		}
		equal(f, "the next report", h[0].next(), bake+bake/4)
		f.bakes(bake-time.Second, h...)
		f.bakes(time.Second, h[0])
		equal(f, "the next report", h[0].next(), deadline/4)
		f.begin("2", 0, h[2])
		f.after(deadline)
		f.says(f.want("2", "running wave 1: 2 admitted, 2 passed, 0 failed").Reason, "to report after the bake")
		f.after(time.Second)
		r := f.want("2", "halted wave 1: 2 admitted, 1 passed, 1 failed")
		equal(f, "the failed host", r.Failures[0].Names[0], "h1")
		f.begin("2", 0, h[2])
	},

	"a host that is away for part of the bake is no failure": func(f *fixture) {
		h := f.hosts("h", 2, nil)
		f.publish("2", "1,100%", "0")
		f.begin("2", 1, h...)[0].passes("2")
		f.after(bake + deadline)
		f.bakes(0, h...)
		f.begin("2", 1, h[1])[0].passes("2")
		// The last wave bakes too, and a host that is forgotten holds nothing up.
		f.after(bake)
		f.want("2", "running wave 2: 2 admitted, 2 passed, 0 failed")
		f.must(f.Forget(f.Context(), "ann", "h1"))
		f.after(0)
		f.want("2", "complete wave 2: 2 admitted, 2 passed, 0 failed")
		equal(f, "the next report", h[0].next(), 0)
	},

	"a failure counts with no record of admission": func(f *fixture) {
		h := f.hosts("h", 2, nil)
		f.publish("2", "1,100%", "0")
		h[0].fails("2", "its check failed")
		h[0].tell()
		f.want("2", "halted wave 1: 1 admitted, 0 passed, 1 failed")

		f.publish("3", "1,100%", "0")
		h[0].stands(fleet.Status{Version: "3", State: "failed", OnTrial: true, Reason: "no way back"})
		f.want("3", "halted wave 1: 1 admitted, 0 passed, 1 failed")

		// This one is reported before the server has read of the rollout.
		h[0].fails("4", "its check failed")
		f.publish("4", "1,100%", "0")
		h[0].tell()
		f.begin("4", 0, h[1])
	},

	"the last rollout that completed admits a new host, however many have halted since": func(f *fixture) {
		h := f.hosts("h", 1, nil)
		f.publish("2", "100%", "0")
		f.begin("2", 1, h...)[0].passes("2")
		f.bakes(bake, h...)
		for i := range rolloutsKept + 1 {
			f.publish(fmt.Sprint("3.", i), "1,100%", "0")
			f.must(f.Halt(f.Context(), "ann", "", fmt.Sprint("3.", i)))
		}
		f.begin("2", 1, f.hosts("new", 1, nil)...)
	},

	"a canary that will never ask holds no wave up": func(f *fixture) {
		h := f.hosts("h", 3, nil)
		canaries := f.hosts("c", 3, map[string]string{"canary": "true"})
		canaries[0].passes("2")
		f.publish("2", "1,100%", "0")
		canaries[1].stands(fleet.Status{Version: "3", State: "good", Feed: fleet.Feed{Serial: f.index.Serial}})
		// One that is paused will ask.
		canaries[2].stands(fleet.Status{Version: "1", State: "paused", Feed: fleet.Feed{Stuck: true}})
		f.after(0)
		f.begin("2", 0, h...)
		f.label("c2", "canary-")
		f.after(0)
		f.begin("2", 1, h...)[0].passes("2")
		f.bakes(bake, h...)
		f.begin("2", 2, h[1:]...)
	},

	"a release that the canaries have skipped goes to no other host": func(f *fixture) {
		h := f.hosts("h", 3, nil)
		canary := f.hosts("c", 1, map[string]string{"canary": "true"})[0]
		f.publish("2", "1,100%", "0")
		f.publish("3", "1,100%", "0")
		f.after(0)
		f.begin("3", 1, canary)
		canary.stands(fleet.Status{Version: "3", State: "trial", OnTrial: true, Feed: fleet.Feed{Serial: f.index.Serial}})
		f.after(0)
		f.begin("2", 0, h...)
	},

	"a rollout is complete if all its hosts had the version before": func(f *fixture) {
		f.publish("2", "1,100%", "0")
		f.after(0)
		f.want("2", "running wave 1: 0 admitted, 0 passed, 0 failed")
		h := f.hosts("h", 2, nil)
		h[0].passes("2")
		h[1].stands(fleet.Status{Version: "2", State: "trial", OnTrial: true})
		f.after(0)
		f.want("2", "running wave 1: 0 admitted, 0 passed, 0 failed")
		h[1].passes("2")
		f.after(0)
		f.want("2", "complete wave 2: 0 admitted, 0 passed, 0 failed")
	},
}
