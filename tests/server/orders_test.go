package server

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"holdfast/internal/base/evidence"
	"holdfast/internal/feed/fleet"
	"holdfast/internal/testkit"
)

// tillManifest has a page that needs SITE, an action that counts its runs and waits while the host is slow,
// and a check that fails for a greeting that says so, or for release 2 while the printer is off.
const tillManifest = `manifest_version: 1
values: {GREETING: {default: hello}}
actions:
  count: {run: 'cd "$HOLDFAST_ROOT"; cat srv/page >>tmp/runs; echo >>tmp/runs; while [ -e tmp/slow ]; do sleep 0.05; done'}
surfaces:
  - {id: page, kind: render_from_state, template: page.tpl, out: /srv/page, notify: [count]}
  #surfaces
health:
  settle: 0s
  timeout: 1s
  #health
  checks: [{id: till, command: 'sh "$HOLDFAST_ROOT"/check'}]
`

const tillCheck = `cd "$HOLDFAST_ROOT"
if grep -q broken srv/page; then echo "cannot greet"; exit 1; fi
if [ -e tmp/printer-off ] && grep -q ^2 srv/page; then echo "customer 1138 <b>paid</b>"; seq 1000 1090 | sed 's/$/ waiting for the printer, which is off/'; exit 1; fi
`

// publishTill publishes a release of tillManifest, with pairs of replacements in it.
func (s *site) publishTill(version string, edits []string, flags ...string) {
	s.t.Helper()
	testkit.WriteTree(s.t, s.dir, map[string]string{
		"source/manifest.yaml": strings.NewReplacer(edits...).Replace(tillManifest),
		"source/page.tpl":      version + " {{GREETING}}",
	})
	s.must("holdfast", "release", "build", "source", "--version", version, "--key", "release.key")
	s.release(append([]string{"publish", version + ".tar.gz"}, flags...)...)
}

func (s *site) newTill(name string) *host {
	h := s.newHost(name)
	h.write("check", tillCheck)
	h.write("tmp/.keep", "")
	return h
}

// awaitReport waits until the server knows that the host runs a version.
func (h *host) awaitReport(version string) {
	h.t.Helper()
	testkit.Eventually(h.t, h.name+" to report "+version, func() bool {
		out, status := run(h.command("fleet", "host", h.name, "--json", h.database))
		if status != 0 {
			return false
		}
		view := decode[hostView](h.site, out)
		return view.Version == version && view.State == "good"
	})
}

type order struct {
	ID                         int64
	Host, What, State, Message string
}

func (s *site) ordersOf(host string) []order {
	return decode[[]order](s, s.fleet("orders", host, "--json"))
}

// orders runs a command that gives an order, waits for it, and checks its exit status and that it says some words.
func (s *site) orders(status int, words string, args ...string) {
	s.t.Helper()
	s.refuses(s.command("fleet", append(args, "--wait", s.database)...), status, words)
}

func signed(args ...string) []string { return append(args, "--key", "release.key") }

// give gives one order without waiting, and returns its id.
func (s *site) give(args ...string) string {
	s.t.Helper()
	return fmt.Sprint(decode[[]order](s, s.fleet(append(args, "--json")...))[0].ID)
}

func (s *site) ends(id string, status int, words string) {
	s.t.Helper()
	s.refuses(s.command("fleet", "orders", "--wait", id, s.database), status, words)
}

func (s *site) wantWords(text string, words ...string) {
	s.t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			s.t.Fatalf("want %q in:\n%s", word, text)
		}
	}
}

func onEachDatabase(t *testing.T, test func(*testing.T, *site)) {
	t.Parallel()
	for _, database := range []string{"SQLite", "PostgreSQL"} {
		t.Run(database, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			if database == "PostgreSQL" {
				s.database = "--database=" + testkit.StartPostgres(t, "fsync=off").Database(t)
			}
			test(t, s)
		})
	}
}

func TestANewBoxGetsItsValuesSecretsAndIdentityFromAfar(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, s *site) {
		shared := s.must("holdfast", "identity", "--root", "admin")
		testkit.WriteTree(t, s.dir, map[string]string{
			"source/.age-recipients": shared + "\n",
			"source/env.tpl":         "{{SITE}} {{SHIPPED}} {{TOKEN}} {{PIN}}",
			"pin":                    "pin-in-a-file\r\n",
		})
		encrypt := s.command("holdfast", "secret", "set", "source/secrets/SHIPPED.age")
		encrypt.Stdin = strings.NewReader("shipped-secret")
		s.refuses(encrypt, 0, "encrypted")
		s.publishTill("1", []string{
			"values: {", "values: {SHIPPED: {encrypted: secrets/SHIPPED.age}, ",
			"#surfaces", "- {id: env, kind: render_from_state, template: env.tpl, out: /etc/app.env, secret_surface: true}",
		})
		v := s.serve()
		h := s.newTill("box")
		h.write("etc/holdfast/invitation", v.invite("--set", "SITE=it's Faro", "--label", "customer=acme"))
		h.boot().says("is not encrypted to this host")
		testkit.Eventually(t, "the box to report", func() bool { return strings.Contains(s.fleet("hosts"), "blocked") })
		s.fleet("rename", "box", "till 7")
		h.name = "till 7"

		s.orders(0, shared, signed("grant", "till 7", "admin/etc/holdfast/identities/host.key")...)
		// One secret alone does not let the box converge, so it is not kept.
		s.orders(1, "TOKEN", signed("set", "till 7", "--secret-file", "PIN=pin")...)
		if h.has("etc/holdfast/secrets/PIN") {
			t.Fatal("a secret stayed although its converge failed")
		}
		set := s.command("fleet", signed("set", "--label", "customer=acme", "GREETING=private-greeting", "--secret", "TOKEN",
			"--secret-file", "PIN=pin", "--wait", s.database)...)
		set.Stdin = strings.NewReader("piped-secret\n")
		s.refuses(set, 0, "set GREETING --secret PIN --secret TOKEN: done")
		h.runs("1", "1 private-greeting")
		if got := h.read("etc/app.env"); got != "it's Faro shipped-secret piped-secret pin-in-a-file" {
			t.Fatalf("the box has %q", got)
		}

		s.orders(1, "cannot greet\n    the change was undone", signed("set", "till 7", "GREETING=broken")...)
		if !strings.Contains(h.read("etc/holdfast/state.env"), "GREETING=private-greeting") || h.read("srv/page") != "1 private-greeting" {
			t.Fatal("the value that broke the box has stayed")
		}
		h.awaitReport("1")

		seen := s.fleet("log") + s.fleet("host", "till 7", "--json") + v.logged() + h.read("log") + h.read("var/lib/holdfast/orders.json")
		if s.database == "--data=data" {
			for _, content := range testkit.ReadTree(t, filepath.Join(s.dir, "data")) {
				seen += content
			}
		}
		for _, private := range []string{"Faro", "private-greeting", "piped-secret", "pin-in-a-file", "shipped-secret", "AGE-SECRET-KEY"} {
			if strings.Contains(seen, private) {
				t.Errorf("%q has reached the server or a log", private)
			}
		}
		s.wantWords(s.fleet("log"), "for till 7, set GREETING: failed", "for till 7, grant "+shared+": done")
		s.wantWords(h.holdfast("history"), "set GREETING (failed)")

		own := h.holdfast("identity")
		if got := s.fleet("recipients", "--label", "customer=acme"); got != "# host: till 7\n"+own {
			t.Errorf("the recipients are:\n%s", got)
		}
		// The list of what it can read follows an order by a moment.
		s.orders(0, "done", "hold", "till 7")
		s.wantWords(s.fleet("forget", "till 7"), "secrets/SHIPPED.age, in the release", "PIN, ", "TOKEN, ", shared, own,
			"needs another before the rekey")
		if left := s.fleet("orders", "--json"); left != "[]" {
			t.Errorf("a forgotten host's orders stay: %s", left)
		}
	})
}

func TestANewBoxThatWasExcusedTakesItsValueAtOnce(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.publishTill("1", []string{"values: {GREETING: {default: hello}}", ""}, "--waves", "2,100%")
	v := s.serve()
	ordered := s.newTill("ordered").enrol(v.invite()).boot()
	visited := s.newTill("visited").enrol(v.invite()).boot()
	s.awaitRollout("1", "to excuse both", func(r rollout) bool { return r.Excused == 2 })
	s.orders(0, "done", signed("set", "ordered", "GREETING=hi")...)
	ordered.runs("1", "1 hi")
	visited.holdfast("set", "GREETING=ho")
	visited.runs("1", "1 ho")
}

func TestAnInvitationReplacesNoValue(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	v := s.serve()
	h := s.newHost("box")
	h.write("etc/holdfast/state.env", "# mine\r\nSITE=evora\r\n")
	s.refuses(h.enrolCommand(v.invite("--set", "SITE=faro", "--set", "TOWN=a b")), 0, "keeps its own value of SITE")
	if got := h.read("etc/holdfast/state.env"); got != "# mine\r\nSITE=evora\r\nTOWN='a b'" {
		t.Errorf("state.env is %q", got)
	}
	for value, words := range map[string]string{"site=faro": "not a key", "SITE": "not KEY=VALUE", "SITE=a\rb": "carriage return", "SITE=\xff": "UTF-8"} {
		s.refuses(s.command("fleet", "invite", "--url", v.url, "--set", value, s.database), 2, words)
	}
	body := fmt.Sprintf(`{"url":%q,"channel":"stable","uses":1,"lifetime_seconds":60,"values":{"SITE":"graz"}}`, v.url)
	made := v.answers(http.StatusOK, "", "POST", "/api/v1/invitations", body, bearer(s.token("operator"))...)
	other := s.newHost("other").enrol(decode[struct{ Invitation string }](s, made).Invitation)
	if got := other.read("etc/holdfast/state.env"); got != "SITE=graz" {
		t.Errorf("state.env is %q", got)
	}
}

func TestAFailedBoxIsExplainedRetriedRolledBackHeldAndMoved(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, s *site) {
		s.publishTill("1", nil)
		v := s.serve()
		viewer := bearer(s.token("viewer"))
		h := s.newTill("box").enrol(v.invite()).boot()
		h.awaitReport("1")
		s.orders(1, "no failure has left evidence", signed("why", "box")...)
		h.write("tmp/printer-off", "")
		s.publishTill("2", nil, "--waves", "1,100%")
		s.awaitRollout("2", "to halt", func(r rollout) bool { return r.State == "halted" })
		h.awaitReport("1")

		// The release does not share its evidence, so that comes only for the key.
		if view := s.fleet("host", "box", "--json"); strings.Contains(view, "customer 1138") {
			t.Fatalf("the evidence left the host unasked:\n%s", view)
		}
		s.orders(0, "customer 1138 <b>paid</b>", signed("why", "box")...)
		s.wantWords(s.fleet("host", "box"), "2 failed on box", "customer 1138")
		for _, page := range []string{"/hosts/box", "/rollouts/stable/2"} {
			v.answers(http.StatusOK, "customer 1138 &lt;b&gt;paid&lt;/b&gt;", "GET", page, "", viewer...)
		}

		h.remove("tmp/printer-off")
		tries := strings.Count(h.read("tmp/runs"), "2 hello")
		s.orders(0, "holdfast-fleet resume 2", "retry", "box")
		testkit.Eventually(t, "the version to be put off", func() bool { return strings.Contains(h.read("log"), "the rollout is halted") })
		if strings.Count(h.read("tmp/runs"), "2 hello") != tries {
			t.Fatal("the retry did not wait for the halted rollout")
		}
		s.fleet("resume", "2")
		h.runs("2", "2 hello")
		s.awaitRollout("2", "to complete", func(r rollout) bool { return r.State == "complete" && r.Passed == 1 && r.Failed == 0 })

		h.awaitReport("2")
		s.orders(1, "has gone from 1 to 2", signed("rollback", "box", "--from", "1")...)
		s.orders(0, "rolled back from 2 to 1", signed("rollback", "box")...)
		if h.read("srv/page") != "1 hello" {
			t.Fatal("the rollback was called done before the files were back")
		}
		h.runs("1", "1 hello")

		// A held host keeps no wave waiting, and a release without waves and a revocation still reach it.
		other := s.newTill("other").enrol(v.invite()).boot()
		s.orders(0, "done", "hold", "box")
		s.publishTill("3", nil)
		h.runs("3", "3 hello")
		s.publishTill("4", nil, "--waves", "1,100%")
		other.runs("4", "4 hello")
		s.awaitRollout("4", "to complete", func(r rollout) bool { return r.State == "complete" })
		s.wantWords(h.holdfast("update"), "on hold")
		s.wantWords(s.fleet("hosts", "--search", "on hold"), "box")
		s.release("revoke", "3")
		h.runs("1", "1 hello")
		if h.met("4") {
			t.Fatal("a held host took a release in waves")
		}
		s.orders(0, "done", "unhold", "box")
		h.runs("4", "4 hello")

		s.orders(1, "stays in stable", signed("move", "box", "--channel", "acme")...)
		// While it is not admitted to its new channel's newest release, it takes no older one.
		s.publishTill("0", nil, "--channel", "acme")
		s.publishTill("5", nil, "--channel", "acme", "--waves", "100%")
		s.orders(0, "done", "hold", "box")
		s.orders(0, "follows the channel acme", signed("move", "box", "--channel", "acme")...)
		s.wantWords(h.holdfast("update"), "on hold")
		if h.met("0") {
			t.Fatal("the host went back to an old release of its new channel")
		}
		s.orders(0, "done", "unhold", "box")
		h.runs("5", "5 hello")
		s.wantWords(s.fleet("hosts", "--channel", "acme"), "box")
		if other.met("5") {
			t.Error("a host that was not moved took the other channel's release")
		}
	})
}

func TestARollbackOrderMovesNoHostForward(t *testing.T) {
	t.Parallel()
	v, hosts := gatedSite(t, "a")
	h := hosts[0]
	v.publishGated("2")
	h.runs("2", "2")
	h.write("var/lib/holdfast/rollback-pinned", "1\n")
	h.runs("1", "1")
	h.awaitReport("1")
	v.orders(1, "would go to 2, which is newer", signed("rollback", "a")...)
	if h.has("var/lib/holdfast/failed/1") || h.read("var/lib/holdfast/rollback-pinned") != "1" {
		t.Error("the refusal has changed the markers")
	}
}

func TestSharedEvidenceArrivesUnaskedAndOnce(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.publishTill("1", nil)
	v := s.serve()
	r := v.relay()
	var carried tally
	r.does(t, 0, carried.counting(r, `"evidence":`))
	h := s.newTill("box").enrol(s.fleet("invite", "--url", r.url)).boot()
	h.awaitReport("1")
	h.write("tmp/printer-off", "")
	s.publishTill("2", []string{"#health", "share_evidence: true"}, "--waves", "1,100%")
	testkit.Eventually(t, "the evidence", func() bool {
		return strings.Contains(s.fleet("host", "box"), "customer 1138")
	})
	h.awaitReport("1")
	r.does(t, 6, *r.misbehave.Load())
	before := carried.Load()
	h.stop()
	h.boot()
	r.does(t, 8, *r.misbehave.Load())
	if before == 0 || carried.Load() != before {
		t.Errorf("%d reports had the evidence before a restart, and %d after it", before, carried.Load())
	}

	// A server to which the host is new has none of it.
	s.fleet("forget", "box")
	h.enrol(v.invite())
	testkit.Eventually(t, "the evidence to come again", func() bool {
		return strings.Contains(s.fleet("host", "box"), "customer 1138")
	})
}

func TestOrdersWaitExpireAndAreCancelled(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, s *site) {
		s.publishTill("1", nil)
		v := s.serve()
		h := s.newTill("box").enrol(v.invite())
		s.orders(1, "it has not reported its recipient yet", signed("set", "box", "A=b")...)
		h.boot().awaitReport("1")
		h.stop()
		cancelled := s.give(signed("set", "box", "GREETING=cancelled")...)
		expired := s.give(signed("set", "box", "GREETING=expired", "--expires", "1s")...)
		s.give(signed("set", "box", "GREETING=first")...)
		last := s.give(signed("set", "box", "GREETING=second")...)
		s.wantWords(s.fleet("cancel", cancelled), "cancelled")
		s.ends(expired, 1, "expired")
		if open := decode[[]order](s, s.fleet("orders", "--open", "--json")); len(open) != 2 {
			t.Fatalf("the open orders are %+v", open)
		}
		h.boot()
		s.ends(last, 0, "done")
		if got := h.read("tmp/runs"); got != "1 hello\n1 first\n1 second" {
			t.Errorf("the host ran:\n%s", got)
		}
		s.refuses(s.command("fleet", "cancel", last, s.database), 1, "has ended as done")
		s.wantWords(s.fleet("log"), "set GREETING: cancelled", "set GREETING: expired")

		h.holdfast("pause", "1h")
		s.orders(1, "holdfast is paused", signed("set", "box", "GREETING=paused")...)
		s.orders(1, "holdfast is paused", signed("rollback", "box")...)
		h.holdfast("resume")
		s.orders(1, "no good version to go back to", signed("rollback", "box")...)
	})
}

func TestBadOrdersAreRefusedByName(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.publishTill("1", nil)
	v := s.serve()
	invitation := v.invite("--uses", "2", "--label", "site=faro")
	h, other := s.newTill("box").enrol(invitation).boot(), s.newTill("other").enrol(invitation).boot()
	h.awaitReport("1")
	other.awaitReport("1")
	s.must("holdfast", "release", "keygen", "stranger", "--no-password")
	swapped := strings.NewReplacer("host: box", "host: other", "host: other", "host: box").Replace(s.fleet("recipients"))
	testkit.WriteTree(t, s.dir, map[string]string{
		"large": strings.Repeat("x", fleet.PayloadLimit+1), "empty": "\n", "swapped": swapped,
		"known": "\ufeff" + strings.ReplaceAll(s.fleet("recipients"), "\n", " \r\n"), "unknown": other.holdfast("identity"),
	})
	for _, bad := range []struct {
		status int
		words  string
		args   []string
	}{
		{2, `"key" not set`, []string{"set", "box", "A=b"}},
		{2, "unknown flag", signed("retry", "box")},
		{1, "not this fleet's release key", []string{"set", "box", "A=b", "--key", "stranger.key"}},
		{1, "not a minisign secret key", []string{"set", "box", "A=b", "--key", "release.pub"}},
		{2, "name the hosts", []string{"hold"}},
		{2, "not both", []string{"hold", "box", "--label", "site=faro"}},
		{2, "needs a selector", []string{"hold", "--label", ""}},
		{2, "needs a selector", []string{"hold", "--label", "", "--label", "site=faro"}},
		{2, "needs a selector", []string{"hosts", "--label", ""}},
		{2, "name is empty", []string{"hold", ""}},
		{1, "K=V", []string{"hold", "--label", "site"}},
		{1, "no host matches", []string{"hold", "--label", "site=evora"}},
		{1, "no host matches", []string{"hold", "--label", "model=v1", "--label", "site=faro"}},
		{1, `no host "bxo"`, []string{"hold", "box", "bxo"}},
		{2, "at most 30d", []string{"hold", "box", "--expires", "31d"}},
		{2, "give KEY=VALUE", signed("set", "box", "A", "b")},
		{2, "not KEY=VALUE", signed("set", "box", "A=b", "c")},
		{2, "takes only a key", signed("set", "box", "--secret", "A=b")},
		{2, "given twice", signed("set", "box", "A=b", "--secret-file", "A=empty")},
		{1, "64 KiB", signed("set", "box", "--secret-file", "A=large")},
		{1, "the secret is empty", signed("set", "box", "--secret-file", "A=empty")},
		{1, "not an age identity", signed("grant", "box", "release.key")},
		{2, "end with ID and COPY", signed("data", "remove", "box", "db")},
		{2, "--channel needs a name", signed("move", "box", "--channel", "../x")},
		{1, "swapped has for other", signed("why", "box", "--recipients", "swapped")},
		{1, "not in unknown", signed("why", "box", "--recipients", "unknown")},
		{1, "there is no order 99", []string{"cancel", "99"}},
	} {
		s.refuses(s.command("fleet", append(bad.args, s.database)...), bad.status, bad.words)
	}

	viewer, operator := s.token("viewer"), bearer(s.token("operator"))
	remote := s.command("fleet", signed("set", "box", "A=b", "--server", v.url)...)
	remote.Env = append(remote.Env, "HOLDFAST_FLEET_TOKEN="+viewer)
	s.refuses(remote, 1, "is a viewer's")
	v.answers(http.StatusForbidden, "viewer", "POST", "/hosts/box/order", "kind=retry", bearer(viewer)...)
	if page := v.answers(http.StatusOK, "Orders", "GET", "/hosts/box", "", bearer(viewer)...); strings.Contains(page, `value="retry"`) {
		t.Error("a viewer is offered a button")
	}
	v.answers(http.StatusBadRequest, "it is unsigned", "POST", "/api/v1/orders", `[{"host":"box","kind":"rollback","lifetime_seconds":60}]`, operator...)
	if given := s.fleet("orders", "--json"); given != "[]" || h.has("var/lib/holdfast/orders.json") {
		t.Fatalf("a refusal left an order: %s", given)
	}

	s.orders(0, "for other, set GREETING: done", signed("set", "--label", "site=faro", "GREETING=all", "--recipients", "known")...)
	h.runs("1", "1 all")
	other.runs("1", "1 all")
}

func TestEvidenceStaysTextAndWithinItsLimit(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	v := s.serve()
	h := v.simulateAll([]string{"box"})[0]
	const hostile = "</pre><script>alert(1)</script>\x1b[2J\x00"
	send := func(lines ...string) error {
		e := &evidence.Evidence{Version: hostile, Reason: hostile, Logs: []evidence.Log{{Name: hostile, Missing: hostile, Lines: lines}}}
		h.standing.Recipient = "age1x\n" + s.must("holdfast", "identity", "--root", "thief")
		report := fleet.Report{Interval: 60, Status: h.standing, Evidence: e, Secrets: &fleet.Secrets{Files: []string{hostile}}}
		_, _, err := h.Report(t.Context(), report)
		return err
	}
	if err := send(slices.Repeat([]string{strings.Repeat("x", 1000)}, 70)...); err == nil || !strings.Contains(err.Error(), "limit of 64 KiB") {
		t.Fatalf("oversized evidence: %v", err)
	}
	s.check(send(hostile))
	page := v.answers(http.StatusOK, "&lt;script&gt;alert(1)", "GET", "/hosts/box", "", bearer(s.token("operator"))...)
	if strings.Contains(page, "<script>alert") {
		t.Error("the page has the host's markup")
	}
	s.refuses(s.command("fleet", "recipients", s.database), 1, "box is left out")
	for _, text := range []string{page, s.fleet("host", "box"), s.fleet("forget", "box")} {
		if strings.ContainsAny(text, "\x1b\x00") || !strings.Contains(text, `\x1b[2J`) {
			t.Errorf("the escape code is not text in:\n%q", text)
		}
	}
}

func TestAHostWithTheEarlierProgramIsRefusedOrdersUntilItUpgrades(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.publishGated("1")
	v := s.serve("--public-feed")
	h := v.earlierHost("a")
	h.awaitReport("1")
	s.orders(1, "too old for orders", "retry", "a")
	s.orders(1, "too old for orders", signed("set", "a", "A=b")...)
	v.answers(http.StatusOK, "too old for orders", "GET", "/hosts/a", "", bearer(s.token("operator"))...)
	s.publishGated("2", "--waves", "100%")
	h.runs("2", "2")

	s.must("holdfast", "release", "build", "source", "--version", "3", "--key", "release.key", "--program", testkit.Build(t, "holdfast/supervisor"))
	s.release("publish", "3.tar.gz", "--waves", "100%")
	h.awaitReport("3")
	s.orders(0, "done", signed("set", "a", "A=b")...)
	h.stop()
	// The program that the host goes back to cannot say how the first went, nor take the second.
	rollback := s.give(signed("rollback", "a")...)
	hold := s.give("hold", "a")
	h.boot()
	testkit.Eventually(t, "the rollback", func() bool { return h.read("var/lib/holdfast/failed/3") != "" })
	s.ends(rollback, 0, "rolled back from 3")
	s.ends(hold, 1, "too old for orders")
	if _, err := os.Stat(h.path("var/lib/holdfast/orders.json")); err != nil {
		t.Errorf("the earlier program has lost the serials: %v", err)
	}

	// Back on the new program, the host finds the rollback unfinished, and must not repeat it.
	s.fleet("resume", "3")
	h.holdfast("retry", "3")
	testkit.Eventually(t, "the order to end on the host", func() bool {
		return strings.Contains(h.read("var/lib/holdfast/orders.json"), "has been retried since")
	})
	if h.has("var/lib/holdfast/failed/3") {
		t.Error("the host has rolled back twice")
	}
}

// The orders fill more than one request, by count and by size. In the long form, the hosts fill more than one page.
func TestAnOrderToALabelReachesEveryHostOfALargeFleet(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.database = "--database=" + testkit.StartPostgres(t, "fsync=off").Database(t)
	v := s.serve()
	recipient := s.must("holdfast", "identity", "--root", "box")
	size := 210
	if os.Getenv("HOLDFAST_LONG") != "" {
		size = 1010
	}
	var names []string
	for i := range size {
		names = append(names, fmt.Sprint("till-", i))
	}
	hosts := v.simulateAll(names[20:], "--label", "site=faro")
	large := v.simulateAll(names[:20], "--label", "site=graz")
	for _, h := range slices.Concat(hosts, large) {
		h.standing.TakesOrders, h.standing.Recipient = true, recipient
		v.exchange(h, fleet.Report{})
	}
	hosts[7].standing.TakesOrders = false
	v.exchange(hosts[7], fleet.Report{})
	s.refuses(s.command("fleet", signed("rollback", "--label", "site!=cork", s.database)...), 1, fmt.Sprintf("not done: 1 of %d orders", size))
	testkit.WriteTree(t, s.dir, map[string]string{"large": strings.Repeat("x", fleet.PayloadLimit-1)})
	s.fleet(signed("set", "--label", "site=graz", "--secret-file", "A=large")...)
	if open := decode[[]order](s, s.fleet("orders", "--open", "--limit", "5000", "--json")); len(open) != size-1+len(large) {
		t.Errorf("%d orders are open", len(open))
	}
	v.carryOut(large[19], fleet.Rollback, fleet.Result{State: fleet.Done})
	v.carryOut(large[19], fleet.Set, fleet.Result{State: fleet.Done})
}
