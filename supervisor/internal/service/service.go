// Package service installs holdfast on a host without the .deb: the same files,
// and a service under systemd or OpenRC.
package service

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	kardianos "github.com/kardianos/service"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
	"holdfast/reconcile"
	"holdfast/supervisor/internal/service/nopath"
	"holdfast/systemd"
)

func init() { nopath.Restore() }

// stopLimit is the unit's TimeoutStopSec, and a little more.
const stopLimit = 11 * time.Minute

// The library's own OpenRC script gives up after ten quick deaths.
const openRCScript = `#!/sbin/openrc-run
description="Keep this host's configuration equal to a release"
command=/usr/lib/holdfast/launcher
supervisor=supervise-daemon
respawn_delay=1
respawn_max=0
# A stop lets a commit in progress finish or be undone.
retry=TERM/600/KILL/5
output_log=/var/log/holdfast.log
error_log=/var/log/holdfast.log

depend() {
	after localmount net
}
`

// manager is an init system that starts a service again when it exits.
type manager struct {
	path, text string
	mode       fs.FileMode
	// The library's Start and Stop wait without a deadline, and for readiness.
	start, stop string
}

func find(platform string) (manager, error) {
	switch platform {
	case "linux-systemd":
		return manager{
			path:  "/etc/systemd/system/holdfast.service",
			text:  systemd.Unit,
			mode:  0o644,
			start: "systemctl daemon-reload && systemctl start --no-block holdfast.service",
			stop:  "systemctl stop holdfast.service",
		}, nil
	case "linux-openrc":
		return manager{
			path:  "/etc/init.d/holdfast",
			text:  openRCScript,
			mode:  0o755,
			start: "rc-service holdfast start",
			stop:  "rc-service holdfast stop",
		}, nil
	}
	const text = "this host's init (%s) is not supported: " +
		"holdfast upgrades and rolls back by exiting, and SysV init never starts a service again"
	return manager{}, report.Hint(fmt.Errorf(text, platform),
		"use systemd or OpenRC, or run `holdfast converge` from cron, without rollback")
}

// open finds the host's manager. A root has no running one, and is taken to be an image for systemd.
func open(ctx context.Context, host layout.Layout) (manager, kardianos.Service, error) {
	if host.Rooted() {
		m, err := find("linux-systemd")
		return m, nil, err
	}
	search := proc.Command{Args: []string{"dpkg-query", "--search", host.Program()}}
	if err := search.Run(ctx); err == nil {
		return manager{}, nil, report.Hint(errors.New("holdfast was installed from the .deb, and dpkg owns its files"),
			"upgrade it with `dpkg -i`, or remove it with `dpkg -r holdfast`")
	}
	kardianos.ChooseSystem(kardianos.AvailableSystems()...) // its first look was without PATH
	m, err := find(kardianos.Platform())
	if err != nil {
		return m, nil, err
	}
	s, err := kardianos.New(nil, &kardianos.Config{
		Name:       "holdfast",
		Executable: host.Libexec("launcher"),
		Option:     kardianos.KeyValue{"SystemdScript": systemd.Unit, "OpenRCScript": openRCScript},
	})
	return m, s, err
}

// Install lays out the files that lie beside program, delivers it as a
// package of this version, and starts the service. Run again, it upgrades or repairs.
func Install(ctx context.Context, host layout.Layout, program, version string) error {
	m, s, err := open(ctx, host)
	if err != nil {
		return err
	}
	if err := layOut(host, program); err != nil {
		return err
	}
	deliver := proc.Command{Args: []string{host.Program(), "deliver", "--packaged", version}, Stdout: os.Stdout}
	if err := deliver.Run(ctx); err != nil {
		return fmt.Errorf("deliver %s: %w", host.Program(), err)
	}
	if s != nil && !durable.Present(m.path) {
		if err := s.Install(); err != nil {
			// A file left here would make the next try skip the enabling.
			return errors.Join(fmt.Errorf("register %s: %w", m.path, err), durable.Delete(m.path))
		}
	}
	// The library neither replaces this file nor syncs it.
	if err := put(host.Path(m.path), []byte(m.text), m.mode); err != nil {
		return err
	}
	if s == nil {
		return nil
	}
	if err := (proc.Command{Args: proc.Shell(m.start)}).Run(ctx); err != nil {
		return fmt.Errorf("%s: %w", m.start, err)
	}
	return nil
}

// Uninstall stops the service and removes what Install laid out. Like removing
// the package, it leaves versions, state and managed files.
func Uninstall(ctx context.Context, host layout.Layout) error {
	m, s, err := open(ctx, host)
	if err != nil {
		return err
	}
	registered := s != nil && durable.Present(m.path)
	if registered {
		// A stop has the supervisor finish or undo its converge.
		if err := (proc.Command{Args: proc.Shell(m.stop), Timeout: stopLimit}).Run(ctx); err != nil {
			return fmt.Errorf("%s: %w", m.stop, err)
		}
	}
	unlock, err := betweenConverges(ctx, host)
	if err != nil {
		if registered {
			err = errors.Join(err, proc.Command{Args: proc.Shell(m.start)}.Run(context.WithoutCancel(ctx)))
		}
		return report.Hint(err, "holdfast was not removed")
	}
	defer unlock()
	if registered {
		if err := s.Uninstall(); err != nil {
			return fmt.Errorf("unregister %s: %w", m.path, err)
		}
	}
	// As much as possible is removed, whatever fails.
	serviceErr := durable.Delete(host.Path(m.path))
	filesErr := clearOut(host)
	return errors.Join(serviceErr, filesErr)
}

// betweenConverges waits for a command's converge to end, and keeps the next one out until unlock
// is called. It fails if the host is half changed, since nothing would be left to mend that.
func betweenConverges(ctx context.Context, host layout.Layout) (unlock func(), err error) {
	if !durable.Present(host.State()) {
		return func() {}, nil
	}
	waiting, cancel := context.WithTimeout(ctx, stopLimit)
	defer cancel()
	unlock, err = durable.Lock(waiting, host.ConvergeLock())
	if err != nil {
		return nil, fmt.Errorf("wait for the converge that is under way: %w", err)
	}
	if installed, _ := reconcile.Inspect(reconcile.Options{Root: host.Root}); installed.Unfinished {
		unlock()
		err = errors.New("a converge was interrupted, and the host is half changed")
		return nil, report.Hint(err, "undo or finish it with: holdfast converge")
	}
	return unlock, nil
}
