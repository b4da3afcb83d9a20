package deliver

import (
	"context"
	"errors"
	"fmt"
	"time"

	"holdfast/internal/base/layout"
	"holdfast/internal/base/proc"
	"holdfast/internal/versions"
)

// ErrProgramFirst ends a converge that has to wait until the new program has been tried. AddBridge then arranges that.
var ErrProgramFirst = errors.New("the new program must be tried before the boot changes")

// PermitBoot fails if another program than a version's own would do its rollback.
// That one may not know how to end the fallback which this one is about to set up.
func PermitBoot(host layout.Layout, name string) error {
	if _, _, lacks := lacksBridge(host, name); lacks {
		return ErrProgramFirst
	}
	return nil
}

// lacksBridge reports whether a version is on trial with a release, and would be rolled back by another program.
func lacksBridge(host layout.Layout, name string) (v, back versions.Version, lacks bool) {
	st := versions.On(host).Read()
	v, _ = st.Find(name)
	back, some := st.WayBack(name)
	onTrial := !st.TrialOver(name) && !st.WentBackTo(name)
	if !some || !onTrial || v.Release() == "" {
		return v, back, false
	}
	return v, back, !same(programHash, v.Dir, back.Dir) && !bridged(st, v, back)
}

// Bridge adds the bridge of a version on trial, if the program that would do its
// rollback cannot read its release. versions.State.Bridge then finds it.
func Bridge(ctx context.Context, host layout.Layout, name string) error {
	v, back, lacks := lacksBridge(host, name)
	if !lacks {
		return nil
	}
	// A program that never answers cannot be trusted to undo the release either.
	if askLint(ctx, back.Program(), v.Release()) == accepted {
		return ctx.Err()
	}
	if askLint(ctx, v.Program(), v.Release()) == refused || ctx.Err() != nil {
		return ctx.Err()
	}
	return AddBridge(ctx, host, name)
}

// AddBridge is Bridge, whatever the other program says of the release.
func AddBridge(ctx context.Context, host layout.Layout, name string) error {
	v, back, lacks := lacksBridge(host, name)
	if !lacks {
		return nil
	}
	err := writeBridge(ctx, host, v, back)
	if err == nil || errors.Is(err, versions.ErrNotSelected) {
		return err
	}
	const text = "the program of %s may be unable to undo this release, " +
		"so the new program must first run the release of %[1]s: %w"
	return fmt.Errorf(text, back.Name, err)
}

func bridged(st versions.State, v, back versions.Version) bool {
	bridge, pending := st.Bridge(v.Name)
	return pending && same(programHash, bridge.Dir, v.Dir) && same(releaseHash, bridge.Dir, back.Dir)
}

// verdict is what a program says of a release.
type verdict int

const (
	accepted verdict = iota
	refused
	// unanswered is a lint that was killed, crashed or could not be started.
	unanswered
)

// askLint asks a program itself, since only it knows which kinds and fields it has.
// One that gives no answer is asked again.
func askLint(ctx context.Context, program, release string) verdict {
	const tries, pause = 3, 200 * time.Millisecond
	for range tries {
		_, err := command(lintTimeout, program, "lint", release).Output(ctx)
		if err == nil {
			return accepted
		}
		if proc.ExitCode(err) == 1 {
			return refused
		}
		proc.Pause(ctx, pause)
	}
	return unanswered
}

func writeBridge(ctx context.Context, host layout.Layout, v, back versions.Version) error {
	s, done, err := open(ctx, host, labels{v.Program(), back.Release()})
	if err != nil {
		return err
	}
	defer done()
	if bridged(s.state, v, back) {
		return nil // a command and the supervisor may both come here
	}
	files, err := releaseFiles(back.Dir)
	if err != nil {
		return err
	}
	program, err := programFile(v.Program())
	if err != nil {
		return err
	}
	s.shareWith(back)
	if err := s.write(ctx, append(files, program)); err != nil {
		return err
	}
	if err := s.try(ctx); err != nil {
		return err
	}
	return s.store.AdmitBridge(ctx, s.dir, v.Name)
}
