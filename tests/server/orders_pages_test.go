package server

import (
	"strings"
	"testing"
	"time"

	"holdfast/internal/base/evidence"
	"holdfast/internal/feed/fleet"
	"holdfast/internal/testkit"
)

// exchange has a simulated host report with more than its status, and returns the order that it is handed.
func (v *server) exchange(h *simulated, r fleet.Report) *fleet.Handover {
	v.t.Helper()
	r.Interval, r.Status, r.Ready = 7200, h.standing, true
	answer, _, err := h.Report(v.t.Context(), r)
	v.check(err)
	return answer.Order
}

func (v *server) carryOut(h *simulated, kind fleet.OrderKind, result fleet.Result) {
	v.t.Helper()
	handed := v.exchange(h, fleet.Report{})
	if handed == nil || handed.Kind != kind {
		v.t.Fatalf("want the order %s, got %+v", kind, handed)
	}
	result.Ticket = handed.Ticket
	v.exchange(h, fleet.Report{Result: &result})
}

func TestAnOperatorReadsTheEvidenceAndOrdersFromThePages(t *testing.T) {
	t.Parallel()
	d := directDesk(t)
	hosts, rollout := d.rolloutIn("shops", 3, "--tolerate", "1")
	h := hosts[0]
	h.standing.TakesOrders, h.standing.Recipient = true, d.must("holdfast", "identity", "--root", "box")
	d.v.try(h, "shops", "till.service is failed")
	d.v.try(hosts[1], "shops", "till.service is failed")
	log := strings.Split(`systemd: Started till.service - The till.
Traceback (most recent call last):
  File "/srv/till/app.py", line 41, in <module>
    printer = escpos.connect("192.168.4.20:9100", timeout=5, profile="a-long-name-that-no-phone-has-room-for")
OSError: [Errno 113] No route to host
systemd: till.service: Main process exited, code=exited, status=1/FAILURE`, "\n")
	d.v.exchange(h, fleet.Report{Evidence: &evidence.Evidence{
		Version: "shops", Time: time.Now(), Reason: "till.service is failed",
		Logs: []evidence.Log{
			{Kind: evidence.Unit, Name: "till.service", Failed: true, Cut: true, Lines: append(log, append(log, log...)...)},
			{Kind: evidence.Container, Name: "db"},
		},
	}})
	d.fleet(signed("set", h.Name, "PRINTER=192.168.4.21")...)
	d.v.carryOut(h, fleet.Set, fleet.Result{State: fleet.Failed, Message: "till.service is failed\n  the change was undone"})

	d.resize(1100, 760)
	d.open("/login")
	d.logIn(d.fleet("token", "create", "--role", "operator", "--name", "on-call"))
	d.open(rollout)
	d.sees("No route to host")
	d.wholeSnapshots("rollout-evidence")
	d.choose("Evidence from " + h.Name)
	d.sees("Earlier lines are left out")
	d.clickThrough(d.middleOf("#hold"))
	d.clickThrough(d.middleOf("#hold"))
	d.clickThrough(d.middleOf("#retry"))
	if list := d.ordersOf(h.Name); len(list) != 3 || list[0].What != "retry" || list[1].What != "hold" {
		t.Fatalf("after three clicks, the orders are %+v", list)
	}
	d.click(d.middleOf("#commands summary"), 1)
	d.sees("holdfast-fleet rollback shops-00 --key release.key --wait --server " + d.url)
	d.wholeSnapshots("host-orders")
	d.choose("Orders")
	d.wholeSnapshots("orders")
	d.choose("Cancel")
	d.sees("cancelled")

	d.open("/hosts/" + h.Name)
	h.standing.Held = true
	d.v.carryOut(h, fleet.Hold, fleet.Result{State: fleet.Done})
	d.until("document.querySelector('#hold').disabled && !document.querySelector('#unhold').disabled")
	d.clickThrough(d.middleOf("#unhold"))
	d.v.carryOut(h, fleet.Unhold, fleet.Result{State: fleet.Done})
	testkit.Eventually(t, "the log", func() bool { return strings.Contains(d.fleet("log"), "retry: cancelled: by on-call") })
}

// wholeSnapshots is snapshots for a page that is longer than the window.
func (d *desk) wholeSnapshots(name string) {
	d.t.Helper()
	d.snapshotsOfHeight(name, 2400)
	d.resize(1100, 760)
}
