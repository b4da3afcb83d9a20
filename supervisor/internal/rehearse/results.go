package rehearse

import (
	"slices"
	"sync"
	"time"
)

// The scenarios.
const (
	Install  = "install"
	Quiet    = "quiet"
	Boot     = "boot"
	Upgrade  = "upgrade"
	Same     = "same"
	Rollback = "rollback"
	Again    = "again"
)

// Names lists the scenarios in their order.
func Names() []string { return []string{Install, Quiet, Boot, Upgrade, Same, Rollback, Again} }

// Scenario is the result of one scenario, from all the earlier releases together.
type Scenario struct {
	Name string `json:"name"`
	OK   bool   `json:"ok"`
	// Skipped says that it could not run, because an earlier scenario has failed. It is then not OK.
	Skipped bool `json:"skipped,omitempty"`
	// Details begins with a summary. What follows is what went wrong, and its evidence.
	Details []string `json:"details"`
	// Took is how long its host spent on it.
	Took time.Duration `json:"-"`
}

// outcome is the result of a scenario on one host.
type outcome struct {
	name string
	ok   bool
	// blockedBy names the scenario whose failure has kept this one from running.
	blockedBy string
	// from names the earlier release, if the user gave one.
	from    string
	details []string
	took    time.Duration
	host    *host
}

// results collects outcomes, and hands on each scenario once it and all before it are complete.
type results struct {
	// names are the scenarios that were asked for.
	names []string
	tell  func(Scenario)

	mu sync.Mutex
	// outcomes has a place for each host that a scenario runs on.
	outcomes map[string][]*outcome
	done     []Scenario
}

func newResults(only []string, earlier int, tell func(Scenario)) *results {
	r := &results{tell: tell, outcomes: map[string][]*outcome{}}
	for i, name := range Names() {
		if len(only) == 0 || slices.Contains(only, name) {
			r.names = append(r.names, name)
		}
		r.outcomes[name] = make([]*outcome, 1)
		if i >= slices.Index(Names(), Upgrade) {
			r.outcomes[name] = make([]*outcome, earlier)
		}
	}
	return r
}

// wants reports whether any of the scenarios was asked for.
func (r *results) wants(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return slices.Contains(r.names, name) })
}

func (r *results) add(place int, o outcome) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.outcomes[o.name][place] = &o
	for _, name := range r.names[len(r.done):] {
		if slices.Contains(r.outcomes[name], nil) {
			break
		}
		s := r.merge(name)
		r.done = append(r.done, s)
		r.tell(s)
	}
}

// isExplained reports whether a scenario could not run for a failure that is shown already.
func (r *results) isExplained(o *outcome) bool {
	return slices.ContainsFunc(r.done, func(s Scenario) bool { return s.Name == o.blockedBy && !s.OK })
}

// merge makes one result of a scenario's outcomes. If some have failed, it tells only of those.
func (r *results) merge(name string) Scenario {
	all := r.outcomes[name]
	s := Scenario{Name: name, OK: true, Skipped: true}
	for _, o := range all {
		s.Took += o.took
		if o.ok {
			continue
		}
		s.OK = false
		details := slices.Clone(o.details)
		if r.isExplained(o) {
			details = []string{"not run, since " + o.blockedBy + " fails"}
		} else {
			s.Skipped = false
		}
		if len(all) > 1 {
			details[0] = "from " + o.from + ": " + details[0]
		}
		s.Details = append(s.Details, details...)
	}
	if !s.OK {
		return s
	}
	s.Skipped = false
	s.Details = slices.Clone(all[0].details)
	for _, o := range all[1:] {
		if name == Upgrade {
			s.Details[0] += ", and " + o.details[0]
		}
	}
	return s
}

// firstFailure returns the first outcome that has failed and is shown, or nil.
func (r *results) firstFailure() *outcome {
	for _, name := range r.names {
		for _, o := range r.outcomes[name] {
			if o != nil && !o.ok {
				return o
			}
		}
	}
	return nil
}
