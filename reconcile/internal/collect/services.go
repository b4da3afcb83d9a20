package collect

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"holdfast/internal/base/evidence"
	"holdfast/internal/base/proc"
	"holdfast/internal/host/docker"
	"holdfast/internal/host/units"
)

const (
	// linesRead is more than is kept, so that a secret of several lines at the edge is still found.
	linesRead = evidence.LinesLimit + 20
	// flushLimit is how long the journal gets to take in what a service has only just printed.
	flushLimit = 300 * time.Millisecond
)

// Services are the units and containers whose logs are wanted.
type Services struct {
	// Since is when the change began.
	Since time.Time
	// Units and Containers are the watched ones. Failed names the units that are known to be at fault.
	Units, Containers, Failed []string
	// Unlisted is set if the change has yet to note what it has started, so all that has started since counts.
	Unlisted bool
}

// addServices reads the logs of the watched services, and finds out meanwhile which of them have failed.
// It has clients of its own, since the undo may be using the caller's.
func (c *Collection) addServices(ctx context.Context) {
	c.readers.Go(func() { c.addUnits(ctx) })
	c.readers.Go(func() { c.addContainers(ctx) })
}

// inTurn runs a program's read once few enough others are running.
func (c *Collection) inTurn(read func() (proc.Transcript, error)) func() (proc.Transcript, error) {
	return func() (proc.Transcript, error) {
		c.turns <- struct{}{}
		defer func() { <-c.turns }()
		return read()
	}
}

func (c *Collection) addUnits(ctx context.Context) {
	var flushing sync.WaitGroup
	var behind bool
	flushing.Go(func() {
		limited, cancel := context.WithTimeout(ctx, flushLimit)
		defer cancel()
		behind = units.FlushJournal(limited) != nil && limited.Err() != nil
	})
	add := func(unit string, failed bool) {
		l := evidence.Log{Kind: evidence.Unit, Name: unit, Failed: failed}
		c.add(ctx, l, c.inTurn(func() (proc.Transcript, error) {
			flushing.Wait()
			printed, err := unitLog(ctx, unit, c.Services.Since)
			if err == nil && behind {
				err = errBehind
			}
			return printed, err
		}))
	}
	for _, unit := range c.Services.Failed {
		add(unit, true)
	}
	var client units.Client
	defer client.Close()
	var sound, related []string
	for _, unit := range c.Services.Units {
		now, _ := client.Status(ctx, unit) // the journal may answer although systemd does not
		if c.unitFailed(now) {
			add(unit, true)
		} else {
			sound = append(sound, unit)
		}
		related = append(related, now.Pulls...)
	}
	for _, unit := range sound {
		add(unit, false)
	}
	// The fault may be in a job that a timer has started, or that a service needs first.
	for _, unit := range units.Sorted(related) {
		if !strings.HasSuffix(unit, ".service") {
			continue
		}
		if now, _ := client.Status(ctx, unit); c.unitFailed(now) {
			add(unit, true)
		}
	}
	if c.Services.Unlisted {
		for _, now := range client.Daemons(ctx) {
			if now.Activated.After(c.Services.Since) {
				add(now.ID, c.unitFailed(now))
			}
		}
	}
	flushing.Wait()
}

// unitFailed reports whether a unit has failed or crashed since the change.
func (c *Collection) unitFailed(now units.Status) bool {
	if now.Resting || !now.Changed.After(c.Services.Since) {
		return false
	}
	exited := now.Daemon && now.Active == "inactive" && now.Started.After(c.Services.Since)
	return now.Failed() || now.Restarts > 0 || exited
}

func unitLog(ctx context.Context, unit string, since time.Time) (proc.Transcript, error) {
	entries, err := units.Logged(ctx, unit, since, linesRead)
	var text strings.Builder
	for _, e := range entries {
		if e.BySystemd {
			text.WriteString(evidence.SystemdPrefix)
		}
		text.WriteString(e.Text + "\n")
	}
	return proc.Transcript{Text: text.String(), Cut: len(entries) == linesRead}, err
}

func (c *Collection) addContainers(ctx context.Context) {
	since := c.Services.Since
	add := func(name string, failed bool) {
		l := evidence.Log{Kind: evidence.Container, Name: name, Failed: failed}
		c.add(ctx, l, c.inTurn(func() (proc.Transcript, error) { return docker.Logged(ctx, name, since, linesRead) }))
	}
	// These do not wait for the list, since an undo takes a container's log away with it.
	for _, name := range c.Services.Containers[:min(len(c.Services.Containers), cap(c.turns))] {
		add(name, false)
	}
	if len(c.Services.Containers) == 0 && !c.Services.Unlisted {
		return
	}
	client := docker.Client{Hide: func(string) string { return "" }}
	for _, found := range client.Present(ctx) {
		state := found.State
		startedUnlisted := c.Services.Unlisted && state.StartedAt.After(since)
		if !startedUnlisted && !slices.Contains(c.Services.Containers, found.Name) {
			continue
		}
		crashed := found.RestartCount > 0 && state.StartedAt.After(since)
		add(found.Name, found.Fault() != nil || crashed)
		if probes := state.Health.Log; state.Health.Status == "unhealthy" && len(probes) > 0 {
			l := evidence.Log{Kind: evidence.Container, Name: found.Name + ", in its health check", Failed: true}
			printed := proc.Transcript{Text: probes[len(probes)-1].Output}
			c.add(ctx, l, func() (proc.Transcript, error) { return printed, nil })
		}
	}
}
