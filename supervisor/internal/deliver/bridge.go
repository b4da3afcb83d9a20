package deliver

import (
	"context"
	"errors"
	"fmt"

	"holdfast/internal/layout"
	"holdfast/internal/proc"
	"holdfast/internal/versions"
)

// Bridge adds the bridge of a version on trial, if the program that would do its
// rollback cannot read its release. versions.State.Bridge then finds it.
func Bridge(ctx context.Context, host layout.Layout, name string) error {
	st := versions.On(host).Read()
	v, _ := st.Find(name)
	back, some := st.WayBack(name)
	if !some || st.TrialOver(name) || v.Release() == "" || same(programHash, v.Dir, back.Dir) {
		return nil
	}
	if bridged(st, v, back) || !refuses(ctx, back.Program(), v.Release()) || refuses(ctx, v.Program(), v.Release()) {
		return ctx.Err()
	}
	err := addBridge(ctx, host, v, back)
	if err == nil || errors.Is(err, versions.ErrNotSelected) {
		return err
	}
	return fmt.Errorf("the program of %s cannot read this release, so the new program must first run the release of %[1]s: %w", back.Name, err)
}

func bridged(st versions.State, v, back versions.Version) bool {
	bridge, pending := st.Bridge(v.Name)
	return pending && same(programHash, bridge.Dir, v.Dir) && same(releaseHash, bridge.Dir, back.Dir)
}

// refuses asks a program itself, since only it knows which kinds and fields it has.
func refuses(ctx context.Context, program, release string) bool {
	_, err := run(ctx, lintTimeout, program, "lint", release)
	return proc.ExitCode(err) == 1
}

func addBridge(ctx context.Context, host layout.Layout, v, back versions.Version) error {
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
	if err := s.write(ctx, append(files, program)); err != nil {
		return err
	}
	if err := s.try(ctx); err != nil {
		return err
	}
	return s.store.AdmitBridge(ctx, s.dir, v.Name)
}
