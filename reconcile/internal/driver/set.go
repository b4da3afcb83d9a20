package driver

import (
	"context"
	"slices"

	"holdfast/reconcile/internal/record"
)

// Set holds a plan's drivers by their names.
type Set map[string]Driver

// Complete has the drivers complete the steps and the record that the surfaces have given, and then add
// what those steps need. It returns all the steps, in no order yet, and the further paths to watch.
func (set Set) Complete(ctx context.Context, steps []*Step, next *record.Record) ([]*Step, []string, error) {
	passes := []func(Driver, context.Context, Draft) (Addition, error){Driver.Complete, Driver.Support}
	var watch []string
	for _, ask := range passes {
		// Every driver sees the same draft, so their order means nothing.
		draft := Draft{steps: slices.Clone(steps), entries: slices.Clip(next.Entries)}
		for _, name := range set.names() {
			added, err := ask(set[name], ctx, draft)
			if err != nil {
				return steps, watch, err
			}
			steps = append(withoutReplaced(steps, added.Steps), added.Steps...)
			next.Entries = append(next.Entries, added.Entries...)
			next.Dirs = append(next.Dirs, added.Dirs...)
			watch = append(watch, added.Watch...)
		}
	}
	slices.Sort(next.Dirs)
	next.Dirs = slices.Compact(next.Dirs)
	for _, st := range steps {
		if st.By == nil && st.Driver != "" {
			st.By = set[st.Driver]
		}
	}
	return steps, watch, nil
}

// withoutReplaced leaves out the steps whose targets the added ones take over.
func withoutReplaced(steps, added []*Step) []*Step {
	replaced := map[string]bool{}
	for _, st := range added {
		if st.Replaces {
			replaced[st.Target] = true
		}
	}
	if len(replaced) == 0 {
		return steps
	}
	return slices.DeleteFunc(steps, func(st *Step) bool { return replaced[st.Target] })
}

// Finish tells each driver that the converge has succeeded.
func (set Set) Finish(ctx context.Context) {
	for _, name := range set.names() {
		set[name].Finish(ctx)
	}
}

// Add gives the set a driver.
func (set Set) Add(name string, d Driver) {
	set[name] = d
	if name == File {
		set[""] = d // the record leaves this name out
	}
}

// names returns each driver's name once, in order.
func (set Set) names() []string {
	var names []string
	for name := range set {
		if name != "" {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}
