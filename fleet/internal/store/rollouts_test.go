package store

import (
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"holdfast/internal/feed"
	"holdfast/internal/feed/fleet"
)

var rolloutTests = map[string]func(*fixture){
	"waves are running totals, and each bakes": func(f *fixture) {
		hosts := f.hosts("h", 10, nil)
		f.publish("2", "1,25%,100%", "0")
		f.begin("2", 1, hosts...)
		f.after(2 * bake)
		f.begin("2", 0, hosts[1:]...) // its trial is not over
		hosts[0].passes("2")
		f.after(bake - time.Second)
		f.begin("2", 0, hosts[1:]...)
		f.bakes(time.Second, hosts[0])
		for _, h := range f.begin("2", 2, hosts[1:]...) {
			h.passes("2")
		}
		f.bakes(bake, hosts[1:3]...)
		for _, h := range f.begin("2", 6, hosts[3:9]...) {
			h.passes("2")
		}
		f.bakes(bake, hosts[3:9]...)
		f.want("2", "running wave 3: 9 admitted, 9 passed, 0 failed")
		// The last host is switched off, and holds nothing up once it is silent.
		f.after(2 * time.Minute)
		f.want("2", "complete wave 3: 9 admitted, 9 passed, 0 failed")
		f.begin("2", 2, hosts[9], f.hosts("new", 1, nil)[0])
	},

	"each kind of failure halts": func(f *fixture) {
		hosts := f.hosts("h", 2, nil)
		first := hosts[0]
		for i, fail := range []func(v string){
			func(v string) { first.fails(v, "its check failed") },
			func(v string) {
				first.stands(fleet.Status{Version: v, State: "failed", OnTrial: true, Reason: "no way back"})
			},
			func(string) { f.after(deadline + time.Second) },
			func(v string) {
				first.stands(fleet.Status{Version: v, State: "rebooting", OnTrial: true})
				f.after(deadline + time.Second)
			},
			func(v string) {
				first.stands(fleet.Status{Version: v, State: "of-a-later-program", OnTrial: true})
				f.after(deadline + time.Second)
			},
			func(v string) { first.passes(v); first.fails(v, "rolled back by hand") },
			func(v string) {
				first.passes(v)
				first.stands(fleet.Status{Version: v, State: "unhealthy", Unhealthy: "web is down"})
			},
			func(v string) {
				first.passes(v)
				first.Events = []fleet.Event{{ID: 1, Kind: "rollback", Version: v, Message: "an operator pinned 1"}}
				first.passes("1")
			},
		} {
			v := fmt.Sprint("2.", i)
			first.passes("1")
			f.publish(v, "1,100%", "0")
			f.begin(v, 1, hosts...)
			fail(v)
			f.after(bake)
			r := f.want(v, "halted wave 1: 1 admitted, 0 passed, 1 failed")
			equal(f, "the failed host", r.Failures[0].Names[0], "h0")
			f.begin(v, 0, hosts[1])
		}
	},

	"a blocked or slow host gives its place to another": func(f *fixture) {
		h := f.hosts("h", 6, nil)
		f.publish("2", "1,100%", "0")
		f.begin("2", 1, h...)
		h[0].stands(fleet.Status{Version: "2", State: "blocked", OnTrial: true, Reason: "no value for DOMAIN"})

		f.begin("2", 1, h[1:]...)
		h[1].stands(fleet.Status{Version: "2", State: "paused", OnTrial: true})

		equal(f, "may download", h[2].ask("2", false), true)
		f.begin("2", 0, h[3:]...)
		f.after(deadline + time.Second)
		f.want("2", "halted wave 1: 0 admitted, 0 passed, 0 failed") // that was the third in a row
		f.must(f.Resume(f.Context(), "ann", "", "2"))
		f.begin("2", 1, h[3:]...)
		equal(f, "the slow host may begin too", h[2].ask("2", true), false)

		// This one is told to begin, and its disk is too full to.
		for range 31 {
			h[3].tell()
			f.after(time.Minute)
		}
		h[3].tell()
		f.begin("2", 1, h[3:]...)
		r := f.want("2", "running wave 1: 1 admitted, 0 passed, 0 failed")
		equal(f, "excused", r.Excused, 4)
		equal(f, "on trial", r.Underway[0].Names[0], "h4")
	},

	"a sick host that the release has changed keeps its place": func(f *fixture) {
		h := f.hosts("h", 5, nil)
		f.publish("2", "1,100%", "0")
		for _, sick := range h[:2] {
			sick.stands(fleet.Status{Version: "1", State: "unhealthy", Unhealthy: "web is down"})
		}
		f.begin("2", 1, h...)
		h[0].stands(fleet.Status{Version: "2", State: "unproven", Unhealthy: "web is down"})
		f.begin("2", 0, h[1:]...)
		f.after(time.Second)
		r := f.want("2", "halted wave 1: 1 admitted, 0 passed, 0 failed")
		f.says(r.Reason, "has changed 1 host whose checks were failing already")
		equal(f, "the unproven host", r.UnprovenHosts[0].Names[0], "h0")

		// Neither a restart nor a pause frees its place.
		h[0].stands(fleet.Status{Version: "2", State: "paused", OnTrial: true})
		f.must(f.Resume(f.Context(), "ann", "", "2"))
		f.after(time.Second)
		f.begin("2", 1, h[1:]...)
		h[1].fails("2", "its check failed")
		f.begin("2", 0, h[2:]...)
		f.after(time.Second)
		f.want("2", "halted wave 1: 2 admitted, 0 passed, 0 failed")

		h[0].passes("2")
		f.must(f.Resume(f.Context(), "ann", "", "2"))
		f.begin("2", 0, h[2:]...)
		f.bakes(bake, h[0])
		f.begin("2", 3, h[2:]...)
	},

	"a wave does not wait for a sick host once another has passed": func(f *fixture) {
		h := f.hosts("h", 4, nil)
		f.publish("2", "2,100%", "0")
		f.begin("2", 2, h...)
		h[0].stands(fleet.Status{Version: "2", State: "unproven", Unhealthy: "web is down"})
		h[1].passes("2")
		f.begin("2", 0, h[2:]...)
		f.bakes(bake, h[1])
		f.begin("2", 2, h[2:]...)
	},

	"a rollout whose only host is sick halts, and says why": func(f *fixture) {
		h := f.hosts("h", 1, nil)
		f.publish("2", "3,100%", "0")
		f.begin("2", 1, h...)
		h[0].stands(fleet.Status{Version: "2", State: "unproven", Unhealthy: "web is down"})
		f.after(time.Second)
		f.says(f.want("2", "halted wave 1: 1 admitted, 0 passed, 0 failed").Reason, "failing already")
	},

	"canaries go first, if one was heard in the last hour": func(f *fixture) {
		others, canary := f.hosts("h", 3, nil), f.hosts("c", 1, map[string]string{"Canary": "True"})[0]
		f.publish("2", "2,100%", "0")
		f.begin("2", 0, others...)
		f.begin("2", 1, canary)
		canary.passes("2")
		f.bakes(bake, canary)
		f.begin("2", 3, others...)

		f.after(time.Hour)
		f.publish("3", "2,100%", "0")
		f.begin("3", 2, others...)
	},

	"tolerance is a count or a share": func(f *fixture) {
		h := f.hosts("h", 8, nil)
		f.publish("2", "1,100%", "1")
		f.begin("2", 1, h...)[0].fails("2", "no")
		f.begin("2", 1, h[1:]...)[0].fails("2", "no")
		f.want("2", "halted wave 1: 2 admitted, 0 passed, 2 failed")

		f.publish("3", "4,100%", "25%")
		f.begin("3", 4, h...)
		h[0].fails("3", "check web: 10.0.0.1:4001 answered 500")
		f.want("3", "running wave 1: 4 admitted, 0 passed, 1 failed")
		h[1].fails("3", "check web: 10.0.0.2:5002 answered 500")
		h[2].fails("3", "check web: 10.0.0.3:5002 answered 404")
		r := f.want("3", "halted wave 1: 4 admitted, 0 passed, 3 failed")
		equal(f, "groups", fmt.Sprint(len(r.Failures), r.Failures[0].Hosts), "2 2")
	},

	"a halt stops a host that is downloading, and resume forgives": func(f *fixture) {
		h := f.hosts("h", 4, nil)
		f.publish("2", "2,100%", "0")
		equal(f, "may download", h[1].ask("2", false), true)
		f.begin("2", 1, h[0])[0].fails("2", "no")
		equal(f, "may begin", h[1].ask("2", true), false)
		f.republish()
		f.want("2", "halted wave 1: 1 admitted, 0 passed, 1 failed")
		f.must(f.Resume(f.Context(), "ann", "", "2"))
		f.begin("2", 1, h[1:]...)[0].passes("2")
		f.must(f.Halt(f.Context(), "ann", "", "2"))
		f.bakes(bake, h[1])
		equal(f, "reason", f.want("2", "halted wave 1: 2 admitted, 1 passed, 1 failed").Reason, "halted by ann")
		f.must(f.Resume(f.Context(), "ann", "stable", "2"))
		f.after(0)
		f.begin("2", 2, h[2:]...)[0].fails("2", "no")
		f.want("2", "halted wave 2: 4 admitted, 1 passed, 2 failed")
		f.refused(f.Halt(f.Context(), "ann", "beta", "2"), http.StatusNotFound, "no rollout")

		// Each of the three halts is told once, and one that is not taken is told again.
		var told []int64
		send := func(n Notice) error { told = append(told, n.ID); return nil }
		f.must(f.Notify(f.Context(), time.Second, func(Notice) error { return errors.New("down") }))
		for range 5 {
			f.must(f.Notify(f.Context(), time.Second, send))
		}
		f.after(time.Second)
		f.must(f.Notify(f.Context(), time.Second, send))
		equal(f, "notices", fmt.Sprint(told), "[2 3 1]")
		log, err := f.Log(f.Context(), 0, 0)
		f.must(err)
		var steps []string
		for _, e := range log {
			if e.Action == "halt" || e.Action == "resume" {
				steps = append(steps, e.Who+" "+e.Action)
			}
		}
		equal(f, "log", fmt.Sprint(steps), "[server halt ann resume ann halt ann resume server halt]")
	},

	"the server's own outage is no host's silence": func(f *fixture) {
		h := f.hosts("h", 4, nil)
		f.publish("2", "1,2,100%", "0")
		f.publish("3", "1,2,100%", "0")
		f.begin("2", 1, h[0])
		f.begin("3", 1, h[1])[0].passes("3")
		f.listening = f.now().Add(5 * time.Hour)
		f.after(5*time.Hour + time.Minute)
		f.want("2", "running wave 1: 1 admitted, 0 passed, 0 failed")
		f.want("3", "running wave 1: 1 admitted, 1 passed, 0 failed")
		f.bakes(0, h[1])
		f.want("3", "running wave 2: 1 admitted, 1 passed, 0 failed")
		f.after(deadline)
		f.want("2", "halted wave 1: 1 admitted, 0 passed, 1 failed")
	},

	"hosts that will not ask hold nothing up": func(f *fixture) {
		h := f.hosts("h", 5, nil)
		f.publish("2", "100%", "0")
		f.begin("2", 1, h[0])[0].passes("2")
		h[1].stands(fleet.Status{Version: "1", State: "paused", Feed: fleet.Feed{Stuck: true}})
		h[2].stands(fleet.Status{Version: "1", State: "good", Feed: fleet.Feed{Serial: f.index.Serial}})
		h[3].passes("2")
		h[4].stands(fleet.Status{Version: "1", State: "good", Feed: fleet.Feed{Serial: f.index.Serial, Waiting: "2", Why: "window"}})
		f.bakes(bake, h[0])
		f.want("2", "running wave 1: 1 admitted, 1 passed, 0 failed")
		f.begin("2", 1, h[4])
		f.must(f.Forget(f.Context(), "ann", "h4"))
		f.after(0)
		f.want("2", "complete wave 1: 1 admitted, 1 passed, 0 failed")
	},

	"the feed has the last word": func(f *fixture) {
		h := f.hosts("h", 2, nil)
		f.publish("2", "1,100%", "0")
		f.publish("3", "1,100%", "0")
		older := f.index
		f.index.Revoked = []string{"2"}
		f.republish()
		f.must(f.Follow(f.Context(), older, 0))
		f.want("2", "halted wave 1: 0 admitted, 0 passed, 0 failed")
		f.begin("2", 0, h...)
		f.index.Revoked = nil // an older copy of the feed was uploaded, and then refreshed
		f.republish()
		f.begin("2", 0, h...)
		f.refused(f.Resume(f.Context(), "ann", "", "2"), http.StatusConflict, "revoked")
		f.index.Releases[1].Waves, f.index.Releases[1].Rollout = nil, 100
		f.republish()
		f.want("3", "complete wave 1: 0 admitted, 0 passed, 0 failed")

		f.publish("4", "1,100%", "0")
		f.begin("4", 1, h...)[0].fails("4", "no")
		for i := range rolloutsKept {
			f.publish(fmt.Sprint("5.", i), "1", "0")
		}
		f.republish()
		equal(f, "failures kept", len(f.want("4", "halted wave 1: 1 admitted, 0 passed, 1 failed").Failures), 0)
		f.index.Releases = nil
		f.republish()
		list, err := f.Rollouts(f.Context())
		f.must(err)
		equal(f, "rollouts kept", len(list), rolloutsKept)
	},

	"a plan that the server cannot read admits nobody": func(f *fixture) {
		h := f.hosts("h", 1, nil)
		f.publish("2", "site=north,100%", "0")
		f.publish("3", "1", "0")
		f.index.Releases[1].Waves.Sizes = nil
		f.publish("4", "1", "0")
		f.after(bake)
		for _, v := range []string{"2", "3"} {
			f.begin(v, 0, h...)
			f.refused(f.Resume(f.Context(), "ann", "", v), http.StatusConflict, "cannot follow the plan")
		}
		f.begin("4", 1, h...)
	},

	"100% admits latecomers however it is spelt": func(f *fixture) {
		h := f.hosts("h", 1, nil)
		f.publish("2", "100.0%", "0")
		f.begin("2", 1, h...)[0].passes("2")
		f.bakes(time.Hour, h...)
		f.begin("2", 1, f.hosts("late", 1, nil)...)
	},

	"a rotation outdoes any serial that the old key signed": func(f *fixture) {
		h := f.hosts("h", 1, nil)
		f.must(f.Follow(f.Context(), feed.Index{Channel: "stable", Serial: 1 << 62}, 0))
		f.rotations++
		f.publish("2", "1,100%", "0")
		f.begin("2", 1, h...)
		// A feed that is made anew, with another key and no chain, is followed too.
		f.rotations = 0
		f.publish("3", "1,100%", "0")
		f.begin("3", 1, h...)
	},

	"two servers never give away one place twice": func(f *fixture) {
		hosts, second := f.hosts("h", 24, nil), f.another()
		for round := range 4 {
			v := fmt.Sprint("2.", round)
			f.publish(v, "3,100%", "0")
			var admitted atomic.Int64
			var asking sync.WaitGroup
			for i, h := range hosts {
				if i%2 == 0 {
					h.store = second
				}
				asking.Go(func() {
					if h.ask(v, true) {
						admitted.Add(1)
					}
				})
			}
			asking.Wait()
			equal(f, "admitted", admitted.Load(), 3)
		}
	},
}
