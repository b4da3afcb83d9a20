package waves

import (
	"slices"

	"holdfast/internal/feed/fleet"
)

// Neighbour is a host that has the same value of the label by which a plan keeps hosts apart.
type Neighbour struct {
	ID                   int64
	Name, Version, State string
	OnTrial              bool
	Unhealthy, Silent    bool
	// Stage is its stage in this rollout. Underway is set if it downloads or tries a release in any rollout.
	Stage    Stage
	Underway bool
}

// Trouble says what is wrong with a neighbour, if that keeps a host from the release until someone mends it.
// A host that is unhealthy itself has nothing to lose. If it waited too, no fix would reach a site that is all down.
func (n Neighbour) Trouble(forUnhealthy bool) string {
	switch {
	case n.Stage == Failed:
		return "has failed the release"
	case n.Stage == Unproven:
		return "has not been healthy on the release"
	case forUnhealthy:
		return ""
	case n.Silent:
		return "is silent"
	case n.Unhealthy:
		return "is unhealthy"
	}
	return ""
}

// trying reports whether a neighbour is on trial with any version, or may begin this one at any moment.
func (n Neighbour) trying(version string) bool {
	onTrial := n.State == fleet.StateTrial || n.State == fleet.StateRebooting
	aboutTo := n.OnTrial && !n.Unhealthy && (n.State == fleet.StateStarting || n.Version == version)
	return n.Underway || onTrial || aboutTo
}

// IsUnhealthy reports whether a host says that its services do not work.
func IsUnhealthy(s *fleet.Status) bool {
	sickStates := []string{fleet.StateUnhealthy, fleet.StateFailed, fleet.StateUnproven}
	return s.Unhealthy != "" || slices.Contains(sickStates, s.State)
}

// KeptBackBy is the reason that is given for a host which waits for a neighbour.
func (r *Rollout) KeptBackBy(n Neighbour, value, trouble string) string {
	return n.Name + ", which also has " + r.Plan.Apart + "=" + value + ", " + trouble
}

// keptBack returns why a host must wait for one of its neighbours, or "".
func (r *Rollout) keptBack(p *Place, h Host) string {
	for _, n := range h.Neighbours {
		trouble := n.Trouble(IsUnhealthy(&h.Status))
		if trouble == "" && n.trying(h.Ask.Version) {
			trouble = "has its turn"
		}
		if trouble != "" && n.ID != p.Host {
			return r.KeptBackBy(n, h.Labels[r.Plan.Apart], trouble)
		}
	}
	return ""
}
