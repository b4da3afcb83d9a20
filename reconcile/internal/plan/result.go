package plan

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"holdfast/internal/manifest"
	"holdfast/internal/values"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/health"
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
	Values  *values.Set
	View    *driver.Planning
	Drivers driver.Set
	// Unprepared holds the surfaces that will change and whose prepare has not run.
	Unprepared []*manifest.Surface
	// Downloads has a step for each file that the cache is to hold. Its Target is the name there.
	Downloads []*driver.Step

	rounds []order.Round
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
		p.Steps[i].Driver, p.Steps[i].Candidate = "", ""
	}
	steps := make([]*driver.Step, 0, len(p.Steps))
	for _, round := range ordered.Rounds {
		for _, i := range round.Steps {
			steps = append(steps, p.Steps[i])
		}
	}
	p.Steps, p.rounds = steps, ordered.Rounds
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
func (p *Plan) Settle(ctx context.Context, made []*driver.Step) (err error) {
	entries := p.Next.Index()
	for _, st := range made {
		if st.Settle != nil && err == nil {
			err = st.Settle(ctx, entries[st.Target])
		}
	}
	return err
}

// Fingerprint sums up the change, and all that could make it turn out differently.
// It is stored, and other versions compare it with theirs, so its encoding is fixed:
// the first release hashed Go's notation for its own types. Add to it only where a new field is in use.
func (p *Plan) Fingerprint() string {
	h := sha256.New()
	fmt.Fprintf(h, "%q %q %s %s\n", p.View.Sys.Dir, p.View.Sys.Env, spell("Action", p.Actions, func(a system.Action) string {
		return fmt.Sprintf("Op:%q, Name:%q, Command:%q, Fallback:%q, Signal:%q, Scope:%q, File:%q, Timeout:%d, Secret:%t, KeepRunning:%t, Dir:%q, Guard:%q",
			a.Op, a.Name, a.Command, a.Fallback, a.Signal, a.Scope, a.File, a.Timeout, a.Secret, a.KeepRunning, a.Dir, a.Guard)
	}), spell("Check", p.Next.Checks, func(c health.Check) string {
		return fmt.Sprintf(`ID:%q, HTTP:%q, TCP:%q, Unit:%q, Command:%q, Timeout:%d, Alive:""`, c.ID, c.HTTP, c.TCP, c.Unit, c.Command, c.Timeout)
	}))
	state := func(s txn.State) string {
		return fmt.Sprintf("{%t %s %d %d %d %s}", s.Exists, s.SHA256, s.Mode, s.UID, s.GID, s.Text)
	}
	for _, st := range p.Steps {
		if st.Driver != "" {
			fmt.Fprintf(h, "%q %s %s%s\n", st.Target, state(st.Old), state(st.New), []byte(st.Detail))
		}
		if st.Judged {
			fmt.Fprintf(h, "%q\n", st.Surface.Validate)
		}
	}
	return hex.EncodeToString(h.Sum(nil))
}

func spell[T any](name string, items []T, fields func(T) string) string {
	if len(items) == 0 {
		return "[]system." + name + "(nil)"
	}
	var spelled []string
	for _, item := range items {
		spelled = append(spelled, "system."+name+"{"+fields(item)+"}")
	}
	return "[]system." + name + "{" + strings.Join(spelled, ", ") + "}"
}
