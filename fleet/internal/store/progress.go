package store

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"time"

	"holdfast/fleet/internal/waves"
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
	// Hosts is how many of the channel's hosts reported in the last day.
	Hosts int `json:"hosts"`
	// Wave is the open one, counted from 1.
	Wave            int       `json:"wave"`
	Waves           []Wave    `json:"waves"`
	Tolerate        string    `json:"tolerate"`
	BakeSeconds     int64     `json:"bake_seconds"`
	DeadlineSeconds int64     `json:"deadline_seconds"`
	Started         time.Time `json:"started"`
	// Ended is set if the server no longer paces the release.
	Ended bool `json:"ended,omitempty"`
}

// Wave is one wave of a rollout. Size is the running total that Plan comes to.
type Wave struct {
	Plan string `json:"plan"`
	Size int    `json:"size"`
	waves.Tally
}

func (r *rollout) view(now time.Time) Rollout {
	state, reason := r.Shown()
	v := Rollout{
		Version: r.version, Channel: r.channel, State: state, Reason: cmp.Or(reason, r.Awaits(now)),
		Admitted: r.Total.Admitted(), Tally: r.Total, Hosts: r.Census.Hosts, Wave: r.Wave + 1,
		Tolerate: string(r.Plan.Tolerate), BakeSeconds: r.Plan.BakeSeconds, DeadlineSeconds: r.Plan.DeadlineSeconds,
		Started: r.Started, Ended: r.Ended != nil,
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

// Rollouts lists all rollouts, the newest first.
func (s *Store) Rollouts(ctx context.Context) ([]Rollout, error) {
	list := []Rollout{}
	err := s.read(ctx, func(q *queries) error {
		for _, r := range q.rollouts() {
			list = append(list, r.view(q.now))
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
}

// RolloutDetail adds to a rollout the hosts that have not passed.
type RolloutDetail struct {
	Rollout
	Failures []Group `json:"failures"`
	Excuses  []Group `json:"excuses"`
	Underway []Group `json:"underway"`
}

// Rollout returns one rollout.
func (s *Store) Rollout(ctx context.Context, channel, version string) (d RolloutDetail, err error) {
	err = s.read(ctx, func(q *queries) error {
		for _, r := range q.rollouts() {
			if r.channel == channel && r.version == version {
				d = RolloutDetail{r.view(q.now), q.groups(r.id, waves.Failed), q.groups(r.id, waves.Excused),
					append(q.groups(r.id, waves.OnTrial), q.groups(r.id, waves.Downloading)...)}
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

// groups returns the hosts at one stage by their reason, the largest group first.
func (q *queries) groups(rollout int64, stage waves.Stage) []Group {
	groups, index := []Group{}, map[string]int{}
	var reason, name string
	q.each(into{&reason, &name}, func() {
		key := varying.ReplaceAllString(reason, "0")
		i, ok := index[key]
		if !ok {
			i, index[key] = len(groups), len(groups)
			groups = append(groups, Group{Reason: cmp.Or(reason, string(stage)), Names: []string{}})
		}
		g := &groups[i]
		if g.Hosts++; name != "" && len(g.Names) < namesShown {
			g.Names = append(g.Names, name)
		}
	}, "SELECT reason, coalesce(name, '') FROM places LEFT JOIN hosts ON id = host WHERE rollout = $1 AND stage = $2 LIMIT $3", rollout, string(stage), groupedLimit)
	slices.SortStableFunc(groups, func(a, b Group) int { return b.Hosts - a.Hosts })
	return groups[:min(len(groups), groupsShown)]
}
