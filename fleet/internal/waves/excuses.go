package waves

import (
	"fmt"
	"slices"
	"time"
)

// excusedLimit is how many hosts in a row may be excused before the release itself is suspected.
const excusedLimit = 3

// Excuses are the hosts that were held up since the last pass, the opening of the wave, or a resume.
type Excuses struct {
	// Hosts holds the ids of the first excusedLimit of them.
	Hosts []int64 `json:"hosts"`
	// Since is when the first was excused, and Last is why the latest was.
	Since time.Time `json:"since"`
	Last  string    `json:"last"`
}

// excuse takes the place from a host that something has held up. Each host blames itself
// for a missing value or a mirror that is down, so only the server can see that all of them are.
func (r *Rollout) excuse(p *Place, reason string, now time.Time) {
	if p.Stage == Excused {
		return
	}
	r.move(p, Excused, reason, now)
	r.countExcuse(p, now)
}

// countExcuse notes a host that has had its turn, and has shown nothing about the release.
func (r *Rollout) countExcuse(p *Place, now time.Time) {
	if r.State != Running {
		return
	}
	e := &r.Excuses
	if len(e.Hosts) == 0 {
		e.Since = now
	}
	if len(e.Hosts) < excusedLimit && !slices.Contains(e.Hosts, p.Host) {
		e.Hosts = append(e.Hosts, p.Host)
	}
	e.Last = p.Reason
	if r.Total.Passed == 0 {
		r.judgeExcuses(now)
	}
}

// candidates is how many hosts the open wave can choose from.
func (r *Rollout) candidates() int {
	if r.CanariesOnly() {
		return r.Census.Canaries
	}
	return r.Census.Hosts
}

// judgeExcuses halts a rollout that holds up every host that tries it. If the open wave has too
// few hosts to choose from to reach the limit, they get two deadlines in which to try again.
func (r *Rollout) judgeExcuses(now time.Time) {
	e := r.Excuses
	allTried := len(e.Hosts) > 0 && len(e.Hosts) >= r.candidates()
	switch {
	case len(e.Hosts) >= excusedLimit:
		const why = "%s in a row were excused, and none has passed; the last because %s"
		r.Halt(fmt.Sprintf(why, Hosts(len(e.Hosts)), e.Last))
	case allTried && now.Sub(e.Since) >= 2*r.Plan.Deadline():
		r.Halt("every host that the wave admits was excused, and none has passed; the last because " + e.Last)
	}
}
