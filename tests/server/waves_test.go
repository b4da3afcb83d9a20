package server

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"holdfast/internal/feed/fleet"
	"holdfast/internal/testkit"
)

const workers = 48

// network sends each request to one of the servers, and loses some replies after the server has acted.
type network struct {
	http.Transport
	addresses []string

	mu     sync.Mutex
	random *rand.Rand
	loss   float64
	lost   int
}

func (n *network) RoundTrip(r *http.Request) (*http.Response, error) {
	n.mu.Lock()
	address, lose := n.addresses[n.random.IntN(len(n.addresses))], n.random.Float64() < n.loss
	if lose {
		n.lost++
	}
	n.mu.Unlock()
	r = r.Clone(r.Context())
	r.URL.Host = address
	resp, err := n.Transport.RoundTrip(r)
	if err == nil && lose {
		_, _ = io.Copy(io.Discard, resp.Body)
		return nil, errors.Join(errors.New("the reply was lost"), resp.Body.Close())
	}
	return resp, err
}

// crowd enrols many hosts at once.
func (v *server) crowd(size int, transport http.RoundTripper) []*simulated {
	v.t.Helper()
	hosts, invitation := make([]*simulated, size), v.invite("--uses", strconv.Itoa(size), "--label", "site=warehouse", "--label", "model=mk2")
	var g errgroup.Group
	g.SetLimit(workers)
	for i := range hosts {
		g.Go(func() (err error) {
			hosts[i], err = v.simulate(invitation, fmt.Sprintf("edge-%s-%d", fleet.Hash(strconv.Itoa(i))[:4], i), transport)
			return err
		})
	}
	v.check(g.Wait())
	return hosts
}

// TestABadReleaseStaysInItsWave counts, on the hosts' side, how many began the trial of a bad release.
// A seed picks the plan, the fault, the order of the hosts, the lost replies and when a server is killed.
func TestABadReleaseStaysInItsWave(t *testing.T) {
	t.Parallel()
	size, runs := 200, 3
	if os.Getenv("HOLDFAST_LONG") != "" {
		size, runs = 10_000, 50
	}
	for i, database := range []string{"one server on SQLite", "two servers on PostgreSQL"} {
		t.Run(database, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			if i == 1 {
				s.database = "--database=" + testkit.StartPostgres(t, "fsync=off").Database(t)
			}
			n := &network{Transport: http.Transport{MaxIdleConnsPerHost: workers}, random: rand.New(rand.NewPCG(0, 0))}
			var servers []*server
			for range i + 1 {
				servers = append(servers, s.serve())
				n.addresses = append(n.addresses, strings.TrimPrefix(servers[len(servers)-1].url, "http://"))
			}
			hosts := servers[0].crowd(size, n)
			for seed := i * runs; seed < (i+1)*runs && !t.Failed(); seed++ {
				newTrial(s, n, hosts, seed).run(servers)
			}
		})
	}
}

// trial is one bad release on its way through the fleet.
type trial struct {
	*site
	network *network
	seed    int
	version string
	// totals are the waves before the last, in hosts. The release fails on the host that begins it as number badFrom, and on all after.
	totals            []int
	tolerate, badFrom int
	// silent is set if it fails by silencing the host.
	silent bool
	// killAt is the number of the host at whose beginning a server is killed.
	killAt int

	queue                 chan *simulated
	began, asked          atomic.Int64
	halted, killed, ended atomic.Bool
	kill                  chan struct{}
}

func newTrial(s *site, n *network, hosts []*simulated, seed int) *trial {
	random := rand.New(rand.NewPCG(uint64(seed), 1))
	r := &trial{site: s, network: n, seed: seed, version: fmt.Sprint("2.", seed), tolerate: random.IntN(3), silent: seed%5 == 2}
	// The shares are of 200 hosts or 10,000, and come to about the same numbers.
	scale := min(1, 600/float64(len(hosts)))
	shares := []float64{float64(5+random.IntN(3)) * scale, float64(15+random.IntN(20)) * scale}
	r.totals = []int{1 + random.IntN(5)}
	plan := strconv.Itoa(r.totals[0])
	for _, share := range shares {
		r.totals = append(r.totals, int(share*float64(len(hosts))/100+0.5))
		plan += fmt.Sprintf(",%.2f%%", share)
	}
	r.badFrom = 1 + random.IntN(max(1, r.totals[seed%3]-r.tolerate))
	r.killAt = 1 + random.IntN(r.badFrom)
	r.queue, r.kill = make(chan *simulated, len(hosts)), make(chan struct{}, 1)
	for _, i := range random.Perm(len(hosts)) {
		r.queue <- hosts[i]
	}
	n.mu.Lock()
	n.random, n.loss, n.lost = random, 0.02+random.Float64()/5, 0
	n.mu.Unlock()
	deadline := "30m"
	if r.silent {
		deadline = "3s"
	}
	s.publish(r.version, r.version, "--waves", plan+",100%", "--bake", "0s", "--tolerate", strconv.Itoa(r.tolerate), "--deadline", deadline)
	return r
}

// limit is the size of the wave in which the failure that is one too many comes.
func (r *trial) limit() int {
	if r.badFrom == 1 {
		return max(r.totals[0], r.tolerate+1) // with no pass, the first wave never ends
	}
	for _, total := range r.totals {
		if r.badFrom+r.tolerate <= total {
			return total
		}
	}
	panic("the plan lets the release reach the last wave")
}

// insist sends a report until its reply arrives.
func (r *trial) insist(h *simulated, ask *fleet.Ask, events ...fleet.Event) bool {
	for !r.ended.Load() {
		if admitted, err := h.send(r.t, ask, events...); err == nil {
			return admitted
		}
		time.Sleep(10 * time.Millisecond)
	}
	return false
}

// poll is one host's turn at the feed. A host that is admitted goes on beside the others, who keep asking meanwhile.
func (r *trial) poll(h *simulated, trials *sync.WaitGroup) {
	r.asked.Add(1)
	if !r.insist(h, &fleet.Ask{Version: r.version}) {
		r.queue <- h
		return
	}
	trials.Go(func() {
		time.Sleep(rand.N(20 * time.Millisecond))
		wasHalted := r.halted.Load()
		if !r.insist(h, &fleet.Ask{Version: r.version, Downloaded: true}) {
			r.queue <- h
			return
		} else if wasHalted {
			r.t.Errorf("seed %d: %s was admitted after the halt", r.seed, h.Name)
		}
		number, reason := int(r.began.Add(1)), ""
		if number == r.killAt {
			// This host's trial stays open until the server is dead.
			for r.kill <- struct{}{}; !r.killed.Load() && !r.ended.Load(); {
				time.Sleep(10 * time.Millisecond)
			}
		}
		if number >= r.badFrom {
			reason = "its health check failed"
		}
		if time.Sleep(rand.N(100 * time.Millisecond)); reason == "" || !r.silent {
			r.insist(h, nil, h.end(r.version, reason))
		}
	})
}

func (r *trial) run(servers []*server) {
	var polling, trials sync.WaitGroup
	var enough atomic.Bool
	defer func() { enough.Store(true); r.ended.Store(true); polling.Wait(); trials.Wait() }()
	testkit.Eventually(r.t, "the rollout to begin", func() bool { return r.rollout(r.version).State != "" })
	for range workers {
		polling.Go(func() {
			for !enough.Load() {
				r.poll(<-r.queue, &trials)
				// Until the halt, the hosts ask slowly enough to leave the trials some of the processor.
				if !r.halted.Load() {
					time.Sleep(rand.N(200 * time.Millisecond))
				}
			}
		})
	}
	victim := servers[r.seed%len(servers)]
	testkit.Eventually(r.t, fmt.Sprint("seed ", r.seed, " to halt"), func() bool {
		select {
		case <-r.kill:
			victim.kill()
			r.killed.Store(true)
			victim.start()
		case <-time.After(200 * time.Millisecond):
			return r.rollout(r.version).State == "halted" && len(r.kill) == 0
		}
		return false
	})
	// After the halt 200 more hosts ask, and in every tenth run the whole fleet does.
	r.halted.Store(true)
	target := r.asked.Load() + 200
	if r.seed%10 == 0 {
		target += int64(cap(r.queue))
	}
	for r.asked.Load() < target {
		before := r.asked.Load()
		testkit.Eventually(r.t, "hosts to ask", func() bool { return r.asked.Load() >= min(target, before+200) })
	}
	enough.Store(true)
	polling.Wait()
	// A healthy host that the load made late can halt a silent run early, with the kill still to come.
	if r.silent {
		r.killed.Store(true)
	}
	trials.Wait()

	began, got := int(r.began.Load()), r.rollout(r.version)
	r.t.Logf("seed %d: waves %v, tolerating %d, bad from host %d, silent %t, %d replies lost: reached %d of at most %d",
		r.seed, r.totals, r.tolerate, r.badFrom, r.silent, r.network.lost, began, r.limit())
	switch {
	case began > r.limit() || got.State != "halted":
		r.t.Errorf("seed %d: it reached %d hosts, past the wave of %d: %+v", r.seed, began, r.limit(), got)
	case !r.silent && (!r.killed.Load() || got.Passed != r.badFrom-1 || got.Failed != began-got.Passed || got.Failed <= r.tolerate):
		r.t.Errorf("seed %d: %d hosts began and %d passed, but the server counts %+v", r.seed, began, r.badFrom-1, got)
	}
}
