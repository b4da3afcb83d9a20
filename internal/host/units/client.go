// Package units is the client of systemd: it asks about units, starts and stops them,
// and keeps the links that enable them. It knows nothing of releases or plans.
package units

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"
	godbus "github.com/godbus/dbus/v5"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
)

// Client talks to systemd, connecting on first use.
type Client struct {
	conn *dbus.Conn
	// started holds the units that were started on the present files.
	started map[string]bool
	// cutOff lists the sockets that a reload has cut off from their address.
	cutOff []string
	// listening holds the address that each active socket was last seen with.
	listening map[string]string
}

// Close ends the connection.
func (u *Client) Close() {
	if u.conn != nil {
		u.conn.Close()
		u.conn = nil
	}
}

// call makes requests of systemd under one deadline. A refusal is the release's
// fault; a systemd that does not answer is the host's.
func (u *Client) call(ctx context.Context, timeout time.Duration, request func(context.Context) error) (err error) {
	timeout = cmp.Or(timeout, proc.DefaultTimeout)
	report.Step(ctx, "waiting for systemd", timeout)
	if u.conn == nil || !u.conn.Connected() {
		u.Close()
		// The connection ends with its context, and undo needs it after a cancel.
		if u.conn, err = dbus.NewWithContext(context.WithoutCancel(ctx)); err != nil {
			return fmt.Errorf("cannot reach systemd: %w", err)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err = request(ctx)
	if refusal, ok := errors.AsType[godbus.Error](err); ok && refusesTheUnit(refusal) {
		return report.BlameRelease(err)
	}
	return err
}

// refusesTheUnit tells systemd's objections to a unit from those that come of the host's state.
func refusesTheUnit(refusal godbus.Error) bool {
	name, fromSystemd := strings.CutPrefix(refusal.Name, "org.freedesktop.systemd1.")
	switch name {
	case "ShuttingDown", "TransactionIsDestructive", "DiskFull":
		return false
	case "UnitMasked": // by `systemctl mask`, or by an empty file, which a release can ship
		return !slices.ContainsFunc(strings.Fields(refusal.Error()), maskedByLink)
	}
	switch name[strings.LastIndex(name, ".")+1:] {
	case "FileNotFound", "InvalidArgs", "InconsistentMessage", "ELOOP", "EUCLEAN", "ENOEXEC", "EXDEV", "ENOBUFS":
		return true
	}
	return fromSystemd
}

// maskedByLink reports whether a word names a unit that `systemctl mask` has masked.
func maskedByLink(word string) bool {
	unit := filepath.Base(word)
	return durable.SameFile(filepath.Join(linkDir, unit), os.DevNull) ||
		durable.SameFile("/run/systemd/system/"+unit, os.DevNull)
}

// Status asks about a unit, which need not exist.
func (u *Client) Status(ctx context.Context, unit string) (status Status, err error) {
	err = u.call(ctx, 0, func(ctx context.Context) (err error) {
		status, err = u.askStatus(ctx, unit)
		return err
	})
	return status, err
}

func (u *Client) askStatus(ctx context.Context, unit string) (Status, error) {
	p, err := u.conn.GetAllPropertiesContext(ctx, unit)
	return readStatus(unit, p), err
}

// Active returns the units that match a pattern and are not inactive.
func (u *Client) Active(ctx context.Context, patterns ...string) (names []string, err error) {
	err = u.call(ctx, 0, func(ctx context.Context) error {
		list, err := u.conn.ListUnitsByPatternsContext(ctx, nil, patterns)
		for _, unit := range list {
			if unit.ActiveState != "inactive" {
				names = append(names, unit.Name)
			}
		}
		return err
	})
	return Sorted(names), err
}

// Daemons returns the services that are meant to go on running, whether they do or have failed.
func (u *Client) Daemons(ctx context.Context) (daemons []Status) {
	names, _ := u.Active(ctx, "*.service") // a host need not have systemd
	// Most of them have run once at boot, and one property is far quicker to get than all.
	kinds := askEach(ctx, u, names, func(ctx context.Context, unit string) (*dbus.Property, error) {
		return u.conn.GetServicePropertyContext(ctx, unit, "Type")
	})
	names = slices.DeleteFunc(names, func(name string) bool {
		return kinds[name] != nil && kinds[name].Value.Value() == "oneshot"
	})
	statuses := u.Statuses(ctx, names)
	for _, name := range names {
		if statuses[name].Daemon {
			daemons = append(daemons, statuses[name])
		}
	}
	return daemons
}

// Statuses is Status for many units. It leaves out those for which systemd gives no answer.
func (u *Client) Statuses(ctx context.Context, names []string) map[string]Status {
	return askEach(ctx, u, names, u.askStatus)
}

// requestsAtOnce is well below the number of pending replies that the system's bus allows a connection.
const requestsAtOnce = 8

// askEach makes one request about each unit, without waiting for the answer to the last.
func askEach[T any](
	ctx context.Context, u *Client, names []string, ask func(context.Context, string) (T, error),
) map[string]T {
	answers := map[string]T{}
	if len(names) == 0 {
		return answers
	}
	var mu sync.Mutex
	_ = u.call(ctx, 0, func(ctx context.Context) error {
		var group errgroup.Group
		group.SetLimit(requestsAtOnce)
		for _, name := range names {
			group.Go(func() error {
				answer, err := ask(ctx, name)
				mu.Lock()
				defer mu.Unlock()
				if err == nil {
					answers[name] = answer
				}
				return err
			})
		}
		return group.Wait()
	})
	return answers
}

// Relations returns a unit's own name, whether it is inactive, and the units in the given properties.
func (u *Client) Relations(
	ctx context.Context, unit string, properties ...string,
) (id string, inactive bool, related []string, err error) {
	err = u.call(ctx, 0, func(ctx context.Context) error {
		p, err := u.conn.GetUnitPropertiesContext(ctx, unit)
		id, _ = p["Id"].(string)
		inactive = p["ActiveState"] == "inactive"
		for _, name := range properties {
			others, _ := p[name].([]string)
			related = append(related, Sorted(others)...)
		}
		return err
	})
	return id, inactive, related, err
}

// bootLimit is how long a boot may take. One job that hangs keeps systemd "starting" for good.
const bootLimit = 5 * time.Minute

// Booting reports whether systemd is still starting the services of this boot.
func (u *Client) Booting(ctx context.Context) bool {
	if state := u.Manager(ctx, "SystemState"); state != "initializing" && state != "starting" {
		return false
	}
	began, err := strconv.ParseInt(u.Manager(ctx, "UserspaceTimestampMonotonic"), 10, 64)
	if err != nil {
		return false
	}
	var now unix.Timespec
	if unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) != nil {
		return false
	}
	return time.Duration(now.Nano())-time.Duration(began)*time.Microsecond < bootLimit
}

// AfterBoot reports whether a moment came after the boot, in which a service may
// well restart while it waits for another.
func (u *Client) AfterBoot(ctx context.Context, at time.Time) bool {
	finished, _ := strconv.ParseInt(u.Manager(ctx, "FinishTimestamp"), 10, 64)
	return at.UnixMicro() > finished && !u.Booting(ctx)
}

// Manager returns a property of systemd itself, or "" if there is none to ask.
func (u *Client) Manager(ctx context.Context, property string) (text string) {
	_ = u.call(ctx, 0, func(context.Context) (err error) {
		text, err = u.conn.GetManagerProperty(property)
		return err
	})
	// The library gives it in GVariant's notation: "running", with the quotes, or @t 1234.
	return strings.Trim(strings.TrimPrefix(text, "@t "), `"`)
}
