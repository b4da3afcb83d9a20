package collect

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"holdfast/internal/base/evidence"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/proc"
	"holdfast/reconcile/internal/system"
)

func failed(name, printed string) error {
	failure := &proc.Error{Cause: errors.New("exit status 1"), Transcript: proc.Transcript{Text: printed}}
	return fmt.Errorf("%s: %w", name, failure)
}

func request(t *testing.T, failure error, secrets ...string) Request {
	hider := func(context.Context) (*system.Hider, error) { return &system.Hider{Secrets: secrets}, nil }
	return Request{Host: layout.Layout{Root: t.TempDir()}, Failure: failure, Hider: hider}
}

// collected waits for all of the evidence, however busy the machine is.
func collected(t *testing.T, r Request) evidence.Evidence {
	t.Helper()
	c := Start(r)
	<-c.done
	e, err := evidence.Read(r.Host, "")
	if err := errors.Join(err, c.Finish()); err != nil {
		t.Fatal(err)
	}
	return e
}

func TestNoPieceOfASecretIsLeftWhereverItIsBroken(t *testing.T) {
	const shortestPiece = 4
	for _, secret := range []string{"q!7@z#4$x%9^k&2*j(8)", "Zk81QpLm0vXw72RtYb", "zebra quilt 77 jumbo"} {
		for _, between := range []string{"\n", "\r\n    ", "\x1b[01;31m\x1b[K"} {
			var printed []string
			for at := range len(secret) {
				printed = append(printed, "key="+secret[:at]+between+secret[at:]+"end")
			}
			// These put the secret across each of holdfast's own cuts of a long line.
			for _, size := range []int{evidence.LineLimit, 4 * evidence.LineLimit} {
				printed = append(printed, strings.Repeat(".", size/3-10)+secret+strings.Repeat(".", size))
			}
			printed = append(printed, "bad value '"+secret[:9]+"...'", "the last words")
			text := collected(t, request(t, failed("check", strings.Join(printed, "\n")), secret)).Text()
			for at := range len(secret) - shortestPiece + 1 {
				if piece := secret[at : at+shortestPiece]; strings.Contains(text, piece) {
					t.Fatalf("%q of %q is in\n%s", piece, secret, text)
				}
			}
			if !strings.HasSuffix(text, "  the last words\n") || strings.Contains(text, "\x1b") {
				t.Errorf("it is\n%q", text)
			}
		}
	}
}

func TestEachCommandThatFailedHasItsLog(t *testing.T) {
	r := request(t, errors.Join(failed("health check a", "one\n"), errors.New("other"), failed("health check b", "two")))
	r.Dpkg = []proc.Transcript{{Text: "half a line\nSetting up app\n", Cut: true}}
	const want = "health check a:\n  one\nhealth check b:\n  two\ndpkg (earlier lines are left out):\n  Setting up app\n"
	if got := collected(t, r).Text(); got != want {
		t.Errorf("got\n%s", got)
	}
}

func TestNothingIsShownIfTheSecretsAreNotKnown(t *testing.T) {
	r := request(t, failed("check", "hunter2"))
	r.Hider = func(context.Context) (*system.Hider, error) { return &system.Hider{}, os.ErrPermission }
	if text := collected(t, r).Text(); strings.Contains(text, "hunter2") || !strings.Contains(text, "left out") {
		t.Error(text)
	}
}

func TestASlowLogHoldsNothingUpAndIsAddedLater(t *testing.T) {
	r := request(t, failed("check", "late words"))
	free := make(chan struct{})
	r.Hider = func(context.Context) (*system.Hider, error) {
		<-free
		return &system.Hider{}, nil
	}
	c := Start(r) // it would never return if it waited for the log
	if patience >= time.Second || c.left > patience-firstSave {
		t.Errorf("of %s, %s are left for Finish", patience, c.left)
	}
	for {
		if e, err := evidence.Read(r.Host, ""); err == nil {
			if !strings.Contains(e.Text(), errLate.Error()) {
				t.Error(e.Text())
			}
			break
		}
		time.Sleep(10 * time.Millisecond)
	}
	close(free)
	<-c.done
	if e, _ := evidence.Read(r.Host, ""); e.Text() != "check:\n  late words\n" {
		t.Error(e.Text())
	}
}

func TestALastingFaultIsStoredOnce(t *testing.T) {
	r := request(t, failed("prepare", "no network"))
	r.Lasting = true
	first := collected(t, r)
	r.Evidence.Time = time.Now()
	if again := collected(t, r); !again.Time.Equal(first.Time) {
		t.Error("it was written again")
	}
	r.Lasting = false
	if again := collected(t, r); again.Time.Equal(first.Time) {
		t.Error("a new failure has the time of the old one")
	}
}
