package store

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"time"

	"holdfast/fleet/internal/waves"
	"holdfast/internal/feed"
	"holdfast/internal/feed/fleet"
)

const (
	// For each stage, a rollout shows up to groupsShown groups of hosts, and up to namesShown names in each.
	groupsShown = 20
	namesShown  = 10
	// groupedLimit is how many hosts of one stage are read to make the groups.
	groupedLimit = 2000
)

// Rollout is a rollout as people and programs see it.
type Rollout struct {
	Version string      `json:"version"`
	Channel string      `json:"channel"`
	State   waves.State `json:"state"`
	// Reason says why it halted, or what it waits for.
	Reason   string `json:"reason,omitempty"`
	Admitted int    `json:"admitted"`
	waves.Tally
	// Hosts is how many of the hosts that it is for reported in the last day.
	Hosts int `json:"hosts"`
	// Wave is the open one, counted from 1.
	Wave            int       `json:"wave"`
	Waves           []Wave    `json:"waves"`
	Tolerate        string    `json:"tolerate"`
	BakeSeconds     int64     `json:"bake_seconds"`
	DeadlineSeconds int64     `json:"deadline_seconds"`
	Started         time.Time `json:"started"`
	// Only and Apart are as in the plan.
	Only  string `json:"only,omitempty"`
	Apart string `json:"apart,omitempty"`
	// Ended is set if the server no longer paces the release.
	Ended bool `json:"ended,omitempty"`
	// Revoked is set if that is because it was revoked.
	Revoked bool `json:"revoked,omitempty"`
	// SupersededBy is set if it has halted, and that later version has been let out to all of its hosts.
	SupersededBy string `json:"superseded_by,omitempty"`
	// Resumed is when an operator last resumed it. The Forgiven hosts had failed by then, and no longer count.
	Resumed  time.Time `json:"resumed,omitzero"`
	Forgiven int       `json:"forgiven,omitempty"`
	// HaltKey changes with each halt, and with each further failure.
	HaltKey string `json:"-"`
}

// Status is the word that people see for a rollout's state.
// One that has ended is not merely halted: it cannot be resumed.
func (r Rollout) Status() string {
	switch {
	case r.Revoked:
		return "revoked"
	case r.Ended && r.State == waves.Halted:
		return "ended"
	case r.SupersededBy != "":
		return "superseded"
	}
	return string(r.State)
}

func (r *rollout) haltKey() string {
	return fleet.Hash(fmt.Sprint(r.Reason, r.Total.Failed, ms(r.Resumed)))[:16]
}

// Wave is one wave of a rollout. Size is the running total that Plan comes to.
type Wave struct {
	Plan string `json:"plan"`
	Size int    `json:"size"`
	waves.Tally
}

func (r *rollout) view(now time.Time) Rollout {
	state, reason := r.Shown()
	if reason == "" {
		reason = r.Awaits(now)
	}
	v := Rollout{
		Version:         r.version,
		Channel:         r.channel,
		State:           state,
		Reason:          reason,
		Admitted:        r.Total.Admitted(),
		Tally:           r.Total,
		Hosts:           r.Census.Hosts,
		Wave:            r.Wave + 1,
		Tolerate:        string(r.Plan.Tolerate),
		BakeSeconds:     r.Plan.BakeSeconds,
		DeadlineSeconds: r.Plan.DeadlineSeconds,
		Started:         r.Started,
		Only:            r.Plan.Only,
		Apart:           r.Plan.Apart,
		Ended:           r.Ended != nil,
		Revoked:         r.revoked(),
		Resumed:         r.Resumed.UTC(),
		Forgiven:        r.Forgiven,
		HaltKey:         r.haltKey(),
	}
	for i, size := range r.Plan.Sizes {
		w := Wave{Plan: string(size), Size: r.Size(i)}
		if i < len(r.ByWave) {
			w.Tally = r.ByWave[i]
		}
		v.Waves = append(v.Waves, w)
	}
	return v
}

// viewAmong is view with what follows from the later rollouts.
func (r *rollout) viewAmong(later []*rollout, now time.Time) Rollout {
	v := r.view(now)
	if v.State != waves.Halted || v.Ended {
		return v
	}
	v.SupersededBy = r.Overtaken
	for _, other := range later {
		state, _ := other.Shown()
		sameHosts := other.channel == r.channel && (other.Plan.Only == "" || other.Plan.Only == r.Plan.Only)
		reachesAll := other.Ended != nil || slices.ContainsFunc(other.Plan.Sizes, feed.Amount.Everyone)
		if state == waves.Complete && sameHosts && reachesAll {
			v.SupersededBy = other.version
		}
	}
	return v
}

// Rollouts lists all rollouts, the newest first.
func (s *Store) Rollouts(ctx context.Context) ([]Rollout, error) {
	list := []Rollout{}
	err := s.read(ctx, func(q *queries) error {
		all := q.rollouts()
		for i, r := range all {
			list = append(list, r.viewAmong(all[:i], q.now))
		}
		return nil
	})
	return list, err
}

// Group is the hosts that share a reason. Names holds the first few.
type Group struct {
	Reason string   `json:"reason"`
	Hosts  int      `json:"hosts"`
	Names  []string `json:"names"`
	// Evidence is set only in a RolloutDetail, and only if one of the hosts has sent some.
	Evidence *Example `json:"evidence,omitempty"`
	// Stage and Key pick the group's hosts in a MemberFilter.
	Stage waves.Stage `json:"-"`
	Key   string      `json:"-"`
}

// RolloutDetail adds to a rollout the hosts that have not passed.
type RolloutDetail struct {
	Rollout
	Failures []Group `json:"failures"`
	Excuses  []Group `json:"excuses"`
	Underway []Group `json:"underway"`
	// UnprovenHosts were sick before the release changed them.
	UnprovenHosts []Group `json:"unproven_hosts"`
	// KeptBack wait until another host, from which they are kept apart, has been mended.
	KeptBack []Group `json:"kept_back"`
}

// Rollout returns one rollout.
func (s *Store) Rollout(ctx context.Context, channel, version string) (d RolloutDetail, err error) {
	err = s.read(ctx, func(q *queries) error {
		all := q.rollouts()
		for i, r := range all {
			if r.channel == channel && r.version == version {
				d = RolloutDetail{
					Rollout:       r.viewAmong(all[:i], q.now),
					Failures:      q.groups(r.id, waves.Failed),
					Excuses:       q.groups(r.id, waves.Excused),
					Underway:      append(q.groups(r.id, waves.OnTrial), q.groups(r.id, waves.Downloading)...),
					UnprovenHosts: q.groups(r.id, waves.Unproven),
					KeptBack:      q.keptBackGroups(r),
				}
				q.addExamples(r, d.Failures, d.Excuses, d.UnprovenHosts)
				return nil
			}
		}
		return NoRollout(version)
	})
	return d, err
}

// varying matches addresses, ports, process ids and times, in which one fault differs from host to host.
// Shorter numbers, such as an exit status or an HTTP status, tell faults apart.
var varying = regexp.MustCompile(`\d+([.:]\d+)+|\d{4,}`)

func groupKey(reason string) string { return fleet.Hash(varying.ReplaceAllString(reason, "0"))[:12] }

// grouping gathers hosts by their reason.
type grouping struct {
	groups []Group
	index  map[string]int
}

// add counts a host into the group with a key. The group's first host gives it its reason.
func (g *grouping) add(key, reason, name string) {
	i, ok := g.index[key]
	if !ok {
		if g.index == nil {
			g.index = map[string]int{}
		}
		i = len(g.groups)
		g.index[key] = i
		g.groups = append(g.groups, Group{Reason: reason, Names: []string{}, Key: key})
	}
	group := &g.groups[i]
	group.Hosts++
	if name != "" && len(group.Names) < namesShown {
		group.Names = append(group.Names, name)
	}
}

// largest returns the groups that are shown, the largest first.
func (g *grouping) largest() []Group {
	slices.SortStableFunc(g.groups, func(a, b Group) int { return b.Hosts - a.Hosts })
	return append([]Group{}, g.groups[:min(len(g.groups), groupsShown)]...)
}

// groups returns the hosts at one stage by their reason.
func (q *queries) groups(rollout int64, stage waves.Stage) []Group {
	var gathered grouping
	var reason, name string
	add := func() { gathered.add(groupKey(reason), cmp.Or(reason, string(stage)), name) }
	const query = `SELECT reason, coalesce(name, '') FROM places LEFT JOIN hosts ON id = host
		WHERE rollout = $1 AND stage = $2 LIMIT $3`
	q.each(into{&reason, &name}, add, query, rollout, string(stage), groupedLimit)
	groups := gathered.largest()
	for i := range groups {
		groups[i].Stage = stage
	}
	return groups
}
