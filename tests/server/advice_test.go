package server

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"holdfast/internal/base/evidence"
	"holdfast/internal/base/report"
	"holdfast/internal/feed/fleet"
	"holdfast/internal/testkit"
)

func (s *site) wantNone(text string, words ...string) {
	s.t.Helper()
	for _, word := range words {
		if strings.Contains(text, word) {
			s.t.Fatalf("want no %q in:\n%s", word, text)
		}
	}
}

func TestARecipientThatHostsShareIsToldOf(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, s *site) {
		v := s.serve()
		hosts := v.simulateAll([]string{"first", "copy", "apart"})
		for i, root := range []string{"image", "image", "other"} {
			hosts[i].standing.Recipient = s.must("holdfast", "identity", "--root", root)
			hosts[i].standing.TakesOrders = true
			v.exchange(hosts[i], fleet.Report{})
		}
		s.wantWords(s.fleet("recipients"), "warning: copy shares its recipient with first,")
		list, err := s.command("fleet", "recipients", s.database).Output()
		s.check(err)
		testkit.WriteTree(t, s.dir, map[string]string{"known": string(list)})
		for _, name := range []string{"first", "copy"} {
			s.wantWords(s.fleet(signed("set", name, "A=1", "--recipients", "known")...), name+" shares its recipient")
		}
		s.wantNone(s.fleet(signed("set", "apart", "A=1")...), "shares")
		forgotten := s.fleet("forget", "copy")
		s.wantWords(forgotten, "a recipient that it shares with first", "a rekey would lock out")
		s.wantNone(forgotten, "its own recipient")
		s.wantNone(s.fleet("recipients"), "shares")
	})
}

func TestTheListShowsWhichHostsAreDueAReboot(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	v := s.serve()
	h := v.simulateAll([]string{"patched", "untouched"})[0]
	h.standing.Findings = []report.Finding{report.Warnf("reboot-due", "dbus runs replaced code")}
	v.exchange(h, fleet.Report{})
	s.wantWords(s.fleet("hosts"), "a reboot is due")
	list := s.fleet("hosts", "--reboot-due", "--json")
	s.wantWords(list, "patched", `"reboot_due": true`, `"attention": false`)
	page := v.answers(http.StatusOK, ">reboot due<", "GET", "/hosts?reboot_due=true", "", bearer(s.token("viewer"))...)
	s.wantNone(list+page, "untouched")
	h.standing.Findings = nil
	v.exchange(h, fleet.Report{})
	s.wantNone(s.fleet("hosts", "--reboot-due"), "patched")
}

func TestAFailureComesWithTheServersOwnNextStep(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	v := s.serve()
	h := v.simulateAll([]string{"till 7"})[0]
	h.standing.Recipient = s.must("holdfast", "identity", "--root", "till")
	h.standing.TakesOrders = true
	v.exchange(h, fleet.Report{})
	const why = "holdfast-fleet why 'till 7' --key release.key"
	const retry = "holdfast-fleet retry 'till 7'"
	s.wantNone(s.fleet("host", "till 7"), why, retry)

	id := s.give(signed("set", "till 7", "A=1")...)
	v.carryOut(h, fleet.Set, fleet.Result{State: fleet.Failed, Message: "see why with: journalctl -u till"})
	s.ends(id, 1, "  see why with: journalctl -u till\nif a command or a check failed, fetch its logs with: "+why)

	s.publish("2", "two", "--waves", "1,100%")
	v.try(h, "2", "no printer")
	s.wantWords(s.fleet("host", "till 7"), why, retry)
	halt, _ := run(s.command("fleet", "rollouts", "--wait", "2", s.database))
	s.wantWords(halt, why, retry)
}

func TestEvidenceBlamesOnlyAVersionThatHasFailed(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	v := s.serve()
	viewer := bearer(s.token("viewer"))
	h := v.simulateAll([]string{"box"})[0]
	v.exchange(h, fleet.Report{Evidence: &evidence.Evidence{Version: "1.0", Reason: "a bad value"}})
	s.wantWords(s.fleet("host", "box"), "a change or a check failed on box", "while it ran 1.0")
	v.answers(http.StatusOK, "<small>a change or a check failed at", "GET", "/hosts/box", "", viewer...)
	h.end("2", "no printer")
	v.exchange(h, fleet.Report{Evidence: &evidence.Evidence{Version: "2", Reason: "no printer"}})
	s.wantWords(s.fleet("host", "box"), "2 failed on box")
	v.answers(http.StatusOK, "<small>failed at", "GET", "/hosts/box", "", viewer...)
	s.refuses(s.command("fleet", "why", "box", s.database), 2, "--key FILE: sign with the secret release key")
}

func TestATimeNamesItsZone(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	v := s.serve()
	event := fleet.Event{ID: 1, Time: time.Date(2030, 1, 1, 15, 3, 47, 0, time.UTC), Kind: "upgrade"}
	v.exchange(v.simulateAll([]string{"box"})[0], fleet.Report{Events: []fleet.Event{event}})
	show := s.command("fleet", "host", "box", s.database)
	show.Env = append(show.Env, "TZ=UTC")
	s.refuses(show, 0, "2030-01-01 15:03:47 UTC")
}
