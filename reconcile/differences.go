package reconcile

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/base/stored"
	"holdfast/reconcile/internal/plan"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

const (
	differencesFile  = "differences.json"
	differencesLimit = 64 << 20
	// differencesKept bounds the stored list, and differencesNamed what one sentence names.
	differencesKept  = 100
	differencesNamed = 5
)

// differences is the content of differences.json: what undos and rollbacks have
// not put back since the last new release.
type differences struct {
	Items []txn.Difference `json:"items"`
}

// readDifferences takes a damaged file for an empty one.
func readDifferences(sys *system.System) (d differences) {
	data, err := durable.ReadFile(sys.Host.State(differencesFile), differencesLimit)
	if err != nil || stored.Unmarshal(data, &d) != nil {
		return differences{}
	}
	return d
}

func (d differences) write(sys *system.System) error {
	if len(d.Items) == 0 {
		return durable.Delete(sys.Host.State(differencesFile))
	}
	data, err := stored.Marshal(&d)
	if err != nil {
		return err
	}
	return durable.WriteFile(sys.Host.State(differencesFile), append(data, '\n'), 0o600)
}

func (d differences) messages() (messages []string) {
	for _, item := range d.Items {
		messages = append(messages, item.Message)
	}
	return messages
}

func (d differences) findings() (found []Finding) {
	for _, message := range d.messages() {
		differs := report.Warnf(report.StillDiffers, "%s", message)
		found = append(found, differs.Then("an undo or a rollback has not put this back; "+
			"do that by hand, or this notice ends with the next release"))
	}
	return found
}

// with returns the list with the items that it does not have yet.
func (d differences) with(items []txn.Difference) differences {
	d.Items = slices.Clone(d.Items)
	for _, item := range items {
		if len(d.Items) < differencesKept && !slices.Contains(d.messages(), item.Message) {
			d.Items = append(d.Items, item)
		}
	}
	return d
}

// remaining looks at the host again after a converge that has worked, and returns the items that still hold.
func (d differences) remaining(ctx context.Context, p *plan.Plan) differences {
	sys := p.Planning.Sys
	actor := system.Actor{Sys: sys, Env: p.Planning.Env}
	mended := func(item txn.Difference) bool {
		switch {
		case p.Planning.Claimed[item.Target] != "":
			return true
		case item.Change != nil:
			driver := driversFor(sys)[item.Change.Driver]
			return driver != nil && driver.Look(ctx, item.Change) == ""
		case item.Unit != "":
			return sys.Live() && !sys.Stopped(ctx, item.Unit)
		case item.Action != nil:
			return sys.Live() && actor.Act(ctx, *item.Action, nil) == nil
		}
		path := txn.PathOf(item.Target)
		return path != "" && !durable.Exists(sys.Host.Path(path))
	}
	return differences{slices.DeleteFunc(slices.Clone(d.Items), mended)}
}

// takeNoted removes the findings in which drivers have named a difference, and returns them as items.
func takeNoted(findings *[]Finding) (items []txn.Difference) {
	*findings = slices.DeleteFunc(*findings, func(f Finding) bool {
		if f.Code == report.StillDiffers {
			items = append(items, txn.Difference{Message: f.Message})
		}
		return f.Code == report.StillDiffers
	})
	return items
}

// NameDifferences returns a phrase that names the first few of a Result's Differences.
func NameDifferences(all []string) string {
	phrase := strings.Join(all[:min(len(all), differencesNamed)], "; ")
	if more := len(all) - differencesNamed; more > 0 {
		phrase += fmt.Sprintf("; and %d more", more)
	}
	return phrase
}

// HowLeft says how a converge that has failed, and whose undo is finished, has left the host.
func (r Result) HowLeft() string {
	switch {
	case r.Undone:
		return "the change was undone"
	case r.Disturbed:
		return "the change was taken back, but the host is not as it was"
	}
	return "nothing was changed"
}

// findDifferences returns what this converge's undo or rollback has not put back.
func (c *converge) findDifferences(ctx context.Context, p *plan.Plan, fault error) []txn.Difference {
	found := slices.Concat(c.tx.Differences, takeNoted(&c.sys.Findings))
	if fault == nil && c.goingBack {
		found = slices.Concat(found, takeNoted(&p.Planning.Findings), p.Planning.Left, owedTargets(p))
		found = append(found, c.lookAfterRollback(ctx)...)
	}
	return found
}

// owedTargets names what a rollback has left as the later release had it, because it could not be made.
func owedTargets(p *plan.Plan) (left []txn.Difference) {
	for _, e := range p.Next.Entries {
		if slices.Contains(p.Owed, e.Surface) {
			message := e.Target + " is as the later release left it"
			left = append(left, txn.Difference{Message: message, Target: e.Target})
		}
	}
	return left
}

// keepDifferences brings the stored differences up to date, and returns them as findings.
func (c *converge) keepDifferences(ctx context.Context, p *plan.Plan, fault error, found []txn.Difference) []Finding {
	was := readDifferences(c.sys)
	now := was
	if fault == nil && c.past.Release != nil && len(was.Items) > 0 {
		installed := &c.past.Installed
		arrived := p.Next.Release != installed.Release || p.Next.Manifest != installed.Manifest
		if arrived && !c.goingBack {
			now = differences{}
		}
		now = now.remaining(ctx, p)
	}
	now = now.with(found)
	findings := now.findings()
	if slices.Equal(now.messages(), was.messages()) {
		return findings
	}
	if err := now.write(c.sys); err != nil {
		findings = append(findings, report.Warnf("leftovers", "cannot store what still differs: %v", err))
	}
	return findings
}
