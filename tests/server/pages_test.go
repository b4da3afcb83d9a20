package server

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"holdfast/internal/feed/fleet"
	"holdfast/internal/testkit"
)

// desk is an operator's browser, and the server that it shows.
type desk struct {
	*browser
	v *server
	// url is where browsers and real hosts reach the server, and inviteFlags say so to hosts.
	url         string
	inviteFlags []string
	token       string
}

func directDesk(t *testing.T) *desk {
	s := newSite(t)
	v := s.serve()
	return &desk{browser: s.openBrowser(), v: v, url: v.url, inviteFlags: []string{"--url", v.url}}
}

func proxiedDesk(t *testing.T) *desk {
	s := newSite(t)
	s.database = "--database=" + testkit.StartPostgres(t, "fsync=off").Database(t)
	v := s.serve("--behind-proxy")
	ca, chain, key := testkit.Certificate(t, "127.0.0.1")
	testkit.WriteTree(t, s.dir, map[string]string{"ca.pem": ca})
	url := testkit.Nginx(t, v.url, chain, key)
	leaf, _ := pem.Decode([]byte(chain))
	pin := sha256.Sum256(testkit.Must(x509.ParseCertificate(leaf.Bytes)).RawSubjectPublicKeyInfo)
	b := s.openBrowser("--ignore-certificate-errors-spki-list=" + base64.StdEncoding.EncodeToString(pin[:]))
	return &desk{browser: b, v: v, url: url, inviteFlags: []string{"--url", url, "--ca", "ca.pem"}}
}

// TestThePages goes through the same steps with each way to run the server. Each step has a channel of its own.
func TestThePages(t *testing.T) {
	t.Parallel()
	for name, open := range map[string]func(*testing.T) *desk{"direct on SQLite": directDesk, "behind nginx on PostgreSQL": proxiedDesk} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := open(t)
			d.token = d.fleet("token", "create", "--role", "operator", "--name", "on-call")
			d.resize(1100, 720)
			d.open("/login")
			d.logIn(d.token)
			for _, step := range []struct {
				name string
				run  func()
			}{
				{"halt", d.haltIsNeverResume}, {"logins", d.loginsEndOnTheLoginPage}, {"search", d.searchesAndLabels},
				{"counts", d.everyCountLeadsToItsHosts}, {"outcomes", d.eachPageSaysWhatHappened},
				{"selection", d.aSelectionPausesThePageAndSaysSo}, {"waiting", d.hostsWaitForTheNewestRelease},
				{"downtime", d.theServersDowntimeSilencesNobody},
			} {
				// A step runs in this test, since the servers that it starts must outlive it.
				t.Log(step.name)
				step.run()
			}
		})
	}
}

func (d *desk) open(path string) { d.visit(d.url + path) }

func (d *desk) logIn(token string) {
	d.t.Helper()
	d.until("document.querySelector('[name=token]')")
	d.eval("document.querySelector('[name=token]').focus()")
	d.enter(token)
	d.sees("Log out")
}

// rolloutIn enrols hosts in a new channel, and starts a rollout there whose version has the channel's name.
func (d *desk) rolloutIn(channel string, n int, flags ...string) (hosts []*simulated, path string) {
	var names []string
	for i := range n {
		names = append(names, fmt.Sprintf("%s-%02d", channel, i))
	}
	hosts = d.v.simulateAll(names, "--channel", channel)
	d.publish(channel, "new", append([]string{"--channel", channel, "--waves", "100%", "--bake", "1h"}, flags...)...)
	testkit.Eventually(d.t, "the rollout", func() bool { return d.rollout(channel).State != "" })
	return hosts, "/rollouts/" + channel + "/" + channel
}

func (d *desk) wantState(version, state string) {
	d.t.Helper()
	if r := d.rollout(version); r.State != state {
		d.t.Fatalf("the rollout is %+v, want it %s", r, state)
	}
}

func (d *desk) haltIsNeverResume() {
	hosts, path := d.rolloutIn("halt", 3, "--tolerate", "0")
	for _, width := range []int{360, 1100} {
		d.resize(width, 720)
		d.open(path)
		halt := d.middleOf("#halt")
		// The second click of a double click lands on the next page.
		d.clickThrough(halt)
		d.sees("No more hosts are admitted")
		d.click(halt, 2)
		d.wantUnder(halt, "#halt:disabled")
		d.wantState("halt", "halted")

		resume := d.middleOf("#resume")
		d.clickThrough(resume)
		d.sees("Resume the rollout of halt?")
		d.click(d.middleOf("#confirm"), 2)
		d.until("document.activeElement.id == 'sure'")
		d.wantState("halt", "halted")
		d.confirmResume()
		d.wantState("halt", "running")
	}

	// The rollout halts by itself, just as the operator reaches for Halt.
	halt := d.middleOf("#halt")
	for _, h := range hosts[:2] {
		admitted, err := h.send(d.t, &fleet.Ask{Version: "halt", Downloaded: true})
		if d.check(err); !admitted {
			d.t.Fatal("a host was not admitted")
		}
	}
	fail := func(h *simulated) {
		_, err := h.send(d.t, nil, h.end("halt", "the till is closed"))
		d.check(err)
	}
	fail(hosts[0])
	d.sees("No more hosts are admitted")
	d.click(halt, 1)
	d.wantUnder(halt, "#halt:disabled")
	d.wantState("halt", "halted")

	// An answer is only to what the question showed.
	d.clickThrough(d.middleOf("#resume"))
	d.sees("the till is closed")
	d.snapshots("resume")
	fail(hosts[1])
	d.confirmResume()
	d.sees("It was not resumed")
	d.wantState("halt", "halted")
}

func (d *desk) confirmResume() {
	d.t.Helper()
	d.click(d.middleOf("#sure"), 1)
	d.clickThrough(d.middleOf("#confirm"))
}

func (d *desk) loginsEndOnTheLoginPage() {
	_, path := d.rolloutIn("logins", 1)
	sessions := func() []cookie { return d.call("Network.getCookies", `{"urls":[$]}`, d.url).Cookies }
	ended := func(c cookie) { d.v.answers(401, "", "GET", "/", "", "Cookie", c.Name+"="+c.Value) }
	// A tab in the background does not update, so its forms stay as they were.
	const freeze = "Object.defineProperty(document, 'hidden', {value: true})"
	first, second := d.session, d.newTab()
	for _, token := range []string{d.token, d.site.token("operator")} {
		d.show(first)
		d.open(path)
		d.eval(freeze)
		before := sessions()[0]
		if before.Secure != strings.HasPrefix(d.url, "https:") {
			d.t.Errorf("the cookie is %+v", before)
		}
		d.show(second)
		d.open("/login")
		d.logIn(token)
		after := sessions()[0]
		d.open(path)
		d.eval(freeze)

		d.show(first)
		d.clickThrough(d.middleOf("header button"))
		d.until("location.pathname == '/login' && document.querySelector('[name=token]')")
		ended(before)
		ended(after)

		d.show(second)
		d.clickThrough(d.middleOf("#halt"))
		d.sees("nothing was done")
		d.wantState("logins", "running")
		d.logIn(d.token)
		d.until(fmt.Sprintf("location.pathname == %q", path))
	}
	d.open("/login")
	d.show(first)
}

func (d *desk) searchesAndLabels() {
	d.v.simulateAll([]string{"shelf-a"}, "--label", "rack=1")
	d.v.simulateAll([]string{"shelf-b"}, "--label", "rack=12")
	d.v.simulateAll([]string{"shelf-c"}, "--label", "back-rack=1")
	lists := func(field, value, names string) {
		d.t.Helper()
		d.until(fmt.Sprintf("document.querySelector('[name=%s]').value == %q && "+
			"[...document.querySelectorAll('tbody .lead > a')].map(a => a.innerText).join(' ') == %q", field, value, names))
	}
	search := func(field, text string) {
		d.eval(fmt.Sprintf("document.querySelector('[name=%s]').select()", field))
		d.enter(text)
	}
	d.open("/hosts")
	search("q", "shelf-a")
	search("q", "shelf-b")
	lists("q", "shelf-b", "shelf-b")
	d.eval("history.back()")
	lists("q", "shelf-a", "shelf-a")
	d.eval("history.forward()")
	lists("q", "shelf-b", "shelf-b")

	for _, field := range []string{"label", "q"} {
		d.open("/hosts")
		search(field, "rack=1")
		lists(field, "rack=1", "shelf-a")
	}
	d.open("/hosts?q=shelf")
	d.snapshots("labels")
	d.clickThrough(d.middleOf("a[href$='12']"))
	lists("label", "rack=12", "shelf-b")
	d.open("/hosts?state=Dozing")
	lists("state", "dozing", "")
}

func (d *desk) everyCountLeadsToItsHosts() {
	hosts, path := d.rolloutIn("counts", 80, "--tolerate", "30")
	const end = "KeyError: 'till'"
	traceback := "health check web: Traceback (most recent call last):\n" + strings.Repeat("  File \"app.py\", line 7, in run\n    step()\n", 400) + end
	for i, h := range hosts[:79] {
		switch {
		case i < 25:
			d.v.try(h, "counts", traceback)
		case i < 27:
			d.v.try(h, "counts", "another fault")
		default:
			d.v.try(h, "counts", "")
		}
	}
	d.open(path)
	d.sees(end)
	d.sees("and 15 more")
	d.snapshots("failures")
	type count struct{ Text, Href string }
	counts := decode[[]count](d.site, d.eval(`[...document.querySelectorAll('main a')].map(a => ({text: a.innerText, href: a.href})).filter(a => /^\d/.test(a.text))`))
	var texts []string
	for _, c := range counts {
		texts = append(texts, c.Text)
		rows := 0
		for next := c.Href; next != ""; next = decode[string](d.site, d.eval("document.querySelector('[rel=next]')?.href ?? ''")) {
			d.visit(next)
			rows += decode[int](d.site, d.eval("document.querySelectorAll('tbody tr').length"))
		}
		if fmt.Sprint(rows) != strings.Fields(c.Text)[0] {
			d.t.Errorf("%q leads to %d hosts, at %s", c.Text, rows, c.Href)
		}
	}
	for _, want := range []string{"79", "27", "25 hosts", "2 hosts", "52 passed", "27 failed"} {
		if !slices.Contains(texts, want) {
			d.t.Errorf("%q is not among the links %q", want, texts)
		}
	}
	d.open(path + "/hosts?stage=failed")
	d.snapshots("members")
	for _, page := range []string{path + "/hosts?stage=failed", "/hosts?q=counts-00", "/hosts/counts-00"} {
		d.open(page)
		d.sees(end)
	}
}

func (d *desk) eachPageSaysWhatHappened() {
	hosts, path := d.rolloutIn("outcomes", 2, "--tolerate", "0")
	d.v.try(hosts[0], "outcomes", "the till is closed")
	d.fleet("resume", "outcomes")
	d.open(path)
	d.sees("The failure before that no longer counts")
	d.sees("1 in all, 0 since the resume, tolerating 0")
	d.snapshots("resumed")

	d.must("holdfast", "release", "revoke", "outcomes", "--feed", "feed", "--key", "release.key")
	d.until("document.querySelector('h1 .badge').innerText == 'revoked' && document.title.includes('revoked')")
	d.until("!document.body.innerText.includes('halted') && !document.querySelector('#resume')")
	d.open("/rollouts")
	d.until("document.querySelector('.badge').innerText == 'revoked'")

	d.open("/hosts/outcomes-01")
	d.sees("good")
	d.fleet("forget", "outcomes-01")
	d.sees("it was forgotten by")
}

func (d *desk) aSelectionPausesThePageAndSaysSo() {
	h := d.v.simulateAll([]string{"selected"})[0]
	d.open("/hosts/selected")
	d.eval("getSelection().selectAllChildren(document.querySelector('h1'))")
	h.standing.State = "stopped"
	_, err := h.send(d.t, nil)
	d.check(err)
	d.sees("This page is paused")
	d.until("getSelection().toString().includes('selected')")
	d.snapshots("paused")
	d.eval("getSelection().removeAllRanges()")
	d.until("document.querySelector('h1 .badge').innerText == 'stopped' && !document.body.innerText.includes('paused')")
}

// This step has a real host, which reaches the server as the browser does.
func (d *desk) hostsWaitForTheNewestRelease() {
	d.publish("1.0", "one", "--channel", "waiting")
	canary := d.v.simulateAll([]string{"canary"}, "--channel", "waiting", "--label", "canary=true")[0]
	h := d.newHost("real").enrol(d.fleet(append([]string{"invite", "--channel", "waiting"}, d.inviteFlags...)...))
	h.write("etc/holdfast/config.yaml", "settle: 0s\nfeed: {interval: 2s}\n")
	h.boot().runs("1.0", "one")
	d.publish("3.0", "broken", "--channel", "waiting", "--waves", "1,100%")
	d.v.try(canary, "3.0", "the till is closed")
	d.open("/hosts?q=real")
	d.sees("waits for 3.0")
	d.publish("4.0", "four", "--channel", "waiting", "--waves", "1,100%")
	d.sees("waits for 4.0")
	// The host asks for 3.0 too at each poll, and that must not show.
	until := d.view("real").LastSeen.Add(5 * time.Second)
	testkit.Eventually(d.t, "the reports of a few more polls", func() bool {
		d.open("/hosts?q=real")
		if page := d.eval("document.body.innerText"); !strings.Contains(page, "waits for 4.0") {
			d.t.Fatalf("the page says: %s", page)
		}
		return d.view("real").LastSeen.After(until)
	})
}

func (d *desk) theServersDowntimeSilencesNobody() {
	const interval, patience = 0.4, 6 * time.Second
	h := d.v.simulateAll([]string{"patient"})[0]
	d.open("/hosts/patient")
	_, _, err := h.Report(d.t.Context(), fleet.Report{Interval: interval, Status: h.standing})
	d.check(err)
	d.v.kill()
	stopped := time.Now()
	d.sees("cannot be updated")
	testkit.Eventually(d.t, "the host's report to be overdue", func() bool { return time.Since(stopped) > patience })
	if state := d.view("patient").State; state != "good" {
		d.t.Errorf("while the server is down, the host is %s", state)
	}
	started := time.Now()
	d.v.start()
	// The host never reports again, so it does turn silent, but only in its own time.
	testkit.Eventually(d.t, "the host to be silent", func() bool {
		d.open("/hosts/patient")
		return d.eval("document.querySelector('h1 .badge').innerText") == `"silent"`
	})
	if waited := time.Since(started); waited < patience {
		d.t.Errorf("the host was silent %s after the server came back", waited)
	}
}
