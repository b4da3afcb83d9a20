package store

import (
	"fmt"
	"io/fs"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing/fstest"
	"time"

	"holdfast/internal/base/report"
	"holdfast/internal/feed/fleet"
)

func enrolment(secret, name string) fleet.Enrolment {
	return fleet.Enrolment{Secret: secret, Credential: fleet.NewSecret("hfh"), Name: name}
}

var hostTests = map[string]func(*fixture){
	"an invitation is used up, expires, and survives a lost reply": func(f *fixture) {
		secret := f.invite(3, nil)
		first := enrolment(secret, "box")
		for range 3 {
			name, err := f.Enrol(f.Context(), first)
			f.must(err)
			equal(f, "name", name, "box")
		}
		var enrolled atomic.Int64
		var racing sync.WaitGroup
		for range 8 {
			racing.Go(func() {
				if name, err := f.Enrol(f.Context(), enrolment(secret, "box")); err == nil && strings.HasPrefix(name, "box-") {
					enrolled.Add(1)
				}
			})
		}
		racing.Wait()
		equal(f, "enrolled under a name of their own", enrolled.Load(), 2)
		_, err := f.Enrol(f.Context(), enrolment(secret, "late"))
		f.refused(err, http.StatusForbidden, "used up")

		secret = f.invite(1, nil)
		f.after(time.Hour)
		_, err = f.Enrol(f.Context(), enrolment(secret, "late"))
		f.refused(err, http.StatusForbidden, "expired")
		f.must(f.RevokeInvitation(f.Context(), "ann", 2))
		_, err = f.Enrol(f.Context(), enrolment(secret, "late"))
		f.refused(err, http.StatusUnauthorized, "revoked")
		equal(f, "refused hosts", f.names(Filter{Search: "late"}), "")
	},

	"a host speaks once, and only for itself": func(f *fixture) {
		h := f.hosts("h", 2, nil)
		_, err := h[0].send(h[0].Report)
		f.refused(err, http.StatusConflict, "replayed")
		other := h[1].Report
		other.Serial, other.State = 99, "failed"
		_, err = h[0].send(other)
		f.refused(err, http.StatusForbidden, "another host")
		equal(f, "good hosts", f.names(Filter{State: "good"}), "h0 h1")

		again := enrolment(f.invite(1, map[string]string{"site": "x"}), "ignored")
		again.Previous = h[0].credential
		name, err := f.Enrol(f.Context(), again)
		f.must(err)
		equal(f, "name", name, "h0")
		f.must(f.Forget(f.Context(), "ann", "h1"))
		for _, gone := range h {
			_, err = f.HostID(f.Context(), gone.credential)
			f.refused(err, http.StatusUnauthorized, "forgotten")
		}
		equal(f, "hosts", f.names(Filter{Label: "site=x"})+f.names(Filter{Search: "h1"}), "h0")
	},

	"two machines with one credential are flagged, and a reboot is not": func(f *fixture) {
		h := f.hosts("h", 3, nil)
		h[0].Boot, h[1].Boot, h[2].Machine = "next", "copy", "copy"
		for _, each := range h {
			each.tell()
		}
		h[1].Boot = "b"
		h[1].tell()
		equal(f, "flagged", f.names(Filter{Attention: true}), "h1 h2")
		f.publish("2", "100%", "0")
		f.begin("2", 0, h[1:]...)
		f.after(clonedFor)
		f.begin("2", 2, h[1:]...)
	},

	"events are stored once, and history is bounded": func(f *fixture) {
		h := f.hosts("h", 1, nil)[0]
		history := func() []fleet.Event {
			d, err := f.Host(f.Context(), "h0")
			f.must(err)
			return d.Events
		}
		send := func(from, n int64, at time.Time) {
			h.Events = nil
			for id := from; id < from+n; id++ {
				h.Events = append(h.Events, fleet.Event{ID: id, Time: at, Kind: "converge", Message: "a\x00b\xff"})
			}
			h.tell()
		}
		start := f.now()
		send(1, 3, start)
		send(2, 3, start)
		equal(f, "events", len(history()), 4)
		send(1, 1, start.Add(time.Hour)) // the host lost its history
		equal(f, "events", len(history()), 5)
		for from := int64(10); from < 10+eventsKept; from += fleet.EventLimit {
			send(from, fleet.EventLimit, start)
		}
		all := history()
		equal(f, "kept", fmt.Sprint(len(all), all[0].ID, all[len(all)-1].ID), fmt.Sprint(eventsKept, eventsKept+9, 10))
		f.after(eventsKeptFor + time.Hour)
		send(5000, 1, f.now())
		equal(f, "kept after a long time", len(history()), 1)
	},

	"hosts are searched, filtered, paged and counted": func(f *fixture) {
		a, b := f.hosts("Äpfel", 3, map[string]string{"site": "Köln <1>"}), f.hosts("b%_", 2, nil)
		a[0].fails("2", "health check WEB: 500")
		a[1].stands(fleet.Status{Version: "2", State: "good", Findings: []report.Finding{report.Warnf("drift", "harmless")}})
		f.after(2 * time.Minute)
		for _, h := range append(a, b[0]) {
			h.tell()
		}
		f.after(time.Minute)
		for filter, want := range map[Filter]string{
			{}: "b%_0 b%_1 Äpfel0 Äpfel1 Äpfel2", {Limit: 2, After: "b%_1"}: "Äpfel0 Äpfel1", {Search: " äPFEL1 "}: "Äpfel1", {Search: "check web"}: "Äpfel0",
			{Search: "%"}: "b%_0 b%_1", {Search: "\x00\xff"}: "", {Label: "site = Köln <1>", Version: "1"}: "Äpfel0 Äpfel2", {Label: "site=Köln"}: "",
			{State: "Silent "}: "b%_1", {Attention: true}: "b%_1 Äpfel0", {Channel: "beta"}: "",
		} {
			equal(f, fmt.Sprintf("%+v", filter), f.names(filter), want)
		}
		counts, err := f.Counts(f.Context())
		f.must(err)
		equal(f, "counts", fmt.Sprint(counts), "[{stable 1 good 3 1} {stable 1 silent 1 1} {stable 2 good 1 0}]")
	},

	"the server's downtime makes no host silent, and none that was silent good": func(f *fixture) {
		h := f.hosts("h", 3, nil)
		silent := func(want string) {
			f.Helper()
			equal(f, "silent", f.names(Filter{State: "silent"}), want)
			equal(f, "in need of attention", f.names(Filter{Attention: true}), want)
			counts, err := f.Counts(f.Context())
			f.must(err)
			attention := 0
			for _, c := range counts {
				attention += c.Attention
			}
			equal(f, "counted", attention, len(strings.Fields(want)))
		}
		f.after(0)
		f.bakes(10*time.Minute, h[1], h[2])
		silent("h0")
		// The server stops twice, the second time before its hosts have had time to find it.
		for range 2 {
			f.clock.Add(time.Hour.Milliseconds())
			silent("h0")
			f.listening = f.now()
			f.after(time.Second)
			silent("h0")
		}
		f.bakes(2*time.Minute, h[2])
		silent("h0")
		f.after(time.Minute)
		silent("h0 h1")
	},

	"a copy of data that waits for a person shows in the list": func(f *fixture) {
		copied := report.Warnf("data-copy-written", "a copy of /srv/db holds writes")
		f.hosts("h", 2, nil)[1].stands(fleet.Status{Version: "1", State: "good", Findings: []report.Finding{copied}})
		equal(f, "hosts", f.names(Filter{Attention: true, Search: "holds writes"}), "h1")
	},

	"a login ends with its token, or in time": func(f *fixture) {
		for _, end := range []func(){func() { f.must(f.RevokeToken(f.Context(), "test", "ann")) }, func() { f.after(SessionLife) }} {
			t, err := f.CreateToken(f.Context(), "test", "ann", Viewer)
			f.must(err)
			session, err := f.LogIn(f.Context(), t.Secret, "", "here")
			f.must(err)
			who, err := f.SessionOf(f.Context(), session)
			f.must(err)
			equal(f, "who", who, Token{Name: "ann", Role: Viewer})
			end()
			_, err = f.SessionOf(f.Context(), session)
			f.refused(err, http.StatusUnauthorized, "ended")
			f.must(f.Sweep(f.Context()))
		}
	},

	"a migration runs once and whole, and an older program refuses its result": func(f *fixture) {
		f.hosts("h", 1, nil)
		later := fstest.MapFS{}
		names, _ := fs.Glob(migrations, "migrations/*.sql")
		for _, name := range names {
			later[name] = &fstest.MapFile{Data: []byte("this has run, and must not run again")}
		}
		const good = "ALTER TABLE hosts ADD COLUMN later TEXT"
		later["migrations/999.sql"] = &fstest.MapFile{Data: []byte(good + "; nonsense")}
		equal(f, "a broken one fails", f.migrate(f.Context(), later) != nil, true)
		later["migrations/999.sql"].Data = []byte(good)
		f.must(f.migrate(f.Context(), later))
		f.must(f.migrate(f.Context(), later))
		equal(f, "hosts", f.names(Filter{}), "h0")
		if _, err := f.open(); err == nil || !strings.Contains(err.Error(), "this program knows up to") {
			f.Fatalf("an older program opened it: %v", err)
		}
	},

	"a migration finds what hosts had reported before it": func(f *fixture) {
		h := f.hosts("h", 3, nil)
		h[0].stands(fleet.Status{Version: "1", State: "good", Recipient: "age1same"})
		h[1].stands(fleet.Status{Version: "1", State: "good", Recipient: "age1same"})
		h[2].Findings = []report.Finding{report.Warnf("reboot-due", "a reboot is due")}
		h[2].tell()
		f.must(f.write(f.Context(), func(q *queries) error {
			q.script(`DROP INDEX hosts_that_are_canaries; DROP INDEX standings_by_recipient;
				ALTER TABLE standings DROP COLUMN recipient; ALTER TABLE hosts DROP COLUMN reboot_due;
				DELETE FROM migrations WHERE version = 4`)
			return nil
		}))
		f.Store = f.another()
		list, err := f.Recipients(f.Context(), "", "", "")
		f.must(err)
		equal(f, "who shares", fmt.Sprint(list[0].SharedWith, list[1].SharedWith, list[2].SharedWith), "[h1] [h0] []")
		equal(f, "who is due a reboot", f.names(Filter{RebootDue: true}), "h2")
	},
}
