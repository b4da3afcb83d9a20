package driver

import (
	"iter"
	"slices"

	"holdfast/reconcile/internal/order"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

// Draft is a plan that is not in order yet, as a driver sees it. It gives out only
// copies, so a driver can change no step but its own.
type Draft struct {
	steps   []*Step
	entries []record.Entry
}

// Addition is what a driver adds to a draft.
type Addition struct {
	Steps []*Step
	// Entries and Dirs are for the next record.
	Entries []record.Entry
	Dirs    []string
	// Watch holds real paths whose change should start a converge.
	Watch []string
}

// Steps yields a copy of each step.
func (d Draft) Steps() iter.Seq[Step] {
	return func(yield func(Step) bool) {
		for _, st := range d.steps {
			if !yield(*st) {
				return
			}
		}
	}
}

// Entries yields a copy of each entry that the next record has so far.
func (d Draft) Entries() iter.Seq[record.Entry] { return slices.Values(d.entries) }

// Any reports whether any step matches.
func (d Draft) Any(matches func(Step) bool) bool {
	return slices.ContainsFunc(d.steps, func(st *Step) bool { return matches(*st) })
}

// Among returns those of a driver's own steps that are in the draft. A surface that has failed softly has none there.
func (d Draft) Among(own []*Step) []*Step {
	if len(own) == 0 {
		return nil
	}
	planned := setOf(d.steps)
	var found []*Step
	for _, st := range own {
		if planned[st] {
			found = append(found, st)
		}
	}
	return found
}

// InRounds returns a driver's own steps, grouped by the rounds that they will be in.
func (d Draft) InRounds(own []*Step) (groups [][]*Step) {
	if len(own) == 0 {
		return nil
	}
	isOwn := setOf(own)
	for _, round := range order.Rounds(Describe(d.steps)).Rounds {
		var group []*Step
		for _, i := range round.Steps {
			if isOwn[d.steps[i]] {
				group = append(group, d.steps[i])
			}
		}
		if len(group) > 0 {
			groups = append(groups, group)
		}
	}
	return groups
}

func setOf(steps []*Step) map[*Step]bool {
	set := make(map[*Step]bool, len(steps))
	for _, st := range steps {
		set[st] = true
	}
	return set
}

// Describe returns what the order of the steps depends on.
func Describe(steps []*Step) []order.Step {
	described := make([]order.Step, len(steps))
	for i, st := range steps {
		described[i] = st.Ordering()
	}
	return described
}

// Ordering returns what the step's place in a plan depends on.
func (st Step) Ordering() order.Step {
	s := order.Step{
		Stage:       st.Stage,
		Needs:       st.Needs,
		Provides:    st.Provides,
		Before:      st.Before,
		Numbered:    st.Numbered,
		BeginsRound: st.BeginsRound,
		Dropped:     st.Surface == nil,
		Idle:        st.Driver == "",
		Postponed:   st.Postponed != nil,
	}
	switch st.Stage {
	case order.Directories, order.Tidying, order.Parents, order.Files:
		s.Path = txn.PathOf(st.Target)
		s.RemovesDirectory = st.Driver == Node && st.Old.IsDir() && !st.New.IsDir()
	default:
		// Many targets of the other stages, such as a guard's, name a path and do not change it.
		s.Path = st.CreatedPath()
	}
	return s
}
