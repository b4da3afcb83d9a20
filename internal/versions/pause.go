package versions

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// PauseLimit keeps a typing mistake from leaving a host unmanaged for good.
	PauseLimit = 30 * 24 * time.Hour
	// clockSlack covers the rounding of a pause to whole seconds.
	clockSlack = 3
	// clockWait is how many seconds after a boot the clock may still be unset.
	clockWait = 10 * 60
)

// Pause asks the supervisor and the launcher to change nothing until then. It
// also notes the length and the uptime, which a jump of the clock cannot move.
func (s Store) Pause(ctx context.Context, until time.Time) error {
	return s.locked(ctx, func(State) error {
		length := fmt.Sprintf("%d %d %d %s", until.Unix(), until.Unix()-time.Now().Unix(), uptime(), kernelBoot())
		if err := s.writeUrgent(pauseLength, length); err != nil {
			return err
		}
		return s.writeUrgent(pauseFile, strconv.FormatInt(until.Unix(), 10))
	})
}

// Resume ends a pause.
func (s Store) Resume(ctx context.Context) error {
	return s.locked(ctx, func(State) error {
		if err := s.remove(pauseFile); err != nil {
			return err
		}
		return s.remove(pauseLength)
	})
}

// readPause returns when the pause ends by the clock as it now stands, or the zero time.
func (s Store) readPause() time.Time {
	until := readNumber(s.host.State(pauseFile), 37)
	if until == 0 {
		return time.Time{}
	}
	var p pause
	_, err := fmt.Sscan(readLine(s.host.State(pauseLength)), &p.until, &p.length, &p.uptime, &p.boot)
	if err != nil || p.until != until {
		p = pause{until: until}
	}
	now := time.Now().Unix()
	return time.Unix(now+p.remaining(now, uptime(), kernelBoot()), 0)
}

// pause holds a pause's markers, in seconds. An older program writes only until.
type pause struct {
	until, length, uptime int64
	boot                  string
}

// remaining returns how many seconds of the pause are left. That is what the
// clock says, unless the clock has gone back since the pause began.
func (p pause) remaining(now, uptime int64, boot string) int64 {
	byClock := p.until - now
	var atMost int64
	switch {
	case p.boot == "" && byClock <= int64(PauseLimit/time.Second)+clockSlack:
		return byClock
	case p.boot == "":
		return 0
	case p.boot == boot:
		atMost = p.length - (uptime - p.uptime)
	case byClock > p.length:
		// Nothing shows how long the host was down, so the clock gets a little time to be set.
		atMost = min(p.length, clockWait) - uptime
	default:
		atMost = p.length - uptime
	}
	if byClock > atMost+clockSlack {
		return atMost
	}
	return byClock
}

func uptime() int64 {
	var now unix.Timespec
	_ = unix.ClockGettime(sinceBoot, &now) // every kernel that Go runs on has this clock
	return now.Nano() / int64(time.Second)
}

// kernelBoot changes only when the uptime begins again.
func kernelBoot() string { return readLine("/proc/sys/kernel/random/boot_id") }
