package server

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"unicode"

	"holdfast/internal/base/report"
	"holdfast/internal/feed/fleet"
	"holdfast/internal/testkit"
)

var form = []string{"Content-Type", "application/x-www-form-urlencoded"}

// logIn returns the headers of a logged-in browser, and the key in its forms.
func (v *server) logIn(token string) (headers []string, key string) {
	v.t.Helper()
	resp, _ := v.request("POST", "/login", "next=//elsewhere.invalid&token="+url.QueryEscape(" "+token+"\r\n"), form...)
	if cookies := resp.Cookies(); len(cookies) != 1 || !cookies[0].HttpOnly || resp.Header.Get("Location") != "/" {
		v.t.Fatalf("the login answered %d %v", resp.StatusCode, resp.Header)
	}
	headers = append([]string{"Cookie", resp.Cookies()[0].Name + "=" + resp.Cookies()[0].Value}, form...)
	page := v.answers(200, "Log out", "GET", "/", "", headers...)
	return headers, regexp.MustCompile(`name="key" value="(\w+)"`).FindStringSubmatch(page)[1]
}

func TestBadReportsAreRefused(t *testing.T) {
	t.Parallel()
	v := newSite(t).serve()
	hosts := v.simulateAll([]string{"one", "two"})
	body := func(host, more string) string {
		return fmt.Sprintf(`{"host":%q,"serial":9000000000000,"interval":60,"state":"failed","machine":%q%s}`, host, hosts[0].Machine, more)
	}
	post := func(status int, words, body string) {
		t.Helper()
		v.answers(status, words, "POST", fleet.ReportPath, body, bearer(hosts[0].Credential)...)
	}
	post(413, "limit of 256 KiB", body("one", `,"reason":"`+strings.Repeat("x", fleet.ReportLimit)+`"`))
	post(400, "at most 100 events", body("one", `,"events":[`+strings.Repeat("{},", fleet.EventLimit)+`{}]`))
	for _, malformed := range []string{"", "{", "[]", body("one", "") + "x", body("one", `,"events":7`), strings.Repeat("[", 100_000)} {
		post(400, "malformed", malformed)
	}
	post(400, "years 0 to 9999", body("one", `,"events":[{"time":"9999-12-31T23:00:00-05:00"}]`))
	post(400, "needs a host", "null")
	post(403, "another host", body("two", ""))
	if out := v.fleet("hosts", "--state", "failed", "--json"); out != "[]" {
		t.Fatalf("a refused report was stored: %s", out)
	}
	post(200, "admitted", body("one", `,"from_a_later_program":1`))
	post(409, "replayed", body("one", ""))
	// The real client gets past a serial that is ahead of its clock, and cuts what is too large down to size.
	hosts[0].standing.Findings = make([]report.Finding, 500)
	for i := range hosts[0].standing.Findings {
		hosts[0].standing.Findings[i].Message = strings.Repeat("<", 20_000)
	}
	_, err := hosts[0].send(t, nil)
	v.check(err)
	v.fleet("forget", "one")
	post(401, "forgotten", body("one", ""))
}

func TestNothingAnswersWithoutACredential(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.publish("2", "two", "--waves", "1,100%")
	s.check(os.Link(filepath.Join(s.dir, "release.key"), filepath.Join(s.dir, "feed", "release.key")))
	s.check(os.Symlink("../../release.key", filepath.Join(s.dir, "feed", "bundles", "link")))
	v := s.serve("--public-feed")
	host := v.simulateAll([]string{"one"})[0]
	v.answers(200, "ok", "GET", "/healthz", "")
	v.answers(200, "Log in", "GET", "/login", "")
	v.answers(206, "untrusted", "GET", "/feed/stable.index", "", "Range", "bytes=0-20")
	signatures, _ := filepath.Glob(filepath.Join(s.dir, "feed", "bundles", "*.minisig"))
	if resp, _ := v.request("GET", "/feed/bundles/"+filepath.Base(signatures[0]), ""); !strings.HasSuffix(resp.Header.Get("Cache-Control"), "max-age=86400") {
		t.Errorf("a rotation replaces signatures, but caches are told %q", resp.Header.Get("Cache-Control"))
	}
	for _, path := range []string{"", "bundles/", "release.key", "bundles/link", "bundles/..%2f..%2frelease.key", "..%2fdata%2ffleet.db"} {
		v.answers(404, "no such file", "GET", "/feed/"+path, "")
	}
	for _, path := range []string{"/", "/hosts", "/hosts/one", "/rollouts", "/rollouts/stable/2", "/log", "/metrics", "/openapi.yaml", "/api/v1/hosts", "/missing"} {
		v.answers(401, "needs a token", "GET", path, "")
		v.answers(401, "wrong", "GET", path, "", bearer(host.Credential)...)
	}
	if resp, _ := v.request("GET", "/hosts?q=x", "", "Accept", "text/html"); resp.Header.Get("Location") != "/login?next=%2Fhosts%3Fq%3Dx" {
		t.Errorf("a browser is sent to %q", resp.Header.Get("Location"))
	}

	viewer, operator := s.token("viewer"), s.token("operator")
	halt := s.command("fleet", "halt", "2", "--server", v.url)
	halt.Env = append(halt.Env, "HOLDFAST_FLEET_TOKEN="+viewer)
	s.refuses(halt, 1, "needs an operator's")
	const action = "/rollouts/stable/2/halt"
	viewing, viewersKey := v.logIn(viewer)
	v.answers(403, "needs an operator", "POST", action, "key="+viewersKey, viewing...)
	browser, key := v.logIn(operator)
	v.answers(403, "another site", "POST", action, "key="+key, append(browser, "Origin", "https://elsewhere.invalid")...)
	v.answers(403, "another site", "POST", action, "key="+key, append(browser, "Sec-Fetch-Site", "cross-site")...)
	v.answers(403, "another site", "POST", "/login", "token="+operator, append(form, "Sec-Fetch-Site", "same-site")...)
	v.answers(403, "own page", "POST", action, "key="+viewersKey, browser...)
	v.answers(404, "no such page", "GET", action, "", browser...)
	v.answers(401, "needs a token", "POST", "/api/v1/halt/2", "", browser...)
	testkit.Eventually(t, "the rollout", func() bool { return s.rollout("2").State != "" })
	if state := s.rollout("2").State; state != "running" {
		t.Fatalf("after those refusals, the rollout is %s", state)
	}
	v.answers(303, "", "POST", action, "key="+key, browser...)
	s.refuses(s.command("fleet", "rollouts", "--wait", "2", s.database), 1, "halted by operator-")
	s.refuses(s.command("fleet", "rollouts", "--wait", "2", s.database), 1, "holdfast-fleet resume 2")

	// A flood is refused, and locks out nobody who has a credential. It may span the turn of a minute.
	testkit.Eventually(t, "a 429", func() bool {
		resp, text := v.request("GET", "/api/v1/hosts", "", bearer("wrong")...)
		return resp.StatusCode == http.StatusTooManyRequests && resp.Header.Get("Retry-After") != "" && strings.Contains(text, "more than 20")
	})
	v.answers(200, "one", "GET", "/api/v1/hosts", "", bearer(viewer)...)
	_, err := host.send(t, nil)
	v.check(err)
	v.answers(303, "", "POST", "/logout", "key="+key, browser...)
	v.answers(401, "", "GET", "/", "", browser...)
}

const hostile = "<img src=x onerror=alert(1)>\"'\\/?#%{{.}}\x1b[2J\u009b\a\r\nx 1"

func TestAHostsWordsStayText(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.publish("2", "two", "--waves", "1,100%")
	v := s.serve()
	h := v.simulateAll([]string{hostile})[0]
	h.standing = fleet.Status{Version: hostile, State: hostile, Program: hostile, Findings: []report.Finding{{Severity: hostile, Message: hostile + "\x00\xff", Next: hostile}}}
	v.try(h, "2", hostile)
	inert := func(where, text string) {
		t.Helper()
		if !strings.Contains(text, "onerror") || strings.ContainsFunc(text, func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }) || strings.Contains(text, "\nx 1") {
			t.Errorf("%s lacks the host's words, or has them raw:\n%q", where, text)
		}
	}
	for _, args := range [][]string{{"hosts"}, {"hosts", "--json"}, {"host", hostile}, {"host", hostile, "--json"}, {"log"}, {"rollouts", "--wait", "2"}} {
		out, _ := run(s.command("fleet", append(args, s.database)...))
		inert(args[0], out)
	}
	token := bearer(s.token("viewer"))
	inert("the metrics", v.answers(200, `holdfast_fleet_rollout_state{channel="stable",version="2",state="halted"} 1`, "GET", "/metrics", "", token...))
	for _, path := range []string{"/", "/hosts", "/hosts?q=" + url.QueryEscape("<IMG src"), "/hosts/" + url.PathEscape(hostile), "/rollouts/stable/2", "/log"} {
		page := v.answers(200, "&lt;img", "GET", path, "", token...)
		if inert(path, strings.ReplaceAll(page, "\nx 1", "")); strings.Contains(strings.ToLower(page), "<img") {
			t.Errorf("%s has the host's markup", path)
		}
	}
	var listed []hostView
	if s.check(json.Unmarshal([]byte(s.fleet("hosts", "--json")), &listed)); listed[0].Name != hostile || listed[0].LastSeen.IsZero() {
		t.Errorf("the list has %+v", listed)
	}
	s.fleet("forget", hostile)
}

func TestMistakesOnTheCommandLine(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	const serve = "serve --data data --feed feed --key release.pub "
	for line, want := range map[string]string{
		serve + "--listen 0.0.0.0:0":                           "2 only for loopback",
		serve + "--tls-cert release.pub":                       "2 tls-key",
		serve + "--tls-cert release.pub --tls-key release.pub": "1 cannot use --tls-cert",
		serve + "--key release.key":                            "1 secret key does not belong",
		serve + "--database mysql://user:hunter2@/x":           "1 must be a URL like postgres://",
		"hosts":                                                    "2 say which fleet",
		"hosts --data data":                                        "1 there is no fleet in data\n  give --data the directory that holdfast-fleet serve was started with; the package's service uses /var/lib/holdfast-fleet",
		"hosts --server http://fleet.invalid":                      "2 must start with https://",
		"hosts --server https://fleet.invalid":                     "1 needs a token",
		"hosts --server https://fleet.invalid --data data":         "2 none of the others",
		"serve --feed feed --key release.pub --listen 127.0.0.1:0": "2 say where",
	} {
		s.refuses(s.command("fleet", strings.Fields(line)...), int(want[0]-'0'), want[2:])
	}
	if _, err := os.Stat(filepath.Join(s.dir, "data")); err == nil {
		t.Error("a refused command made the data directory")
	}
	s.serve()
	const invite = "invite --url https://fleet.invalid "
	for line, want := range map[string]string{
		invite + "--uses 0": "1 at least one use", invite + "--expires soon": "2 such as 7d", invite + "--label canary": "2 K=V", invite + "--channel ../x": "1 plain name",
		"invite --url fleet.invalid": "1 must be like https://", "token create --role admin": "2 viewer or operator", "host nobody": "1 no host", "halt 9": "1 no rollout",
		"hosts --label canary": "1 K=V",
	} {
		s.refuses(s.command("fleet", append(strings.Fields(line), s.database)...), int(want[0]-'0'), want[2:])
	}
}

func TestACookieFromBehindAnyProxyIsSecure(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	v := s.serve()
	resp, _ := v.request("POST", "/login", "token="+s.token("viewer"), append(form, "X-Forwarded-Proto", "https")...)
	if cookies := resp.Cookies(); len(cookies) != 1 || !cookies[0].Secure {
		t.Errorf("the login gave %v", cookies)
	}
}

func TestAFeedThatWentBackIsNoticedAfterARestart(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.publish("1", "one")
	older := testkit.ReadTree(t, filepath.Join(s.dir, "feed"))
	s.publish("2", "two", "--waves", "1,100%")
	v := s.serve()
	testkit.Eventually(t, "the rollout", func() bool { return s.rollout("2").State != "" })
	v.kill()
	testkit.WriteTree(t, filepath.Join(s.dir, "feed"), older)
	v.start()
	testkit.Eventually(t, "the fault", func() bool { return strings.Contains(v.logged(), "an older copy has replaced the feed") })
}

func TestAFeedAtAURLIsFollowed(t *testing.T) {
	t.Parallel()
	origin := newSite(t)
	origin.publish("2", "two", "--waves", "1,100%", "--channel", "beta")
	feed := origin.serve("--public-feed").url + "/feed"
	s := &site{t: t, dir: origin.dir, database: "--data=second"}
	v := s.serve("--feed", feed)
	i, err := fleet.ParseInvitation(v.invite("--channel", "beta"))
	if s.check(err); i.Feed != feed {
		t.Errorf("hosts are sent to %s", i.Feed)
	}
	v.answers(404, "no such file", "GET", "/feed/beta.index", "")
	v.try(v.simulateAll([]string{"one"}, "--channel", "beta")[0], "2", "")
}
