package server

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"holdfast/internal/feed/fleet"
	"holdfast/internal/testkit"
)

// The benchmark's load is bounded in every way, whatever the machine can do.
const (
	benchHostLimit = 20_000
	benchPackages  = 600
	// benchWorkers is also the most connections that are open at once.
	benchWorkers = 128
	// The rates are taken over these numbers of requests.
	quietReports         = 80_000
	asksPerHost          = 4
	tlsReports           = 2000
	connectionsPerSecond = 200
)

// pace has a transport open its connections no faster than connectionsPerSecond.
func pace(t *testing.T, transport *http.Transport) *http.Transport {
	tick := time.NewTicker(time.Second / connectionsPerSecond)
	t.Cleanup(tick.Stop)
	transport.MaxConnsPerHost = benchWorkers
	transport.MaxIdleConnsPerHost = benchWorkers
	transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		select {
		case <-tick.C:
			return new(net.Dialer).DialContext(ctx, network, address)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return transport
}

// load is how long some requests took, and how much of the server's CPU.
type load struct {
	requests   int
	took, used time.Duration
}

func (l load) perSecond() float64 { return float64(l.requests) / l.took.Seconds() }

func (l load) each() string {
	return fmt.Sprintf("%d µs of the server's CPU each", l.used.Microseconds()/int64(l.requests))
}

func (l load) String() string { return fmt.Sprintf("%.0f a second, %s", l.perSecond(), l.each()) }

// inTurn has each host do something so many times, as fast as the server answers.
func (v *server) inTurn(hosts []*simulated, times int, do func(i int, h *simulated) error) load {
	var g errgroup.Group
	began, used := time.Now(), v.processor()
	for worker := range benchWorkers {
		g.Go(func() error {
			for range times {
				for i := worker; i < len(hosts); i += benchWorkers {
					if err := do(i, hosts[i]); err != nil {
						return err
					}
				}
			}
			return nil
		})
	}
	v.check(g.Wait())
	return load{requests: times * len(hosts), took: time.Since(began), used: v.processor() - used}
}

func (v *server) reports(hosts []*simulated, times int, ask *fleet.Ask) load {
	return v.inTurn(hosts, times, func(_ int, h *simulated) error {
		_, err := h.send(v.t, ask)
		return err
	})
}

// benchList returns a list that no other host has, which is the hardest case: the host's number picks which of some
// packages are at a later version. Those sort last, so a search for one reads each list to its end.
func benchList(host int) (list fleet.PackageList) {
	const varying = 15
	for i := range benchPackages {
		p := fleet.Package{Name: fmt.Sprintf("libpackage%03d", i), Version: "3.0.17-1~deb12u2", Arch: "amd64", Source: "source"}
		if bit := benchPackages - 1 - i; bit < varying && host>>bit&1 == 1 {
			p.Version = "3.0.17-1~deb12u3"
		}
		list.Packages = append(list.Packages, p)
	}
	return list
}

// describe gives a host the facts and the packages that go with a number.
func (h *simulated) describe(t *testing.T, i int) error {
	list := benchList(i)
	h.standing.Facts = fleet.Facts{
		MachineID: fleet.Hash(h.Name)[:32], SerialNumber: fmt.Sprintf("SN%08d", i), Model: "Acme Box 2",
		Addresses: []string{fmt.Sprintf("10.1.%d.%d", i/250, i%250), "2001:db8::1"}, Kernel: "6.1.0-40-amd64",
		OS: "Debian GNU/Linux 12 (bookworm)", OSID: "debian", OSVersion: "12", Packages: list.Hash(),
	}
	return h.SendPackages(t.Context(), list)
}

// describe gives each host its facts and packages, and each two a site.
func (v *server) describe(hosts []*simulated) load {
	token := v.token("operator")
	v.inTurn(hosts, 1, func(i int, h *simulated) error {
		operator := fleet.Caller{Server: v.url, Credential: token, Transport: h.Transport}
		change := map[string]map[string]string{"set": {"site": fmt.Sprint("warehouse-", i/2)}}
		return operator.Call(v.t.Context(), "POST", "/api/v1/hosts/"+h.Name+"/labels", change, new(any), 1<<10)
	})
	lists := v.inTurn(hosts, 1, func(i int, h *simulated) error { return h.describe(v.t, i) })
	v.reports(hosts, 1, nil)
	return lists
}

// processor returns the CPU time that the server has used.
func (v *server) processor() (used time.Duration) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", v.cmd.Process.Pid))
	v.check(err)
	for _, field := range strings.Fields(string(stat))[13:15] {
		ticks, err := strconv.Atoi(field)
		v.check(err)
		used += time.Duration(ticks) * 10 * time.Millisecond
	}
	return used
}

// peak returns the most memory that the server has had resident, in MiB.
func (v *server) peak() int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", v.cmd.Process.Pid))
	v.check(err)
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	kib, err := strconv.Atoi(strings.Fields(rest)[0])
	v.check(err)
	return kib >> 10
}

// slowestPage loads each page five times while the hosts report at their usual pace, and returns the slowest load of all.
func (v *server) slowestPage(hosts []*simulated) (slowest time.Duration, which string) {
	var done atomic.Bool
	var g errgroup.Group
	g.Go(func() (err error) {
		tick := time.NewTicker(5 * time.Minute / time.Duration(len(hosts)))
		defer tick.Stop()
		for i := 0; i < len(hosts) && err == nil && !done.Load(); i++ {
			<-tick.C
			_, err = hosts[i].send(v.t, nil)
		}
		return err
	})
	browser, _ := v.logIn(v.token("viewer"))
	for _, path := range []string{
		"/", "/hosts", "/hosts?after=edge-f", "/hosts?q=no-such-host", "/hosts?q=warehouse", "/hosts?attention=true", "/hosts?state=silent",
		"/hosts?label=site%3Dnone", "/hosts/" + hosts[0].Name, "/rollouts", "/rollouts/stable/2", "/log",
		"/hosts?q=SN00001999", "/hosts/" + hosts[0].Name + "/packages", "/rollouts/stable/2/hosts?stage=failed", "/hosts?package=libpackage000",
		"/hosts?package=libpackage599%3C3.0.17-1~deb12u3", "/hosts?package=libpackage589%3E3.0.17-1~deb12u2&label=site%3Dnone",
	} {
		var worst time.Duration
		used := v.processor()
		for range 5 {
			began := time.Now()
			v.answers(200, "</html>", "GET", path, "", browser...)
			worst = max(worst, time.Since(began))
		}
		v.t.Logf("%s: %s at worst, and %s of the server's CPU on average", path, worst, (v.processor()-used)/5)
		if worst > slowest {
			slowest, which = worst, path
		}
	}
	done.Store(true)
	v.check(g.Wait())
	return slowest, which
}

// withTLS starts the server again with a certificate, and has each report open a connection, as a real host's does.
func (v *server) withTLS(hosts []*simulated) {
	ca, chain, key := testkit.Certificate(v.t, "127.0.0.1")
	testkit.WriteTree(v.t, v.dir, map[string]string{"tls.pem": chain, "tls.key": key})
	v.kill()
	v.flags = append(v.flags, "--tls-cert=tls.pem", "--tls-key=tls.key")
	v.url = strings.Replace(v.url, "http:", "https:", 1)
	v.start()
	transport, err := fleet.Transport([]byte(ca))
	v.check(err)
	pace(v.t, transport)
	for _, h := range hosts {
		h.Server, h.Transport = v.url, transport
	}
}

// TestBenchServer measures one server with 2,000 and with 20,000 hosts, or with BENCH_HOSTS, which may not be more.
// The hosts, and PostgreSQL, share its cores.
func TestBenchServer(t *testing.T) {
	testkit.Long(t, "HOLDFAST_BENCH")
	for text := range strings.FieldsSeq(cmp.Or(os.Getenv("BENCH_HOSTS"), "2000 20000")) {
		size, err := strconv.Atoi(text)
		if err != nil || size < 100 || size > benchHostLimit {
			t.Fatalf("BENCH_HOSTS must be from 100 to %d", benchHostLimit)
		}
		for _, database := range []string{"SQLite", "PostgreSQL"} {
			t.Run(database+"/"+text, func(t *testing.T) { benchServer(t, database, size) })
		}
	}
}

func benchServer(t *testing.T, database string, size int) {
	s := newSite(t)
	if database == "PostgreSQL" {
		s.database = "--database=" + testkit.StartPostgres(t).Database(t)
	}
	// The targets are for SQLite.
	figure := func(what, measured, target string, met bool) {
		if database != "SQLite" {
			target, met = "none", true
		}
		testkit.Figure(fmt.Sprintf("fleet server, %s, %d hosts: %s", database, size, what), measured, target)
		if !met {
			t.Errorf("%s: %s misses the target, %s", what, measured, target)
		}
	}
	webhook := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	t.Cleanup(webhook.Close)
	v := s.serve("--webhook", webhook.URL)
	hosts := v.crowd(size, pace(t, &http.Transport{}))
	figure("new lists of packages", v.describe(hosts).String(), "none", true)
	quiet := v.reports(hosts, quietReports/size, nil)
	figure("reports", quiet.String(), "5000 a second", quiet.perSecond() >= 5000)

	// One host at each of a fifth of the sites has tried a release, some have failed it, and the rest ask for it in vain.
	s.publish("2", "two", "--waves", "10%,100%", "--bake", "24h", "--tolerate", "5%", "--only", "model=mk2", "--apart", "site")
	v.try(hosts[0], "2", "")
	v.inTurn(hosts[:size/5], 1, func(i int, h *simulated) error {
		if i == 0 || i%2 == 1 {
			return nil
		}
		reason := ""
		if i%100 == 2 {
			reason = fmt.Sprintf("health check web: 10.0.0.%d:80 answered 502", i%250)
		}
		if _, err := h.send(t, &fleet.Ask{Version: "2", Downloaded: true}); err != nil {
			return err
		}
		_, err := h.send(t, nil, h.end("2", reason))
		return err
	})
	figure("asking for a place", v.reports(hosts[size/5:], asksPerHost, &fleet.Ask{Version: "2"}).String(), "none", true)
	if r := s.rollout("2"); r.State != "running" || r.Admitted != size/10 {
		t.Fatalf("the rollout is not as the benchmark needs it: %+v", r)
	}
	slowest, which := v.slowestPage(hosts)
	figure("slowest page or search", fmt.Sprintf("%d ms, %s", slowest.Milliseconds(), which), "150 ms", slowest < 150*time.Millisecond)
	peak := v.peak()

	// The pace of the connections sets the rate here, so only the CPU time says something.
	v.withTLS(hosts)
	figure("a report on a new TLS connection", v.reports(hosts[:min(size, tlsReports)], 1, nil).each(), "none", true)
	peak = max(peak, v.peak())
	figure("peak memory", fmt.Sprintf("%d MiB", peak), "256 MiB", peak < 256)
	v.kill()
	s.fleet("hosts", "--search", "none") // as the last to close the database, it folds the log into the file
	if info, err := os.Stat(filepath.Join(s.dir, "data", "fleet.db")); err == nil {
		figure("database", fmt.Sprintf("%d MiB", info.Size()>>20), "none", true)
	}
}
