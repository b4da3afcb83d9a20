// Package waves holds the rules of a rollout, as functions from data to data.
// It reads no clock and no database. The store calls it under one lock, and saves what changed.
package waves

import (
	"fmt"
	"slices"
	"time"

	"holdfast/internal/feed"
)

// State is where a rollout stands.
type State string

// The states.
const (
	Running  State = "running"
	Halted   State = "halted"
	Complete State = "complete"
)

// Tally counts hosts by their stage.
type Tally struct {
	Downloading int `json:"downloading"`
	OnTrial     int `json:"on_trial"`
	Passed      int `json:"passed"`
	Failed      int `json:"failed"`
	Excused     int `json:"excused"`
	Unproven    int `json:"unproven"`
}

// Admitted counts the hosts that hold a place.
func (t Tally) Admitted() int { return t.pending() + t.Passed + t.Failed + t.Unproven }

func (t Tally) pending() int { return t.Downloading + t.OnTrial }

func (t *Tally) add(stage Stage, n int) {
	switch stage {
	case Downloading:
		t.Downloading += n
	case OnTrial:
		t.OnTrial += n
	case Passed:
		t.Passed += n
	case Failed:
		t.Failed += n
	case Excused:
		t.Excused += n
	case Unproven:
		t.Unproven += n
	}
}

// Census is what a rollout needs to know of all the hosts that it is for.
type Census struct {
	// Hosts reported in the last day, and Canaries in the last hour. A canary that will never ask is left out.
	Hosts    int `json:"hosts"`
	Canaries int `json:"canaries"`
	// KeptBack wait until another host, from which they are kept apart, has been mended.
	KeptBack int `json:"kept_back,omitempty"`
}

// Rollout is the progress of one version in one channel. It is stored as JSON.
type Rollout struct {
	Plan    feed.Waves `json:"plan"`
	Started time.Time  `json:"started"`
	// Serial is that of the first index in which a server saw the plan.
	Serial int64 `json:"serial"`
	State  State `json:"state"`
	// Reason says why the rollout halted.
	Reason string `json:"reason,omitempty"`
	// Ended is set while the server does not pace the release, as when it was revoked or given a percentage.
	Ended *Ending `json:"ended,omitempty"`
	// Wave is the open one, counted from 0.
	Wave   int    `json:"wave"`
	Census Census `json:"census"`
	Total  Tally  `json:"total"`
	// ByWave counts each host in the wave that admitted it. It grows as waves admit hosts.
	ByWave []Tally `json:"by_wave"`
	// PassedOutside is how many hosts had passed that a change of the aim has left out. They fill no wave.
	PassedOutside int `json:"passed_outside,omitempty"`
	// Forgiven is how many hosts had failed when an operator last resumed the rollout.
	Forgiven int       `json:"forgiven,omitempty"`
	LastPass time.Time `json:"last_pass,omitzero"`
	// HeardAfter is the end of a bake after which each host of the open wave has reported.
	HeardAfter time.Time `json:"heard_after,omitzero"`
	Excuses    Excuses   `json:"excuses,omitzero"`
	// Resumed is when an operator last resumed the rollout.
	Resumed time.Time `json:"resumed,omitzero"`
	// UnprovenAtResume is how many hosts were unproven then.
	UnprovenAtResume int `json:"unproven_at_resume,omitempty"`
	// RetriedInHalt is how many failed hosts were retried during the present halt.
	RetriedInHalt int `json:"retried_in_halt,omitempty"`
	// Overtaken is a later version that the feed offers to every host, without waves.
	Overtaken string `json:"overtaken,omitempty"`
}

// Ending is the state and the reason that are shown for a rollout which the server no longer paces.
type Ending struct {
	State  State  `json:"state"`
	Reason string `json:"reason"`
	// Revoked is set if the release was revoked. No later index takes that back.
	Revoked bool `json:"revoked,omitempty"`
}

// Shown returns the state and reason that an operator sees.
func (r *Rollout) Shown() (State, string) {
	if r.Ended != nil {
		return r.Ended.State, r.Ended.Reason
	}
	if r.RetriedInHalt > 0 {
		const retried = "%s; the halt stays until it is resumed, although %s had a retry since"
		return r.State, fmt.Sprintf(retried, r.Reason, Hosts(r.RetriedInHalt))
	}
	return r.State, r.Reason
}

// running reports whether the server paces the rollout, and it has neither halted nor completed.
func (r *Rollout) running() bool { return r.State == Running && r.Ended == nil }

// Follow takes the plan that the index now has. A halt outlasts any change of plan.
func (r *Rollout) Follow(plan feed.Waves) {
	if r.State == Complete && !slices.Equal(plan.Sizes, r.Plan.Sizes) {
		r.State = Running
	}
	if plan.Only != r.Plan.Only {
		// Hosts that are new to it must not all meet the last wave.
		r.Wave = 0
		if r.State == Complete {
			r.State = Running
		}
	}
	r.Plan = plan
	r.Ended = nil
	r.Wave = min(r.Wave, len(plan.Sizes)-1)
}

// Size returns how many hosts may hold a place while a wave is open.
// A share is rounded up, and no wave is smaller than an earlier one.
func (r *Rollout) Size(wave int) int {
	size := 1
	for _, a := range r.Plan.Sizes[:wave+1] {
		size = max(size, a.AtLeast(r.Census.Hosts))
	}
	return size
}

// everyone reports whether the open wave is 100%. Such a wave is never full, so it admits hosts that the census missed.
func (r *Rollout) everyone() bool { return r.Plan.Sizes[r.Wave].Everyone() }

func (r *Rollout) full() bool {
	return !r.everyone() && r.Total.Admitted()-r.PassedOutside >= r.Size(r.Wave)
}

func (r *Rollout) somePassed() bool { return r.Total.Passed > r.PassedOutside }

// hasRoom reports whether one more host may have a place. A full wave in which all
// failed, and were tolerated or forgiven, admits one at a time, or it could never end.
func (r *Rollout) hasRoom() bool {
	if !r.full() {
		return true
	}
	return !r.somePassed() && r.Total.pending() == 0 && !r.lacksProof()
}

// CanariesOnly reports whether the open wave admits only canaries.
func (r *Rollout) CanariesOnly() bool {
	return r.State != Complete && r.Wave == 0 && r.Census.Canaries > 0
}

// Settled reports whether the open wave's hosts have all ended their trials, one at least has passed, and it is baked.
func (r *Rollout) Settled(now time.Time) bool {
	tried := r.Total.pending() == 0 && r.somePassed()
	baked := !now.Before(r.Baked()) && r.heard()
	return r.running() && tried && baked
}

// Advance opens the next wave, or completes the rollout, if it is time.
// nobodyLeft says that no host which the open wave would admit is still to ask.
func (r *Rollout) Advance(now time.Time, nobodyLeft bool) bool {
	r.judgeUnproven()
	filled := r.full() || nobodyLeft
	if !r.Settled(now) || !filled {
		return false
	}
	// If the wave admitted fewer hosts than planned, a tolerance that is a share allows fewer failures too.
	r.judge(r.Total.Admitted())
	if r.Wave < len(r.ByWave) && r.ByWave[r.Wave].Passed == 0 {
		r.judgeExcuses(now)
	}
	if r.State == Halted {
		return false
	}
	r.Excuses = Excuses{}
	if r.Wave < len(r.Plan.Sizes)-1 {
		r.Wave++
	} else {
		r.State = Complete
	}
	return true
}

// Untried reports whether the rollout runs, and no host holds a place in it.
func (r *Rollout) Untried() bool { return r.running() && r.Total.Admitted() == 0 }

// CompleteUntried is for a rollout whose hosts all came by the version in another way, so that no pass will come.
func (r *Rollout) CompleteUntried() {
	if r.Untried() {
		r.Wave = len(r.Plan.Sizes) - 1
		r.State = Complete
	}
}

// judge halts the rollout if more hosts have failed than it tolerates in a wave of this size.
func (r *Rollout) judge(size int) {
	if failed := r.Total.Failed - r.Forgiven; failed > r.Plan.Tolerate.AtMost(size) {
		since := ""
		if r.Forgiven > 0 {
			since = " since it was resumed"
		}
		r.Halt(fmt.Sprintf("%s failed%s, and it tolerates %s", Hosts(failed), since, r.Plan.Tolerate))
	}
}

// Halt stops admissions until Resume. A rollout that has halted keeps its first reason.
func (r *Rollout) Halt(reason string) {
	if r.State != Halted {
		r.State = Halted
		r.Reason = reason
	}
}

// Resume goes on with the open wave. The failures and excuses so far
// no longer count, and excused hosts may ask at once.
func (r *Rollout) Resume(now time.Time) {
	if r.State != Halted {
		return
	}
	r.State = Running
	r.Reason = ""
	r.RetriedInHalt = 0
	r.Forgiven = r.Total.Failed
	r.UnprovenAtResume = r.Total.Unproven
	r.Excuses = Excuses{}
	r.Resumed = now
}

// Awaits says what a running rollout is waiting for.
func (r *Rollout) Awaits(now time.Time) string {
	switch {
	case !r.running():
		return ""
	case r.Total.pending() > 0:
		return fmt.Sprintf("waiting for %s to download it or pass the trial", Hosts(r.Total.pending()))
	case r.Total.Passed > 0 && now.Before(r.Baked()):
		return fmt.Sprintf("baking for another %s", r.Baked().Sub(now).Round(time.Second))
	case r.AwaitsReports(now):
		return "waiting for the wave's hosts to report after the bake"
	case r.Total.Passed == 0 && r.Total.Unproven > 0:
		return "waiting for a sick host to recover, or for another that the wave admits to ask"
	case r.Census.KeptBack > 0:
		const message = "waiting for hosts to ask, and keeping back %s until others with the same %s are mended"
		return fmt.Sprintf(message, Hosts(r.Census.KeptBack), r.Plan.Apart)
	case r.CanariesOnly():
		return "waiting for a canary to ask"
	}
	return "waiting for hosts to ask"
}

// Hosts spells a number of hosts.
func Hosts(n int) string {
	if n == 1 {
		return "1 host"
	}
	return fmt.Sprint(n, " hosts")
}
