package plan

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"

	"holdfast/internal/release/manifest"
	"holdfast/internal/release/values"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/order"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// Plan is one comparison of the host with the release.
type Plan struct {
	// Steps are in the order in which they are made, and Next is the record that they lead to.
	Steps []*driver.Step
	Next  record.Record
	// Paths holds the real paths whose change should start a converge.
	Paths []string
	// Actions includes those that the earlier rounds owe.
	Actions []system.Action
	// Values is nil if they could not be read.
	Values   *values.Set
	Planning *driver.Planning
	Drivers  driver.Set
	// Unprepared holds the surfaces that will change and whose prepare has not run.
	Unprepared []*manifest.Surface
	// Ungenerated is what must be generated before the files can be made.
	Ungenerated Ungenerated
	// Owed holds the surfaces that a rollback or a repair goes on without, and that a later converge must make.
	Owed []string
	// Downloads has a step for each file that the cache is to hold. Its Target is the name there.
	Downloads []*driver.Step

	// OldEnv is for the commands of the installed release. That of the new one is in Planning.
	OldEnv system.Env
	// Enabling holds the units that the release enables.
	Enabling map[string]bool

	rounds []order.Round
	// oldSecrets holds the installed release's encrypted values, if the new one has others. Its last actions need them.
	oldSecrets []string
}

// Round is the steps of a plan that are committed together.
type Round struct {
	Steps []*driver.Step
	// Last is set if no steps follow. BeforeFetching is as in an order.Round.
	Last, BeforeFetching bool
}

// putInOrder sorts the steps, and notes where their rounds end.
func (p *Plan) putInOrder() {
	ordered := order.Rounds(driver.Describe(p.Steps))
	for _, i := range ordered.Covered {
		p.Steps[i].Driver = ""
		p.Steps[i].Candidate = ""
	}
	steps := make([]*driver.Step, 0, len(p.Steps))
	for _, round := range ordered.Rounds {
		for _, i := range round.Steps {
			steps = append(steps, p.Steps[i])
		}
	}
	p.Steps = steps
	p.rounds = ordered.Rounds
}

// NextRound returns the first round that changes anything, with the steps before it that are only shown.
func (p *Plan) NextRound() Round {
	end := 0
	for _, round := range p.rounds[:len(p.rounds)-1] {
		end += len(round.Steps)
		if slices.ContainsFunc(p.Steps[:end], func(st *driver.Step) bool { return st.Driver != "" }) {
			return Round{Steps: p.Steps[:end], BeforeFetching: round.BeforeFetching}
		}
	}
	return Round{Steps: p.Steps, Last: true}
}

// StagedFiles maps each file that the plan changes to where its new bytes are staged.
func (p *Plan) StagedFiles() map[string]string {
	staged := map[string]string{}
	for _, st := range p.Steps {
		if st.Candidate != "" {
			staged[txn.PathOf(st.Target)] = st.Candidate
		}
	}
	return staged
}

// Settle completes the entries of steps that are made.
func (p *Plan) Settle(ctx context.Context, made []*driver.Step) error {
	entries := p.Next.Index()
	for _, st := range made {
		if st.Settle == nil {
			continue
		}
		if err := st.Settle(ctx, entries[st.Target]); err != nil {
			return err
		}
	}
	return nil
}

// Fingerprint sums up the change, and all that could make it turn out differently.
// Another version of the program may sum it up otherwise, and then tries a failed change once more.
func (p *Plan) Fingerprint() string {
	h := sha256.New()
	env := p.Planning.Env
	fmt.Fprintf(h, "%q %q %#v %#v\n", env.Dir(), env.Values(), p.Actions, p.Next.Checks)
	for _, st := range p.Steps {
		if st.Driver != "" {
			fmt.Fprintf(h, "%q %#v %#v %q\n", st.Target, st.Old, st.New, []byte(st.Detail))
		}
		if st.Judged {
			fmt.Fprintf(h, "%q\n", st.Surface.Validate)
		}
	}
	return hex.EncodeToString(h.Sum(nil))
}
