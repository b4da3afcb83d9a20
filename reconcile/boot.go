package reconcile

import (
	"context"
	"sync"

	"holdfast/internal/base/report"
	"holdfast/internal/host/apt"
	"holdfast/internal/host/boot"
	"holdfast/reconcile/internal/plan"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// The fallback for the boot is no part of a transaction. It has to hold while one is undone, and across reboots.

func (s *session) openBoot() (*boot.Host, error) { return boot.Open(s.sys.Host, boot.ThisMachine()) }

func (s *session) rescue() boot.Rescue { return boot.Rescue{Layout: s.sys.Host} }

func (s *session) packageHost() *apt.Host {
	return &apt.Host{Store: s.sys.Host.State("packages"), Note: func(report.Finding) {}}
}

// beginBoot takes in how the host has booted. It fails for a version on trial that the host could not boot with.
func (s *session) beginBoot(ctx context.Context, o Options) error {
	if !s.sys.Live() {
		return nil
	}
	var failure error
	if boot.InUse(s.sys.Host) {
		h, err := s.openBoot()
		if err != nil {
			return err
		}
		// A full disk must not keep out the converge that would mend it.
		failures := h.State.Failures
		s.bootUnsaved = h.Begin(ctx, o.Supervisor.BootHealthy)
		if h.State.Failures > failures && s.bootUnsaved == nil {
			s.fellBack = h.State.FellBack()
		}
		failure = h.State.Failure(o.Release)
	}
	if stopped := s.rescue().Failure(); stopped != nil {
		if installed, _ := record.Read(s.sys); installed.Release == o.Release { // the converge reports an error
			failure = stopped
		}
	}
	if !o.Supervisor.Standing.OnTrial {
		return nil
	}
	return report.BlameRelease(failure)
}

// bootChange says what a plan may do to the boot.
func (s *session) bootChange(ctx context.Context, p *plan.Plan) (change boot.Change) {
	if !s.sys.Live() || p.Planning.Release == nil || len(p.Steps) == 0 {
		return change
	}
	hasFiles := sync.OnceValue(func() bool { return boot.HasFiles(s.sys.Host) })
	for _, st := range p.Steps {
		if st.Boot != nil && hasFiles() {
			st.Boot(ctx, &change)
		} else if st.Op != "" {
			change.AddPath(txn.PathOf(st.Target))
		}
	}
	rel := p.Planning.Release
	for _, a := range p.Actions {
		if a.Op == system.OpRun {
			change.AddCommand(rel.WithScripts(a.Command + "\n" + a.Fallback))
		}
	}
	for _, surface := range p.Unprepared {
		change.AddCommand(rel.WithScripts(surface.Prepare))
	}
	if change.Files() && !hasFiles() {
		return boot.Change{Mounts: change.Mounts}
	}
	return change
}

// bootObstacle says why this host has no fallback under a release, or returns "".
func bootObstacle(h *boot.Host, p *plan.Plan) string {
	m := p.Planning.Release.Manifest
	obstacle := h.Obstacle()
	switch {
	case obstacle != "":
		return obstacle
	case p.Planning.Claimed[boot.Hook] != "":
		return "the release manages the whole of " + boot.Hook
	case m.IsUnmanaged(boot.Hook) || m.IsUnmanaged(boot.Dir):
		return "the release lists GRUB's files as unmanaged"
	}
	return ""
}

// noteBoot has a plan say whether the host has a fallback for what it does to the boot files.
func (s *session) noteBoot(ctx context.Context, p *plan.Plan) {
	change := s.bootChange(ctx, p)
	if !change.Files() {
		return
	}
	h, err := s.openBoot()
	if err != nil {
		return // a converge reports it
	}
	obstacle := bootObstacle(h, p)
	if obstacle != "" {
		s.sys.Note(boot.NoFallback(obstacle))
	} else {
		const text = "the boot files may change; if they do, the next boot tries them once, and can fall back to %s"
		s.sys.Note(report.Infof("boot-fallback", text, h.FallbackKernel()))
	}
	if err := h.CheckRoom(change, obstacle == ""); err != nil && change.Adds {
		s.sys.Note(report.FromError(report.Warning, "boot-full", err))
	}
}

// protectBoot comes before anything of a round that may change the boot: a prepare command, dpkg, or a file.
func (c *converge) protectBoot(ctx context.Context, p *plan.Plan) error {
	if c.bootProtected {
		return nil
	}
	change := c.bootChange(ctx, p)
	onTrial := c.Supervisor.Standing.OnTrial && !c.goingBack
	needsRescue := onTrial && (change.Files() || change.Mounts)
	if !change.Files() && !needsRescue {
		return nil
	}
	if needsRescue && c.Supervisor.PermitBoot != nil {
		if err := c.Supervisor.PermitBoot(); err != nil {
			return err
		}
	}
	if change.Files() {
		if err := c.protectBootFiles(ctx, p, change); err != nil {
			return err
		}
		c.bootProtected = true
	} else if err := c.permit(ctx); err != nil {
		return err
	}
	if !needsRescue {
		return nil
	}
	return c.rescue().Prepare()
}

func (c *converge) protectBootFiles(ctx context.Context, p *plan.Plan, change boot.Change) error {
	h, err := c.openBoot()
	if err != nil {
		return err
	}
	obstacle := bootObstacle(h, p)
	mustFit := change.Adds && !c.goingBack
	if err := h.CheckRoom(change, obstacle == ""); err != nil && mustFit {
		return err
	}
	if err := c.permit(ctx); err != nil {
		return err
	}
	err = h.Protect(ctx, obstacle)
	if err == nil || mustFit {
		return err
	}
	// Neither a rollback nor a removal, which may be what makes room, waits for the copy.
	c.sys.Note(boot.NoFallback(err.Error()))
	return nil
}

// checkBoot fails a converge that has left nothing to boot.
func (c *converge) checkBoot(ctx context.Context) error {
	if !c.bootProtected {
		return nil
	}
	h, err := c.openBoot()
	if err != nil {
		return err
	}
	return report.BlameRelease(h.Check(ctx, c.packageHost().Spared()))
}

// settleBoot follows a converge that has ended, whether it stands or was undone, and completes its result.
func (c *converge) settleBoot(ctx context.Context, p *plan.Plan, stands bool, result *Result) error {
	if !c.sys.Live() {
		return nil
	}
	ctx = context.WithoutCancel(ctx)
	if err := c.settleRescue(stands, result); err != nil || !boot.InUse(c.sys.Host) {
		return err
	}
	h, err := c.openBoot()
	if err == nil && c.bootUnsaved != nil {
		err = h.Begin(ctx, c.Supervisor.BootHealthy)
	}
	if err != nil {
		return err
	}
	ended := boot.Converge{GoingBack: c.goingBack, HadFeed: c.before.reached, Leaving: c.packageHost().Spared()}
	if stands && c.past.Release != nil {
		reboot := p.Next.Reboot
		ended.Release = c.past.Release.Dir
		// After a power cut, the reboot no longer counts as due, though it has not tried the new files.
		ended.AsksReboot = reboot.ForRelease && (reboot.Due() || c.Supervisor.Standing.OnTrial)
		ended.LeavesReboot = c.leftReboot
	}
	err = h.Settle(ctx, ended)
	result.Reboot.Trying = h.State.Phase == boot.Trying
	result.Reboot.FellBack = c.fellBack
	result.Reboot.NeedsFeed = h.State.HadFeed
	if h.State.RebootDue(h.Machine.Kernel) {
		result.Reboot.Due = true
		result.Reboot.ForRelease = true
	}
	return err
}

// settleRescue removes the way back from emergency mode once no version is on trial.
func (c *converge) settleRescue(stands bool, result *Result) error {
	r := c.rescue()
	if !r.InPlace() {
		return nil
	}
	if !c.Supervisor.Standing.OnTrial || (c.goingBack && stands) {
		return r.Remove()
	}
	result.Reboot.Rescues = true
	return r.Forget()
}
