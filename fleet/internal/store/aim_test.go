package store

import (
	"fmt"
	"strings"
	"time"

	"holdfast/internal/feed"
	"holdfast/internal/feed/fleet"
)

// aim publishes a version with no bake, or changes its plan.
func (f *fixture) aim(version, sizes, only, apart string) {
	plan := &feed.Waves{Tolerate: "5", DeadlineSeconds: int64(deadline.Seconds()), Only: only, Apart: apart}
	for size := range strings.SplitSeq(sizes, ",") {
		plan.Sizes = append(plan.Sizes, feed.Amount(size))
	}
	if n := len(f.index.Releases); n > 0 && f.index.Releases[n-1].Version == version {
		f.index.Releases = f.index.Releases[:n-1]
	}
	f.index.Releases = append(f.index.Releases, feed.Release{Version: version, Waves: plan})
	f.republish()
}

func (h *host) isRefused(version, words string) {
	h.f.Helper()
	h.Serial++
	r := h.Report
	r.Ask = &fleet.Ask{Version: version, Downloaded: true}
	r.Feed = fleet.Feed{Waiting: version, Why: string(feed.NotAdmitted)}
	answer, err := h.send(r)
	h.f.must(err)
	if answer.Admitted || !strings.Contains(answer.Why, words) {
		h.f.Fatalf("%s: want a refusal that says %q, got %+v", h.Host, words, answer)
	}
}

func (h *host) fallsIll() {
	h.stands(fleet.Status{Version: "1", State: "unhealthy", Unhealthy: "web is down"})
}

func (f *fixture) site(name string) []*host { return f.hosts(name, 2, map[string]string{"site": name}) }

var aimTests = map[string]func(*fixture){
	"only the hosts that match are admitted, counted and waited for": func(f *fixture) {
		acme := f.hosts("a", 4, map[string]string{"customer": "acme"})
		others := f.hosts("o", 6, map[string]string{"canary": "true"})
		f.aim("2", "50%,100%", "customer=acme", "")
		others[0].isRefused("2", "only for hosts with customer=acme")
		others[1].fails("2", "someone delivered it by hand")
		for _, h := range f.begin("2", 2, acme...) {
			h.passes("2")
		}
		f.after(0)
		for _, h := range f.begin("2", 2, acme[2:]...) {
			h.passes("2")
		}
		f.after(0)
		equal(f, "hosts", f.want("2", "complete wave 2: 4 admitted, 4 passed, 0 failed").Hosts, 4)
		others[0].isRefused("2", "only for hosts")
		d, err := f.Host(f.Context(), "o0")
		f.must(err)
		equal(f, "note", d.Note, "2 is only for hosts with customer=acme")

		// A wider aim goes through the waves again.
		f.aim("2", "50%,100%", "", "")
		f.after(0)
		f.begin("2", 1, others[2:]...)
	},

	"hosts that a new aim leaves out fill none of its waves": func(f *fixture) {
		acme := f.hosts("a", 3, map[string]string{"customer": "acme"})
		beta := f.hosts("b", 3, map[string]string{"customer": "beta"})
		f.aim("2", "100%", "customer=acme", "")
		for _, h := range f.begin("2", 3, acme...) {
			h.passes("2")
		}
		f.after(0)
		f.aim("2", "1,100%", "customer=beta", "")
		f.after(0)
		f.after(0)
		f.begin("2", 1, beta...)[0].passes("2")
		f.after(0)
		f.begin("2", 2, beta[1:]...)
	},

	"a host that stops matching loses its place before it changes": func(f *fixture) {
		h := f.hosts("h", 2, map[string]string{"customer": "acme"})
		f.aim("2", "1,100%", "customer=acme", "")
		f.begin("2", 1, h...)
		f.label("h0", "customer=other")
		h[0].isRefused("2", "only for hosts")
		f.begin("2", 1, h...)
	},

	"an aim that fits no host halts the rollout by name": func(f *fixture) {
		h := f.hosts("h", 1, map[string]string{"customer": "acme", "model": "v1"})
		for i, c := range [][3]string{
			{"customer=acne", "", "no host in stable matches --only customer=acne"},
			{"modle!=v1", "", "the label modle, which no host in stable has"},
			{"", "sit", "the label sit, which no host in stable has"},
			{"customer", "", "cannot follow the plan"},
		} {
			version := fmt.Sprint(i + 2)
			f.aim(version, "100%", c[0], c[1])
			r := f.want(version, "halted wave 1: 0 admitted, 0 passed, 0 failed")
			equal(f, r.Reason, strings.Contains(r.Reason, c[2]), true)
			f.begin(version, 0, h...)
		}
	},

	"the hosts of a site take turns, also across rollouts": func(f *fixture) {
		a, b, loose := f.site("a"), f.site("b"), f.hosts("loose", 2, nil)
		f.aim("2", "100%", "", "site")
		equal(f, "downloads", a[0].ask("2", false), true)
		a[1].isRefused("2", "a0, which also has site=a, has its turn")
		f.begin("2", 4, a[0], b[0], b[1], loose[0], loose[1])
		f.aim("3", "100%", "", "site")
		a[1].isRefused("3", "has its turn")
		a[0].passes("2")
		f.begin("3", 1, a[1], a[0])
		// A trial that no rollout knows of counts too.
		b[0].passes("2")
		b[0].stands(fleet.Status{Version: "by-hand", State: "trial", OnTrial: true})
		b[1].isRefused("3", "has its turn")
	},

	"one batch of reports admits one host of a site": func(f *fixture) {
		hosts := f.site("a")
		f.aim("2", "100%", "", "site")
		var batch []*Incoming
		for _, h := range hosts {
			h.Serial++
			in := &Incoming{HostID: h.id, Report: h.Report}
			in.Report.Ask = &fleet.Ask{Version: "2", Downloaded: true}
			f.must(in.Prepare())
			batch = append(batch, in)
		}
		f.must(f.Record(f.Context(), batch))
		equal(f, "admitted", fmt.Sprint(batch[0].Answer.Admitted, batch[1].Answer.Admitted), "true false")
	},

	"a host in trouble keeps its site back, and the rollout completes without it": func(f *fixture) {
		failed, sick, silent, well := f.site("f"), f.site("s"), f.site("x"), f.site("w")
		f.label("s0", "model=v1")
		f.aim("2", "100%", "model!=v1", "site")
		f.begin("2", 1, failed...)[0].fails("2", "its check failed")
		equal(f, "downloads", sick[1].ask("2", false), true)
		sick[0].fallsIll()
		sick[1].isRefused("2", "s0, which also has site=s, is unhealthy")
		f.bakes(5*time.Minute, failed[0], failed[1], sick[0], sick[1], silent[1], well[0], well[1])
		failed[1].isRefused("2", "has failed the release")
		silent[1].isRefused("2", "is silent")
		f.begin("2", 1, well...)[0].passes("2")
		f.after(0)
		r := f.want("2", "running wave 1: 2 admitted, 1 passed, 1 failed")
		equal(f, r.Reason, strings.Contains(r.Reason, "keeping back 3 hosts"), true)
		f.begin("2", 1, well[1])[0].passes("2")
		f.after(0)
		r = f.want("2", "complete wave 1: 3 admitted, 2 passed, 1 failed")
		equal(f, "kept back", fmt.Sprint(r.KeptBack[0].Names, r.KeptBack[1].Names, r.KeptBack[2].Names), "[f1] [s1] [x1]")
		sick[0].passes("1")
		f.must(f.Forget(f.Context(), "ann", "x0"))
		f.begin("2", 2, failed[1], sick[1], silent[1])
	},

	"a fix reaches a site that is all unhealthy, one host at a time": func(f *fixture) {
		h := f.site("a")
		h[0].fallsIll()
		h[1].fallsIll()
		f.aim("2", "100%", "", "site")
		f.begin("2", 1, h...)[0].passes("2")
		f.begin("2", 1, h[1])
	},

	"many rollouts for one customer leave the others their last release": func(f *fixture) {
		acme := f.hosts("a", 1, map[string]string{"customer": "acme"})[0]
		for i := range rolloutsKept + 2 {
			version, only := fmt.Sprint("2.", i), "customer=acme"
			if i == 0 {
				only = ""
			}
			f.aim(version, "100%", only, "")
			f.begin(version, 1, acme)[0].passes(version)
			f.after(0)
		}
		f.begin("2.0", 1, f.hosts("new", 1, nil)...)
	},

	"a release that has halted in one channel starts halted in another": func(f *fixture) {
		h := f.hosts("h", 1, nil)
		beta := feed.Index{Channel: "beta", Serial: 1}
		for _, version := range []string{"2", "3"} {
			plan := &feed.Waves{Sizes: []feed.Amount{"100%"}, Tolerate: "0", DeadlineSeconds: 60}
			beta.Releases = append(beta.Releases, feed.Release{Version: version, Waves: plan})
		}
		f.must(f.Follow(f.Context(), beta, 0))
		f.must(f.Halt(f.Context(), "ann", "beta", "2"))
		f.publish("2", "100%", "0")
		r := f.want("2", "halted wave 1: 0 admitted, 0 passed, 0 failed")
		equal(f, "reason", r.Reason, "the release has halted in beta: halted by ann")
		f.begin("2", 0, h...)
		f.must(f.Resume(f.Context(), "ann", "stable", "2"))
		f.publish("3", "100%", "0")
		f.begin("2", 1, h...)
		f.want("3", "running wave 1: 0 admitted, 0 passed, 0 failed")
	},
}
