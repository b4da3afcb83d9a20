package server

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"holdfast/internal/feed/fleet"
	"holdfast/internal/testkit"
)

func dpkgStatus(openssl string) string {
	const paragraph = "Package: %s\nStatus: %s\nArchitecture: amd64\nVersion: %s\n%s\n"
	return fmt.Sprintf(paragraph, "dpkg", "install ok installed", "1.21.22", "") +
		fmt.Sprintf(paragraph, "openssl", "hold ok installed", openssl, "") +
		fmt.Sprintf(paragraph, "libstdc++6", "install ok installed", "1:12.2.0-14+b1", "Source: gcc-12 (12.2.0-14)\n") +
		fmt.Sprintf(paragraph, "removed", "deinstall ok config-files", "1", "")
}

func (s *site) lists(want string, args ...string) {
	s.t.Helper()
	testkit.Eventually(s.t, fmt.Sprintf("%q to list %q", args, want), func() bool {
		out, err := s.command("fleet", append(args, "--json", s.database)...).Output()
		s.check(err)
		var names []string
		for _, h := range decode[[]hostView](s, string(out)) {
			names = append(names, h.Name)
		}
		return strings.Join(names, " ") == want
	})
}

func TestABoxFromAnImageIsKnownByItsFactsAndPackages(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.publish("1", "one")
	v := s.serve()
	var reports, lists, largest atomic.Int64
	target, _ := url.Parse(v.url)
	forward := httputil.NewSingleHostReverseProxy(target)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case fleet.PackagesPath:
			lists.Add(1)
		case fleet.ReportPath:
			reports.Add(1)
			largest.Store(max(largest.Load(), r.ContentLength))
		}
		forward.ServeHTTP(w, r)
	}))
	t.Cleanup(proxy.Close)
	h := s.newHost("debian")
	status := dpkgStatus("3.0.17-1~deb12u2")
	for i := range 600 {
		status += fmt.Sprintf("Package: zz%d\nStatus: install ok installed\nArchitecture: all\nVersion: 1.0-1\n\n", i)
	}
	testkit.WriteTree(t, h.root, map[string]string{
		"etc/holdfast/invitation": s.fleet("invite", "--url", proxy.URL), "var/lib/dpkg/status": status,
		"etc/os-release":                  "PRETTY_NAME=\"Debian GNU/Linux 12 (bookworm)\"\nID=debian\nVERSION_ID=\"12\"\n",
		"sys/class/dmi/id/product_serial": "To Be Filled By O.E.M.\n", "sys/class/dmi/id/board_serial": "SN-48C7 \n",
		"sys/class/dmi/id/sys_vendor": "Acme\n", "sys/class/dmi/id/product_name": "Box 2\n",
	})
	h.boot().runs("1", "one")
	s.lists("debian", "hosts", "--search", "48c7")
	s.fleet("rename", "debian", "till")
	s.fleet("label", "till", "model=mk2")
	s.lists("till", "hosts", "--package", "openssl<3.0.17-1~deb12u3", "--label", "model=mk2", "--label", "site!=cork")
	release, err := os.ReadFile("/proc/sys/kernel/osrelease")
	s.check(err)
	kernel := strings.TrimSpace(string(release))
	shown := strings.Join(strings.Fields(s.fleet("host", "till")), " ")
	for _, words := range []string{"serial number SN-48C7", "model Acme Box 2", "machine id debian", "(bookworm)", kernel, "603 installed"} {
		if !strings.Contains(shown, words) {
			t.Errorf("host lacks %q: %s", words, shown)
		}
	}
	if out := s.fleet("packages", "--label", "model=mk2"); !strings.HasPrefix(out, "dpkg\nlibstdc++6\nopenssl\nzz0\n") {
		t.Errorf("packages printed: %.200s", out)
	}
	const purl = `"purl": "pkg:deb/debian/libstdc%2B%2B6@1:12.2.0-14%2Bb1?arch=amd64\u0026distro=debian-12\u0026upstream=gcc-12%4012.2.0-14"`
	if out := s.fleet("host", "till", "--sbom"); !strings.Contains(out, `"specVersion": "1.6"`) || !strings.Contains(out, purl) {
		t.Errorf("the bill of materials: %.2000s", out)
	}

	// Neither further reports nor a restart carry the packages again.
	h.stop()
	h.boot()
	before := reports.Load()
	testkit.Eventually(t, "more reports", func() bool { return reports.Load() > before+3 })
	t.Logf("the largest report had %d bytes", largest.Load())
	if lists.Load() != 1 || largest.Load() > 4<<10 {
		t.Errorf("%d lists were sent, and the largest report had %d bytes", lists.Load(), largest.Load())
	}
	h.write("var/lib/dpkg/status", dpkgStatus("3.0.17-1~deb12u3"))
	s.lists("till", "hosts", "--package", "openssl>=3.0.17-1~deb12u3")

	// A list that no server would take costs the host nothing else, and no search passes over it in silence.
	h.write("var/lib/dpkg/status", dpkgStatus("<b>"))
	s.lists("till", "hosts", "--packages-unknown")
	s.refuses(s.command("fleet", "hosts", "--package", "openssl", s.database), 0, "leaves out 1 host whose packages are not known")
	s.refuses(s.command("fleet", "host", "till", "--sbom", s.database), 1, `the package "openssl" has a name, version`)
	s.publish("2", "two", "--waves", "100%")
	h.runs("2", "two")
}

func TestFactsLabelsAndListsAreRefusedOrStayText(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	v := s.serve()
	h := v.simulateAll([]string{"one"})[0]
	const words = "<script>alert(1)</script>\x1b[2J\u009b\n"
	h.standing.Facts = fleet.Facts{
		MachineID: words, SerialNumber: words, Model: words, OS: words, OSID: words, OSVersion: words, NoPackages: words + "\x00",
		Kernel: words + strings.Repeat("x", 9000), Addresses: append([]string{words}, make([]string, 100)...),
	}
	s.fleet("label", "one", "note="+words)
	operator := s.token("operator")
	check := func(commands [][]string, paths ...string) {
		t.Helper()
		var outputs []string
		for _, args := range commands {
			outputs = append(outputs, s.fleet(args...))
		}
		for _, path := range paths {
			page := v.answers(200, "&lt;script&gt;alert", "GET", path, "", bearer(operator)...)
			outputs = append(outputs, page)
			if strings.Contains(page, "<script>alert") {
				t.Errorf("%s has the markup", path)
			}
		}
		for _, out := range outputs {
			if strings.ContainsAny(out, "\x1b\u009b\x00") || strings.Contains(out, strings.Repeat("x", 300)) {
				t.Errorf("an output has a control character, or a fact past its limit:\n%.3000q", out)
			}
		}
	}
	_, err := h.send(t, nil)
	s.check(err)
	check([][]string{{"hosts"}, {"host", "one"}, {"host", "one", "--json"}, {"log"}}, "/hosts", "/hosts/one", "/log")
	s.check(h.SendPackages(t.Context(), fleet.PackageList{Packages: []fleet.Package{{Name: "bash", Version: "5"}}}))
	check([][]string{{"host", "one", "--sbom"}}, "/hosts?package=bash")

	host := bearer(h.Credential)
	v.answers(413, "limit of 2 MiB", "POST", fleet.PackagesPath, strings.Repeat(" ", fleet.PackageListLimit+1), host...)
	v.answers(400, "malformed", "POST", fleet.PackagesPath, `{"packages":7}`, host...)
	v.answers(401, "credential", "POST", fleet.PackagesPath, "{}", bearer(operator)...)
	report := `{"host":"one","serial":1,"interval":60,"state":"good","facts":{"addresses":[` + strings.Repeat(`"",`, 32) + `""]}}`
	v.answers(400, "at most 32 addresses", "POST", fleet.ReportPath, report, host...)
	v.answers(400, "&lt;b&gt;", "GET", "/hosts?package=%3Cb%3E", "", bearer(operator)...)
	viewing, key := v.logIn(s.token("viewer"))
	for _, action := range []string{"rename", "labels"} {
		v.answers(403, "operator", "POST", "/hosts/one/"+action, "to=two&label=a%3D1&key="+key, viewing...)
	}
	for line, want := range map[string]string{
		"label one site": "2 K=V to set", "label one a=1 a=2": "2 each K once", "label two a=1": `1 no host "two"`, "rename one ..": "1 cannot be",
		"packages --label a=1": "1 no host matches", "packages --label a": "1 malformed", "packages --label=": "2 needs a selector",
		"hosts --package bash<": "1 no search for a package", "hosts --package=": "2 needs a package",
	} {
		s.refuses(s.command("fleet", append(strings.Fields(line), s.database)...), int(want[0]-'0'), want[2:])
	}
}

func TestTheFeedIsForEnrolledHostsAndForgetCutsOneOff(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.publish("1", "one")
	testkit.WriteTree(t, s.dir, map[string]string{"feed/debs/0.deb": "a package"})
	v := s.serve()
	line := v.invite("--uses", "2")
	invitation, err := fleet.ParseInvitation(line)
	s.check(err)
	for _, path := range []string{"/feed/stable.index", "/feed/debs/0.deb"} {
		v.answers(401, "only for enrolled hosts", "GET", path, "")
		v.answers(401, "neither", "GET", path, "", bearer(s.token("operator"))...)
		resp, _ := v.request("GET", path, "", bearer(invitation.Secret)...)
		if resp.StatusCode != 200 || !strings.Contains(resp.Header.Get("Cache-Control"), "private") {
			t.Errorf("%s: %d, and caches are told %q", path, resp.StatusCode, resp.Header.Get("Cache-Control"))
		}
	}
	stolen, kept := s.newHost("stolen").enrol(line).boot(), s.newHost("kept").enrol(line).boot()
	stolen.runs("1", "one")
	s.fleet("forget", "stolen")
	s.publish("2", "two")
	kept.runs("2", "two")
	s.refuses(s.command("holdfast", "update", "--root", stolen.root), 1, "has forgotten this host")
	if stolen.met("2") {
		t.Error("the forgotten host has the release")
	}
	v.kill()
	v.flags = []string{"--public-feed"}
	v.start()
	stolen.runs("2", "two")
	v.kill()
	v.flags = nil
	v.start()
	v.answers(401, "only for enrolled hosts", "GET", "/feed/stable.index", "")
}

func TestAHostThatCannotEnrolYetDownloadsWithItsInvitation(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.publish("1", "one")
	target, _ := url.Parse(s.serve().url)
	routes := http.NewServeMux()
	routes.Handle("/feed/", httputil.NewSingleHostReverseProxy(target))
	routes.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) })
	proxy := httptest.NewServer(routes)
	t.Cleanup(proxy.Close)
	h := s.newHost("imaged")
	h.write("etc/holdfast/invitation", s.fleet("invite", "--url", proxy.URL))
	h.boot().runs("1", "one")
}

func TestEnrollingInTheMiddleOfTheFirstDownloadIsNoFault(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.publish("1", "one")
	target, _ := url.Parse(s.serve().url)
	forward := httputil.NewSingleHostReverseProxy(target)
	downloading, beginDownload := context.WithCancel(t.Context())
	defer beginDownload()
	usedUp, useUp := context.WithCancel(t.Context())
	defer useUp()
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/feed/bundles/") {
			beginDownload()
			<-usedUp.Done()
		}
		if r.URL.Path != fleet.EnrolPath {
			forward.ServeHTTP(w, r)
			return
		}
		<-downloading.Done()
		answer := httptest.NewRecorder()
		forward.ServeHTTP(answer, r)
		useUp()
		time.Sleep(2 * time.Second) // on a slow link, the refusal arrives before this answer
		_, _ = answer.Body.WriteTo(w)
	}))
	t.Cleanup(proxy.Close)
	h := s.newHost("imaged")
	h.write("etc/holdfast/invitation", s.fleet("invite", "--url", proxy.URL))
	h.boot().runs("1", "one")
	if log := h.read("log"); strings.Contains(log, "401 Unauthorized") {
		t.Error("the host has told of a refusal")
	}
}

func TestAHostsCredentialGoesToNoOtherOrigin(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.publish("1", "one")
	var served atomic.Int64
	mirror := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if seen := fmt.Sprint(r.Header); strings.Contains(seen, "hfh_") || strings.Contains(seen, "hfi_") {
			t.Errorf("the mirror got %s", seen)
		}
		served.Add(1)
		http.ServeFile(w, r, filepath.Join(s.dir, r.URL.Path))
	}))
	t.Cleanup(mirror.Close)
	v := s.serve()
	s.newHost("direct").enrol(v.invite("--feed-url", mirror.URL+"/feed")).takes("1")

	// This proxy wants a token of its own, and sends hosts to the mirror for the bundles.
	target, _ := url.Parse(v.url)
	forward := httputil.NewSingleHostReverseProxy(target)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.HasPrefix(r.URL.Path, "/feed/") && r.Header.Get("Authorization") != "Bearer for-the-proxy":
			w.WriteHeader(http.StatusForbidden)
		case strings.HasPrefix(r.URL.Path, "/feed/bundles/"):
			http.Redirect(w, r, mirror.URL+r.URL.Path, http.StatusFound)
		default:
			forward.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(proxy.Close)
	before := served.Load()
	h := s.newHost("redirected").enrol(s.fleet("invite", "--url", proxy.URL))
	h.write("etc/holdfast/token", "for-the-proxy\n")
	h.write("etc/holdfast/config.yaml", "feed: {token_file: /etc/holdfast/token}\n")
	h.takes("1")
	if before == 0 || served.Load() == before {
		t.Error("the mirror was not used by both hosts")
	}
}

func TestTheWebhookHearsOfHostsAndOfAnIndexThatExpires(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	notices := make(chan string, 10)
	webhook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		notices <- string(body)
	}))
	t.Cleanup(webhook.Close)
	v := s.serve("--webhook", webhook.URL)
	hears := func(words string) {
		t.Helper()
		testkit.Eventually(t, "a notice that says "+words, func() bool { return len(notices) > 0 && strings.Contains(<-notices, words) })
	}
	h := v.simulateAll([]string{"one"})[0]
	h.standing.State = "unhealthy"
	h.standing.Unhealthy = "web is down"
	testkit.Eventually(t, "a notice", func() bool {
		_, _, err := h.Report(t.Context(), fleet.Report{Interval: 0.1, Status: h.standing})
		s.check(err)
		return len(notices) > 0
	})
	hears(`"text":"1 host needs attention: 1 unhealthy","attention":{"hosts":1,"groups":[{"reason":"web is down","hosts":1,"names":["one"]}]}}`)
	s.publish("1", "one", "--expires", "1s")
	hears(`"event":"expired"`)
}

func TestTheAlertRulesNameMetricsThatExist(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.publish("2", "two", "--waves", "100%")
	v := s.serve()
	s.awaitRollout("2", "to begin", func(r rollout) bool { return r.State != "" })
	s.fleet("halt", "2")
	viewer := bearer(s.token("viewer"))
	page := v.answers(200, `newest_rollout_halted{channel="stable"} 1`, "GET", "/metrics", "", viewer...)
	rules, err := os.ReadFile(testkit.Source("packaging", "fleet", "holdfast-fleet.rules.yml"))
	s.check(err)
	for _, name := range regexp.MustCompile(`holdfast_fleet_\w+`).FindAllString(string(rules), -1) {
		if !regexp.MustCompile(`(?m)^` + name + `[ {]`).MatchString(page) {
			t.Errorf("there is no metric %s", name)
		}
	}
	s.publish("3", "three", "--waves", "100%")
	s.awaitRollout("3", "to begin", func(r rollout) bool { return r.State != "" })
	v.answers(200, `newest_rollout_halted{channel="stable"} 0`, "GET", "/metrics", "", viewer...)
}

// TestTheFirstServersDatabaseOpensWhole has the released server and a released host write the database.
func TestTheFirstServersDatabaseOpensWhole(t *testing.T) {
	t.Parallel()
	for _, database := range []string{"SQLite", "PostgreSQL"} {
		t.Run(database, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			if database == "PostgreSQL" {
				s.database = "--database=" + testkit.StartPostgres(t, "fsync=off").Database(t)
			}
			s.fleetProgram = testkit.FirstFleet(t, "holdfast-fleet")
			s.publishGated("1")
			v := s.serve()
			earlier := v.earlierHost("earlier")
			pair := v.simulateAll([]string{"a", "b"}, "--label", `site=Köln, "Nord" <1>`, "--label", "spare=")
			earlier.stop()
			s.publishGated("2", "--waves", "1,100%")
			v.try(pair[0], "2", "its check failed")
			token, unused := s.token("viewer"), v.invite("--label", "site=cork")
			paths := []string{"hosts/a", "hosts/b", "rollouts/stable/2", "log"}
			read := func() (answers []any) {
				for _, path := range paths {
					answers = append(answers, decode[any](s, v.answers(200, "", "GET", "/api/v1/"+path, "", bearer(token)...)))
				}
				return answers
			}
			before := read()

			v.kill()
			s.fleetProgram = ""
			v.start()
			if after := read(); !holdsAll(after, before) {
				t.Fatalf("the migration has changed something:\n%v\n%v", before, after)
			}
			s.lists("a b", "hosts", "--label", `site=Köln, "Nord" <1>`)
			s.newHost("new").enrol(unused)

			// The earlier host takes an aimed release from the feed that was left open, under a name that it never hears of.
			s.fleet("rename", "earlier", "till")
			s.fleet("label", "till", "site=faro")
			earlier.boot()
			s.publishGated("3", "--waves", "100%", "--apart", "site", "--only", "site!=cork")
			earlier.runs("3", "3")
			s.lists("till", "hosts", "--version", "3", "--state", "good")
			s.refuses(s.command("fleet", "host", "till", "--sbom", s.database), 1, "too old to report them")
			for i, h := range pair {
				admitted, err := h.send(t, &fleet.Ask{Version: "3"})
				if s.check(err); admitted != (i == 0) {
					t.Errorf("of two hosts with a label from before, %s got %t", h.Name, admitted)
				}
			}
			v.answers(200, "Closing it would cut off 3 hosts", "GET", "/", "", bearer(token)...)
			for _, step := range []struct {
				flags  []string
				status int
			}{{nil, 200}, {[]string{"--public-feed=false"}, 401}, {nil, 401}} {
				v.kill()
				v.flags = step.flags
				v.start()
				v.answers(step.status, "", "GET", "/feed/stable.index", "")
			}
		})
	}
}

// holdsAll reports whether some JSON is the same as before, but for new fields.
func holdsAll(now, before any) bool {
	switch before := before.(type) {
	case map[string]any:
		fields, _ := now.(map[string]any)
		for name, value := range before {
			if !holdsAll(fields[name], value) {
				return false
			}
		}
		return true
	case []any:
		items, _ := now.([]any)
		for i, item := range before {
			if len(items) != len(before) || !holdsAll(items[i], item) {
				return false
			}
		}
		return true
	}
	return now == before
}
