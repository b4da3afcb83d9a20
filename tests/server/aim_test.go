package server

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"holdfast/internal/feed/fleet"
	"holdfast/internal/testkit"
)

// TestAimedRolloutsKeepToTheirHosts judges on the hosts' side which of them begin a trial, and beside whom. A seed
// picks the labels, the plan, the hosts that are sick or will fail, the share of lost replies, and when a server is killed.
func TestAimedRolloutsKeepToTheirHosts(t *testing.T) {
	t.Parallel()
	runs := 2
	if os.Getenv("HOLDFAST_LONG") != "" {
		runs = 50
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
				v := s.serve()
				servers = append(servers, v)
				n.addresses = append(n.addresses, strings.TrimPrefix(v.url, "http://"))
			}
			hosts := servers[0].crowd(24, n)
			token := s.token("operator")
			for seed := i * runs; seed < (i+1)*runs && !t.Failed(); seed++ {
				newAimedRun(servers, n, hosts, token, seed).run()
			}
		})
	}
}

// box is a host in one aimed rollout. The run's lock guards all that changes.
type box struct {
	*simulated
	site              string
	meant, willFail   bool
	sick              bool
	onTrial, finished bool
}

type aimedRun struct {
	*site
	servers []*server
	network *network
	token   string
	seed    int
	version string

	mu    sync.Mutex
	boxes []*box
	// The trial that begins as number killAt stays open until a server has been killed.
	began, killAt int
	kill, killed  chan struct{}
}

func newAimedRun(servers []*server, n *network, hosts []*simulated, token string, seed int) *aimedRun {
	random := rand.New(rand.NewPCG(uint64(seed), 25))
	r := &aimedRun{
		site: servers[0].site, servers: servers, network: n, token: token, seed: seed, version: fmt.Sprint("2.", seed),
		killAt: 1 + random.IntN(3), kill: make(chan struct{}), killed: make(chan struct{}),
	}
	n.mu.Lock()
	n.random = rand.New(rand.NewPCG(uint64(seed), 26))
	n.loss = 0.02 + random.Float64()/5
	n.lost = 0
	n.mu.Unlock()
	sites := 3 + random.IntN(8)
	for i, h := range hosts {
		b := &box{simulated: h, site: "sound"}
		customer, model := "acme", "v2"
		// Three hosts of one site are meant and stay well, so that each run has turns to take, and a pass.
		if i >= 3 {
			b.site = fmt.Sprint("s", random.IntN(sites))
			customer = []string{"acme", "acme", "acme", "acme2"}[random.IntN(4)]
			model = []string{"v1", "v2", "v2", "v11"}[random.IntN(4)]
			b.sick = random.IntN(8) == 0
			b.willFail = !b.sick && random.IntN(8) == 0
		}
		b.meant = customer == "acme" && model != "v1"
		labels := fmt.Sprintf(`{"set":{"site":%q,"customer":%q,"model":%q}}`, b.site, customer, model)
		servers[0].answers(200, "", "POST", "/api/v1/hosts/"+h.Name+"/labels", labels, bearer(token)...)
		h.standing.State = "good"
		if b.sick {
			h.standing.State = "unhealthy"
		}
		r.insist(b)
		r.boxes = append(r.boxes, b)
	}
	plan := []string{"100%", "1,100%", "2,40%,100%"}[random.IntN(3)]
	r.publish(r.version, r.version, "--deltas", "0", "--waves", plan, "--tolerate", "24", "--only", "customer=acme,model!=v1", "--apart", "site")
	return r
}

// pause stands for a host's work, or the time between its polls.
func pause(ctx context.Context, longest time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(rand.N(longest)):
	}
}

// insist sends a report until its reply arrives.
func (r *aimedRun) insist(b *box) {
	for ctx := r.t.Context(); ctx.Err() == nil; pause(ctx, 40*time.Millisecond) {
		if _, err := b.send(r.t, nil); err == nil {
			return
		}
	}
}

// live is what a supervisor does. To a host, a lost reply is a no.
func (r *aimedRun) live(ctx context.Context, b *box) {
	asks := func(downloaded bool) bool {
		admitted, _ := b.send(r.t, &fleet.Ask{Version: r.version, Downloaded: downloaded})
		return admitted
	}
	for !asks(false) || !asks(true) {
		if pause(ctx, 300*time.Millisecond); ctx.Err() != nil {
			return
		}
	}
	if r.begin(b) == r.killAt {
		close(r.kill)
		select {
		case <-r.killed:
		case <-ctx.Done():
		}
	}
	pause(ctx, 150*time.Millisecond)
	reason := ""
	if b.willFail {
		reason = "its health check failed"
	}
	b.end(r.version, reason)
	b.standing.State = "good"
	r.mu.Lock()
	b.onTrial = false
	b.sick = false
	b.finished = true
	r.mu.Unlock()
	// The last host's report must arrive even if the run ends meanwhile.
	r.insist(b)
}

// inTrouble returns a host of the same site that must keep b from the release, or nil.
func (r *aimedRun) inTrouble(b *box) *box {
	for _, other := range r.boxes {
		failed := other.finished && other.willFail
		if other != b && other.site == b.site && (failed || (other.sick && !b.sick)) {
			return other
		}
	}
	return nil
}

// begin is the moment at which a host changes. It returns how many have.
func (r *aimedRun) begin(b *box) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !b.meant {
		r.t.Errorf("seed %d: %s began, and the release is not meant for it", r.seed, b.Name)
	}
	if slices.ContainsFunc(r.boxes, func(other *box) bool { return other.site == b.site && other.onTrial }) {
		r.t.Errorf("seed %d: two hosts of %s are on trial", r.seed, b.site)
	}
	if other := r.inTrouble(b); other != nil {
		r.t.Errorf("seed %d: %s began beside %s, which is sick or has failed", r.seed, b.Name, other.Name)
	}
	b.onTrial = true
	r.began++
	return r.began
}

// reachedAll reports whether each host that may have the release has ended its trial.
func (r *aimedRun) reachedAll() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !slices.ContainsFunc(r.boxes, func(b *box) bool {
		return b.onTrial || (b.meant && !b.finished && r.inTrouble(b) == nil)
	})
}

func (r *aimedRun) run() {
	ctx, stop := context.WithCancel(r.t.Context())
	defer stop()
	var living sync.WaitGroup
	for _, b := range r.boxes {
		living.Go(func() { r.live(ctx, b) })
	}
	select {
	case <-r.kill:
	case <-time.After(testkit.Patience):
		r.t.Fatalf("seed %d: too few hosts began: %+v", r.seed, r.rollout(r.version))
	}
	victim := r.servers[r.seed%len(r.servers)]
	victim.kill()
	close(r.killed)
	victim.start()
	testkit.Eventually(r.t, fmt.Sprint("seed ", r.seed, " to reach its hosts"), r.reachedAll)
	var got rollout
	testkit.Eventually(r.t, fmt.Sprint("seed ", r.seed, " to complete"), func() bool {
		got = decode[rollout](r.site, victim.answers(200, "", "GET", "/api/v1/rollouts/stable/"+r.version, "", bearer(r.token)...))
		return got.State == "complete" && got.Passed+got.Failed == got.Admitted
	})
	stop()
	living.Wait()
	if got.Admitted != r.began {
		r.t.Errorf("seed %d: %d hosts began, but the server counts %+v", r.seed, r.began, got)
	}
	r.t.Logf("seed %d: %d passed, %d failed, %d replies lost", r.seed, got.Passed, got.Failed, r.network.lost)
}

func TestRealHostsOfASiteTakeTurnsAndOthersAreLeftOut(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	v := s.serve()
	invitation := v.invite("--uses", "2", "--label", "customer=acme", "--label", "site=cork")
	pair := []*host{s.newHost("a").enrol(invitation).boot(), s.newHost("b").enrol(invitation).boot()}
	other := s.newHost("other").enrol(v.invite()).boot()
	s.publish("1", "one", "--waves", "100%", "--apart", "site") // hosts that have no release yet must not wait for each other
	for _, h := range append(pair, other) {
		h.runs("1", "one")
	}
	s.publish("2", "broken", "--waves", "100%", "--tolerate", "5", "--only", "customer=acme", "--apart", "site")
	s.awaitRollout("2", "to keep a host back", func(r rollout) bool { return strings.Contains(r.Reason, "keeping back 1 host") })
	if out := other.holdfast("update"); !strings.Contains(out, "only for hosts with customer=acme") {
		t.Errorf("update said: %s", out)
	}
	if pair[0].met("2") == pair[1].met("2") {
		t.Fatal("the bad release must reach one host of the site")
	}
	s.publish("3", "three", "--waves", "100%", "--only", "customer=acme", "--apart", "site")
	s.fleet("rollouts", "--wait", "3")
	pair[0].runs("3", "three")
	pair[1].runs("3", "three")
	if other.met("2") || other.met("3") {
		t.Error("the other customer's host has met a release")
	}
}

func TestAnAimIsSignedKeptAndNeverLostUnnoticed(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.publish("2", "two", "--waves", "100%", "--only", " customer = acme ", "--apart", "site")
	release := func(status int, words string, args ...string) {
		t.Helper()
		s.refuses(s.command("holdfast", slices.Concat([]string{"release"}, args, []string{"--feed=feed", "--key=release.key"})...), status, words)
	}
	for flag, words := range map[string]string{
		"--only=": "K=V or K!=V", "--only=model!=": "no value for model", "--only=a=1,a=2": "can match no host",
		"--apart=": "one label", "--apart=site=cork": "one label", "--apart=site,rack": "one label",
	} {
		release(2, words, "publish", "2", "--waves=100%", flag)
	}
	release(2, "need --waves", "publish", "2", "--only=a=1")
	release(2, "one label", "publish", "2", "--waves=100%", "--apart=site", "--apart=rack")
	release(0, "only where customer=acme,model!=v1", "publish", "2", "--waves=100%", "--only=customer=acme", "--only=model!=v1")
	release(0, "only where customer=acme, one", "publish", "2", "--waves=100%", "--only=customer=acme")
	release(0, "1,100% (bake 0s, tolerate 0, deadline 30m0s), only where customer=acme, one host of each site", "publish", "2", "--waves=1,100%")
	release(0, "was only for hosts with customer=acme, and is not so in beta", "promote", "2", "--from=stable", "--to=beta", "--waves=100%")
	release(0, "only where model=v2", "promote", "2", "--from=stable", "--to=beta", "--waves=100%", "--only=model=v2")
	release(0, "was only for hosts with model=v2", "rollout", "2", "50", "--channel=beta")

	// A server that knows no aim admits nobody, and such a publisher leaves it as it is.
	s.fleetProgram = testkit.FirstFleet(t, "holdfast-fleet")
	v := s.serve()
	s.awaitRollout("2", "to be refused", func(r rollout) bool { return strings.Contains(r.Reason, "cannot follow the plan") })
	v.kill()
	refresh := s.command("holdfast", "release", "refresh", "--feed=feed", "--key=release.key")
	refresh.Path = testkit.FirstFleet(t, "holdfast")
	s.refuses(refresh, 0, "")
	shown := func() string { return s.must("holdfast", "release", "show", "--feed=feed", "--key=release.pub") }
	if out := shown(); !strings.Contains(out, "waves of 1,100% (bake 0s, tolerate 0, deadline 30m0s), only where customer=acme, one host") {
		t.Errorf("after the refresh: %s", out)
	}
	release(0, "was only for hosts with customer=acme", "publish", "2", "--waves=2,100%", "--only=all", "--apart=none")
	if out := shown(); !strings.Contains(out, "waves of 2,100%") || strings.Contains(out, "acme") || strings.Contains(out, "site") {
		t.Errorf("with no aim: %s", out)
	}
}
