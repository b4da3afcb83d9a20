package loop

import (
	"context"
	"errors"
	"net"
	"path/filepath"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"holdfast/internal/base/report"
)

func TestWatchdogIsFedOnlyInsideTheStepsDeadline(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "n")
	systemd, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: socket})
	if err != nil {
		t.Fatal(err)
	}
	defer systemd.Close()
	raw, err := systemd.SyscallConn()
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("NOTIFY_SOCKET", socket)
	t.Setenv("WATCHDOG_USEC", "15000000")

	synctest.Test(t, func(t *testing.T) {
		var dog watchdog
		ctx, cancel := context.WithCancel(report.WithSteps(t.Context(), dog.begin))
		defer cancel()
		// fedFor lets time pass, and says for how long systemd went on hearing something.
		fedFor := func(d time.Duration) (fed time.Duration) {
			for passed := time.Second; passed <= d; passed += time.Second {
				time.Sleep(time.Second)
				synctest.Wait()
				_ = raw.Control(func(fd uintptr) {
					if _, err := syscall.Read(int(fd), make([]byte, 64)); !errors.Is(err, syscall.EAGAIN) {
						fed = passed
					}
				})
			}
			return fed
		}
		report.Step(ctx, "a slow step", 10*time.Minute)
		go dog.feed(ctx, "")
		if fed := fedFor(5 * time.Minute); fed != 5*time.Minute {
			t.Errorf("a step inside its deadline was fed for only %s", fed)
		}
		report.Step(ctx, "a step that hangs", 10*time.Second)
		if fed := fedFor(45 * time.Second); fed != 10*time.Second+allowance {
			t.Errorf("a step of 10s was fed for %s", fed)
		}
	})
}
