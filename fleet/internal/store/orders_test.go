package store

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"holdfast/internal/base/evidence"
	"holdfast/internal/feed"
	"holdfast/internal/feed/bundle"
	"holdfast/internal/feed/fleet"
)

// takers are hosts whose program knows orders.
func (f *fixture) takers(n int) []*host {
	hosts := f.hosts("h", n, nil)
	for _, h := range hosts {
		h.stands(fleet.Status{Version: "1", State: "good", TakesOrders: true, Recipient: "age1" + h.Host})
	}
	return hosts
}

// releaseKey makes a key whose orders the server accepts.
func (f *fixture) releaseKey() bundle.SecretKey {
	dir := f.TempDir()
	noPassword := func() (string, error) { return "", nil }
	key, err := bundle.GenerateKey(filepath.Join(dir, "k"), filepath.Join(dir, "p"), noPassword)
	f.must(err)
	f.must(f.SetSetup(f.Context(), Setup{ServesFeed: true, Keys: key.Public().Current()}))
	return key
}

func (h *host) order(kind fleet.OrderKind) Order {
	h.f.Helper()
	given, err := h.store.Give(h.f.Context(), "ann", []NewOrder{{Host: h.Host, Kind: kind, Seconds: 3600}})
	h.f.must(err)
	return given[0]
}

// fetch reports a result, which may be nil, and returns the next order.
func (h *host) fetch(result *fleet.Result) *fleet.Handover {
	h.Serial++
	r := h.Report
	r.Ready, r.Result = true, result
	answer, err := h.send(r)
	if err != nil {
		h.f.Error(err)
	}
	return answer.Order
}

func done(h *fleet.Handover, version string) *fleet.Result {
	return &fleet.Result{Ticket: h.Ticket, State: fleet.Done, Version: version}
}

func (f *fixture) stateOf(o Order) fleet.OrderState {
	f.Helper()
	list, err := f.Orders(f.Context(), OrderFilter{IDs: []int64{o.ID}})
	f.must(err)
	return list[0].State
}

func (h *host) isRetried(version string) {
	h.order(fleet.Retry)
	handed := h.fetch(nil)
	h.Failed = nil
	h.fetch(done(handed, version))
}

func (h *host) failsAsTaker(version string) {
	h.Failed = []fleet.Failure{{Version: version, Reason: "no printer"}}
	h.tell()
}

// carriesOut gives the host a signed order, and has it report that as done.
func (h *host) carriesOut(o fleet.Order) {
	h.f.Helper()
	o.Recipient = h.Recipient
	o.Machine = h.Machine
	o.Serial = h.f.now().UnixMicro()
	o.Expires = h.f.now().Add(time.Hour)
	file, err := o.Sign(h.f.releaseKey())
	h.f.must(err)
	_, err = h.f.Give(h.f.Context(), "ann", []NewOrder{{Host: h.Host, Signed: file}})
	h.f.must(err)
	h.fetch(done(h.fetch(nil), ""))
}

// siteKeptBackByAMovedHost returns a host that has failed version 2 and left the channel, and its neighbour.
func (f *fixture) siteKeptBackByAMovedHost(sick bool) (moved, neighbour *host) {
	h := f.takers(3)
	f.label("h0", "site=a")
	f.label("h1", "site=a")
	f.aim("2", "100%", "", "site")
	if sick {
		h[0].Unhealthy = "web is down"
	}
	f.begin("2", 1, h[0])
	h[0].Unhealthy = ""
	h[0].failsAsTaker("2")
	h[0].carriesOut(fleet.Order{Kind: fleet.Move, Channel: "beta"})
	h[1].isRefused("2", "h0, which also has site=a")
	return h[0], h[1]
}

var orderTests = map[string]func(*fixture){
	"an order is either cancelled or handed over, whichever server is first": func(f *fixture) {
		hosts, second := f.takers(20), f.another()
		var racing sync.WaitGroup
		for _, h := range hosts {
			o := h.order(fleet.Retry)
			racing.Go(func() {
				handed := make(chan bool)
				go func() { handed <- h.fetch(nil) != nil }()
				_, err := second.CancelOrder(f.Context(), "ann", o.ID)
				if wasHanded := <-handed; wasHanded == (err == nil) {
					f.Errorf("handed over is %v, and cancelling gave: %v", wasHanded, err)
				}
			})
		}
		racing.Wait()
	},
	"a result counts only for the host's own order, once that is sent": func(f *fixture) {
		hosts := f.takers(2)
		first, second := hosts[0].order(fleet.Hold), hosts[0].order(fleet.Unhold)
		hosts[1].order(fleet.Hold)
		handed := hosts[0].fetch(nil)
		hosts[1].fetch(done(handed, ""))
		equal(f, "the first", f.stateOf(first), fleet.Sent)
		equal(f, "the repeat", *hosts[0].fetch(nil), *handed)
		next := hosts[0].fetch(done(handed, ""))
		equal(f, "the next after a lost reply", *hosts[0].fetch(done(handed, "")), *next)
		equal(f, "the second", f.stateOf(second), fleet.Sent)
		// A sent order expires only when its host says that it does not have it.
		f.clock.Add(2 * time.Hour.Milliseconds())
		f.must(f.ExpireOrders(f.Context()))
		equal(f, "the second, late", f.stateOf(second), fleet.Sent)
		equal(f, "what is handed over", hosts[0].fetch(nil), nil)
		equal(f, "the second, lost", f.stateOf(second), fleet.Expired)
	},
	"a retried host is admitted anew, and uses up no forgiveness": func(f *fixture) {
		hosts := f.takers(3)
		f.publish("2", "1,100%", "0")
		f.after(0)
		f.begin("2", 1, hosts[0])
		hosts[0].failsAsTaker("2")
		f.clock.Add(1000)
		f.must(f.Resume(f.Context(), "ann", "", "2"))
		f.begin("2", 1, hosts[1])
		hosts[0].isRetried("2")
		f.want("2", "running wave 1: 1 admitted, 0 passed, 0 failed")
		f.begin("2", 0, hosts[0])
		f.clock.Add(1000)
		hosts[1].failsAsTaker("2")
		f.want("2", "halted wave 1: 1 admitted, 0 passed, 1 failed")
	},
	"a retried host that was excused need not wait": func(f *fixture) {
		h := f.takers(2)[0]
		f.publish("2", "1,100%", "0")
		f.after(0)
		f.begin("2", 1, h)
		running := h.Status
		h.stands(fleet.Status{Version: "2", State: "blocked", Reason: "no value for LANE", OnTrial: true, TakesOrders: true})
		h.stands(running)
		f.begin("2", 0, h)
		h.isRetried("")
		f.begin("2", 1, h)
	},
	"a host is admitted to nothing once it is to be held, and gives up its place": func(f *fixture) {
		hosts := f.takers(3)
		f.publish("2", "1,100%", "0")
		f.after(0)
		f.begin("2", 1, hosts[0])
		hosts[0].order(fleet.Hold)
		f.begin("2", 0, hosts...)
		handed := hosts[0].fetch(nil)
		hosts[0].Held = true
		hosts[0].fetch(done(handed, ""))
		f.begin("2", 1, hosts[1:]...)
	},
	"the server refuses what the host would": func(f *fixture) {
		hosts, key := f.takers(2), f.releaseKey()
		give := func(change func(*fleet.Order)) error {
			o := fleet.Order{Kind: fleet.Why, Recipient: "age1h0", Machine: "m", Serial: f.now().UnixMicro(), Expires: f.now().Add(time.Hour)}
			change(&o)
			file, err := o.Sign(key)
			f.must(err)
			_, err = f.Give(f.Context(), "ann", []NewOrder{{Host: "h1", Kind: fleet.Hold, Seconds: 60}, {Host: "h0", Signed: file}})
			return err
		}
		f.refused(give(func(o *fleet.Order) { o.Recipient = "age1h1" }), http.StatusBadRequest, "for another host")
		f.refused(give(func(o *fleet.Order) { o.Expires = f.now() }), http.StatusBadRequest, "it expired")
		f.refused(give(func(o *fleet.Order) { o.Serial += time.Hour.Microseconds() }), http.StatusBadRequest, "ahead of the server's")
		equal(f, "what a refused request has left", hosts[1].fetch(nil), nil)
		f.must(give(func(*fleet.Order) {}))
		f.refused(give(func(*fleet.Order) {}), http.StatusConflict, "replayed")
		f.refused(give(func(o *fleet.Order) { o.Serial-- }), http.StatusConflict, "out of order")
	},
	"a host's orders and evidence are bounded": func(f *fixture) {
		h := f.takers(1)[0]
		var last Order
		for i := range ordersKept + 30 {
			last = h.order([]fleet.OrderKind{fleet.Hold, fleet.Unhold, fleet.Retry}[min(i, openOrdersLimit)%3])
		}
		equal(f, "the limit is named", strings.Contains(last.Message, "20 open orders"), true)
		all, err := f.Orders(f.Context(), OrderFilter{Host: h.Host})
		f.must(err)
		equal(f, "the orders", len(all), ordersKept+openOrdersLimit)
		for i := range evidenceKept + 3 {
			h.Evidence = &evidence.Evidence{Version: fmt.Sprint(i / 2 * 2), Reason: fmt.Sprint(i)}
			h.tell()
			h.Evidence = &evidence.Evidence{Version: fmt.Sprint("other", i)}
			h.tell()
		}
		detail, err := f.Host(f.Context(), h.Host)
		f.must(err)
		equal(f, "the evidence", len(detail.Evidence), evidenceKept)
		equal(f, "the last but one", detail.Evidence[1].Reason, "7")
	},
	"a retry frees the site of a host that was counted as failed, and is well on the release": func(f *fixture) {
		h := f.takers(2)
		f.label("h0", "site=a")
		f.label("h1", "site=a")
		f.aim("2", "100%", "", "site")
		f.begin("2", 1, h...)
		f.bakes(deadline+time.Minute, h[1])
		f.want("2", "running wave 1: 1 admitted, 0 passed, 1 failed")
		h[0].stands(fleet.Status{Version: "2", State: "unhealthy", Unhealthy: "web is down", TakesOrders: true})
		h[0].isRetried("")
		h[0].stands(fleet.Status{Version: "2", State: "good", TakesOrders: true})
		h[1].isRefused("2", "has failed the release")
		h[0].isRetried("")
		f.want("2", "running wave 1: 1 admitted, 1 passed, 0 failed")
		f.begin("2", 1, h[1])
	},
	"a host that turns out to be cloned is handed none of its open orders": func(f *fixture) {
		h := f.takers(1)[0]
		sent := h.order(fleet.Retry)
		waiting := h.order(fleet.Hold)
		h.fetch(nil)
		h.Machine = "a copy"
		equal(f, "what is handed over", h.fetch(nil), nil)
		equal(f, "the one that was sent", f.stateOf(sent), fleet.Cancelled)
		equal(f, "the one that waited", f.stateOf(waiting), fleet.Refused)
	},
	"the late result of a move does not overrule a new enrolment": func(f *fixture) {
		h := f.takers(1)[0]
		key := f.releaseKey()
		move := fleet.Order{Kind: fleet.Move, Channel: "beta", Recipient: "age1h0", Machine: "m"}
		move.Serial = f.now().UnixMicro()
		move.Expires = f.now().Add(time.Hour)
		file, err := move.Sign(key)
		f.must(err)
		_, err = f.Give(f.Context(), "ann", []NewOrder{{Host: h.Host, Signed: file}})
		f.must(err)
		h.order(fleet.Hold)
		handed := h.fetch(nil)
		again := enrolment(f.invite(1, nil), "ignored")
		again.Previous = h.credential
		again.Machine = h.Machine
		_, err = f.Enrol(f.Context(), again)
		f.must(err)
		equal(f, "the next order", h.fetch(done(handed, "")).Kind, fleet.Hold)
		equal(f, "the hosts of stable", f.names(Filter{Channel: "stable"}), "h0")
	},
	"an order that is given again waits for as long as it was last asked to": func(f *fixture) {
		h := f.takers(1)[0]
		first := h.order(fleet.Hold)
		again, err := f.Give(f.Context(), "ann", []NewOrder{{Host: h.Host, Kind: fleet.Hold, Seconds: 3 * 3600}})
		f.must(err)
		equal(f, "the order", again[0].ID, first.ID)
		equal(f, "its lifetime", again[0].Expires.Sub(first.Created), 3*time.Hour)
		f.clock.Add(2 * time.Hour.Milliseconds())
		equal(f, "its state", f.stateOf(first), fleet.Waiting)
	},
	"a restore cancels the open orders": func(f *fixture) {
		h := f.takers(1)[0]
		o := h.order(fleet.Retry)
		h.fetch(nil)
		f.must(f.Restored(f.Context(), "ann"))
		equal(f, "what is handed over", h.fetch(nil), nil)
		equal(f, "the order", f.stateOf(o), fleet.Cancelled)
	},
	"a retry frees the site of a failed host that has left the channel": func(f *fixture) {
		moved, neighbour := f.siteKeptBackByAMovedHost(false)
		moved.isRetried("2")
		f.begin("2", 1, neighbour)
	},
	"a retry frees the site of an unproven host that has left the channel": func(f *fixture) {
		moved, neighbour := f.siteKeptBackByAMovedHost(true)
		moved.isRetried("2")
		f.begin("2", 1, neighbour)
	},
	"a retry frees the site of a host that has left the channel, and still tells of its failure": func(f *fixture) {
		moved, neighbour := f.siteKeptBackByAMovedHost(false)
		moved.Version = "3"
		moved.order(fleet.Retry)
		moved.fetch(done(moved.fetch(nil), ""))
		moved.tell()
		f.begin("2", 1, neighbour)
	},
	"a host that was retried by a command of its own is admitted anew": func(f *fixture) {
		h := f.takers(3)
		f.publish("2", "1,100%", "1")
		f.begin("2", 1, h[0])[0].failsAsTaker("2")
		h[0].isRefused("2", "has failed the release")
		f.begin("2", 1, h[1])
		h[0].Failed = nil
		h[0].isRefused("2", "wave 1 of 2 is full")
		h[1].passes("2")
		f.bakes(bake, h...)
		f.begin("2", 1, h[0])[0].passes("2")
		f.want("2", "running wave 2: 2 admitted, 2 passed, 0 failed")
	},
	"an excused host need not wait once an order has given it what it may have lacked": func(f *fixture) {
		h := f.takers(2)[0]
		f.publish("2", "1,100%", "0")
		running := h.Status
		for _, o := range []fleet.Order{
			{Kind: fleet.Set, Values: []string{"LANE"}, Payload: []byte("encrypted")},
			{Kind: fleet.Grant, Identities: []string{"age1shop"}, Payload: []byte("encrypted")},
		} {
			f.after(time.Second)
			f.begin("2", 1, h)
			h.stands(fleet.Status{Version: "2", State: "blocked", OnTrial: true, TakesOrders: true})
			h.stands(running)
			f.begin("2", 0, h)
			h.carriesOut(o)
			f.begin("2", 1, h)
		}
	},
	"a halt says that its host was retried, and that a later release has superseded it": func(f *fixture) {
		h := f.takers(1)[0]
		status := func(version string) string {
			r, err := f.Rollout(f.Context(), "stable", version)
			f.must(err)
			return r.Status()
		}
		f.publish("2", "100%", "0")
		f.begin("2", 1, h)[0].failsAsTaker("2")
		h.isRetried("2")
		f.says(f.want("2", "halted wave 1: 0 admitted, 0 passed, 0 failed").Reason, "1 host had a retry since")
		f.must(f.Resume(f.Context(), "ann", "", "2"))
		f.must(f.Halt(f.Context(), "ann", "", "2"))
		f.publish("3", "100%", "0")
		f.begin("3", 1, h)[0].passes("3")
		equal(f, "while the fix goes out", status("2"), "halted")
		f.bakes(bake, h)
		equal(f, "once it is out", status("2"), "superseded")
		r := f.want("2", "halted wave 1: 0 admitted, 0 passed, 0 failed")
		equal(f, "the reason", r.Reason, "halted by ann")
		equal(f, "the fix", r.SupersededBy, "3")

		f.publish("4", "100%", "0")
		f.begin("4", 1, h)[0].failsAsTaker("4")
		f.index.Releases = append(f.index.Releases, feed.Release{Version: "5", Rollout: 100})
		f.republish()
		equal(f, "after a fix without waves", status("4"), "superseded")
		f.index.Revoked = []string{"5"}
		f.republish()
		equal(f, "once that is revoked", status("4"), "halted")
	},
}
