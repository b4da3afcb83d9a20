package plan

import (
	"slices"

	"holdfast/internal/base/proc"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/system"
)

func isReboot(a system.Action) bool { return a.Op == system.OpReboot }

// planReboot decides whether the change needs a reboot, and has the next record say so.
func planReboot(p *Plan, past *Progress) {
	installed := &past.Installed
	was := installed.Reboot
	arrives := p.Next.Release != installed.Release
	pending := was.Due() && was.ForRelease
	if arrives && pending && was.From == p.Next.Release {
		// The host has not rebooted since it ran this release, so rolling back to it needs no reboot.
		p.Actions = slices.DeleteFunc(p.Actions, isReboot)
		return
	}
	if arrives && (undoesABoot(p, past) || rebootsByItself(p, was)) {
		p.Actions = append(p.Actions, system.Action{Op: system.OpReboot})
	}
	owed := p.Planning.Sys.Live() && slices.ContainsFunc(p.Actions, isReboot)
	switch {
	case pending, !owed && (was.Due() || !arrives):
		p.Next.Reboot = was
	case owed && arrives:
		p.Next.Reboot = record.Reboot{Boot: proc.BootID(), ForRelease: true, From: installed.Release}
	case owed:
		p.Next.Reboot = record.Reboot{Boot: proc.BootID(), From: was.From, WasReachable: was.WasReachable}
	}
}

// rebootsByItself reports whether a reboot is due, and the release asks for any such reboot to be made.
func rebootsByItself(p *Plan, was record.Reboot) bool {
	v := p.Planning
	return v.Release.Manifest.AutoReboot && (was.Due() || len(v.Sys.AwaitingReboot()) > 0)
}

// undoesABoot reports whether the plan takes back what a reboot put in force. The
// release that it goes back to may well have no reboot action of its own.
func undoesABoot(p *Plan, past *Progress) bool {
	installed := &past.Installed
	returns := installed.Reboot.From == p.Next.Release
	if !returns && !p.Planning.RollingBack() {
		return false
	}
	entries := installed.Index()
	return slices.ContainsFunc(slices.Concat(past.Made, p.Steps), func(st *driver.Step) bool {
		e := entries[st.Target]
		neededReboot := e != nil && slices.ContainsFunc(e.Actions, isReboot)
		return st.Op != "" && (returns || neededReboot)
	})
}
