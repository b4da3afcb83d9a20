package packages

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"holdfast/internal/base/config"
	"holdfast/internal/base/report"
	"holdfast/internal/feed/fetch"
	"holdfast/internal/host/apt"
	"holdfast/internal/release/lockfile"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/order"
)

// readLock takes in the release's lock. A rollback can do without it.
func (p *packages) readLock() error {
	p.release.FromFeed = p.fromFeed
	err := p.release.ReadLock()
	if err != nil && p.RollingBack() {
		p.note(report.FromError(report.Warning, "lock", err))
		return nil
	}
	return err
}

// withLock returns the runs, of which the first brings the host up to the lock. If there is none, it adds one.
func (p *packages) withLock(
	ctx context.Context, d driver.Draft, runs []*driver.Step, added *driver.Addition,
) ([]*driver.Step, error) {
	added.Watch = append(added.Watch, apt.StatusFile)
	for _, f := range p.release.LockFindings() {
		p.Note(f)
	}
	if len(runs) == 0 {
		run, err := p.planLock(ctx)
		if run == nil || err != nil {
			return nil, err
		}
		runs = append(runs, run)
		added.Steps = append(added.Steps, run)
	}
	p.oweActions(d, runs[0])
	return runs, nil
}

// planLock returns the run that only brings the host up to the lock, or nil.
func (p *packages) planLock(ctx context.Context) (*driver.Step, error) {
	round := p.release.Raising()
	if round == nil {
		return nil, nil
	}
	run, err := p.preview(ctx, round, runStep(lockedTarget, order.System))
	if err == nil || report.ReleaseAtFault(err) {
		return run, err
	}
	p.noteUnresolved("the lock", err)
	return run, nil
}

// fromFeed downloads a locked package from the host's feed.
func (p *packages) fromFeed(ctx context.Context, locked lockfile.Package, path string) error {
	cfg, findings := config.Load(p.Sys.Host)
	if err := report.Err(findings); err != nil {
		return err
	}
	if cfg.Feed == nil {
		return fs.ErrNotExist
	}
	client, err := fetch.ForFeed(p.Sys.Host, *cfg.Feed)
	if err != nil {
		return err
	}
	download := fetch.Download{
		URL:     client.Feed.JoinPath(locked.InFeed()),
		Limit:   locked.Size,
		Exact:   true,
		Within:  time.Hour,
		Retries: 2,
	}
	err = client.SaveChecked(ctx, download, path, locked.SHA256)
	if errors.Is(err, fetch.ErrMismatch) {
		return report.Hint(err, "delete that file from the feed, and publish the release again")
	}
	return err
}
