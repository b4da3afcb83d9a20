package server

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"holdfast/internal/feed/fleet"
	"holdfast/internal/testkit"
)

const (
	benchWorkers = 128
	benchSpan    = 15 * time.Second
)

// rate has the hosts report in turn, as fast as the server answers, and returns the reports a second.
func (v *server) rate(hosts []*simulated, ask *fleet.Ask) (perSecond float64, measured string) {
	var sent atomic.Int64
	var g errgroup.Group
	began, used := time.Now(), v.processor()
	for part := range slices.Chunk(hosts, max(1, len(hosts)/benchWorkers)) {
		g.Go(func() error {
			for i := 0; time.Since(began) < benchSpan; i++ {
				if _, err := part[i%len(part)].send(v.t, ask); err != nil {
					return err
				}
				sent.Add(1)
			}
			return nil
		})
	}
	v.check(g.Wait())
	perSecond = float64(sent.Load()) / time.Since(began).Seconds()
	return perSecond, fmt.Sprintf("%.0f a second, %d µs of the server's CPU each", perSecond, (v.processor()-used).Microseconds()/sent.Load())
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
	const senders = 16
	for part := range slices.Chunk(hosts, max(1, len(hosts)/senders)) {
		g.Go(func() (err error) {
			tick := time.NewTicker(5 * time.Minute / time.Duration(len(part)))
			defer tick.Stop()
			for i := 0; err == nil && !done.Load(); i++ {
				<-tick.C
				_, err = part[i%len(part)].send(v.t, nil)
			}
			return err
		})
	}
	browser, _ := v.logIn(v.token("viewer"))
	for _, path := range []string{
		"/", "/hosts", "/hosts?after=edge-f", "/hosts?q=no-such-host", "/hosts?q=warehouse", "/hosts?attention=true", "/hosts?state=silent",
		"/hosts?label=site%3Dnone", "/hosts/" + hosts[0].Name, "/rollouts", "/rollouts/stable/2", "/log",
	} {
		var worst time.Duration
		for range 5 {
			began := time.Now()
			v.answers(200, "</html>", "GET", path, "", browser...)
			worst = max(worst, time.Since(began))
		}
		if v.t.Logf("%s: %s", path, worst); worst > slowest {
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
	for _, h := range hosts {
		h.Server, h.Transport = v.url, transport
	}
}

// TestBenchServer measures one server with 100,000 hosts, or BENCH_HOSTS. The hosts, and PostgreSQL, share its cores.
func TestBenchServer(t *testing.T) {
	testkit.Long(t, "HOLDFAST_BENCH")
	size, err := strconv.Atoi(cmp.Or(os.Getenv("BENCH_HOSTS"), "100000"))
	if err != nil {
		t.Fatal(err)
	}
	for _, database := range []string{"SQLite", "PostgreSQL"} {
		t.Run(database, func(t *testing.T) {
			s := newSite(t)
			if database == "PostgreSQL" {
				s.database = "--database=" + testkit.StartPostgres(t).Database(t)
			}
			// The targets are for SQLite.
			figure := func(what, measured, target string, met bool) {
				if database != "SQLite" {
					target, met = "none", true
				}
				if testkit.Figure(fmt.Sprintf("fleet server, %s: %s", database, what), measured, target); !met {
					t.Errorf("%s: %s misses the target, %s", what, measured, target)
				}
			}
			v := s.serve()
			hosts := v.crowd(size, &http.Transport{MaxIdleConnsPerHost: 2 * benchWorkers})
			quiet, measured := v.rate(hosts, nil)
			figure(fmt.Sprintf("reports of %d hosts", size), measured, "3000 a second", quiet >= 3000)

			// A tenth of the fleet has tried a release, some have failed it, and the rest ask for it in vain.
			s.publish("2", "two", "--waves", "10%,100%", "--bake", "24h", "--tolerate", "5%")
			v.try(hosts[0], "2", "")
			var g errgroup.Group
			g.SetLimit(benchWorkers)
			for i, h := range hosts[1 : size/10] {
				g.Go(func() error {
					reason := map[bool]string{true: fmt.Sprintf("health check web: 10.0.0.%d:80 answered 502", i%250)}[i%50 == 0]
					_, err1 := h.send(t, &fleet.Ask{Version: "2", Downloaded: true})
					_, err2 := h.send(t, nil, h.end("2", reason))
					return cmp.Or(err1, err2)
				})
			}
			s.check(g.Wait())
			_, measured = v.rate(hosts[size/10:], &fleet.Ask{Version: "2"})
			figure("asking for a place", measured, "none", true)
			if r := s.rollout("2"); r.State != "running" || r.Admitted != size/10 {
				t.Fatalf("the rollout is not as the benchmark needs it: %+v", r)
			}
			slowest, which := v.slowestPage(hosts)
			figure("slowest page", fmt.Sprintf("%d ms, %s", slowest.Milliseconds(), which), "300 ms", slowest < 300*time.Millisecond)
			peak := v.peak()

			v.withTLS(hosts)
			_, measured = v.rate(hosts, nil)
			figure("a new TLS connection each", measured, "none", true)
			peak = max(peak, v.peak())
			figure("peak memory", fmt.Sprintf("%d MiB", peak), "256 MiB", peak < 256)
			if info, err := os.Stat(filepath.Join(s.dir, "data", "fleet.db")); err == nil {
				figure("database", fmt.Sprintf("%d MiB", info.Size()>>20), "none", true)
			}
		})
	}
}
