package deliver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"time"

	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
	"holdfast/internal/feed"
	"holdfast/internal/release"
	"holdfast/internal/release/lint"
	"holdfast/internal/versions"
	"holdfast/supervisor/internal/live"
)

const (
	versionTimeout = 30 * time.Second
	// lintTimeout lets a slow host hash the largest release.
	lintTimeout = 10 * time.Minute
)

// complete adds what the delivery lacks, and has the program judge the release.
func (s *stage) complete(ctx context.Context) error {
	var files []release.File
	if s.from.release == "" {
		if err := feed.OfferAgain(ctx, s.host); err != nil {
			return err
		}
		if v := s.hostVersion(ctx); v.Release() != "" {
			carried, err := releaseFiles(v.Dir)
			if err != nil {
				return fmt.Errorf("carry over the release of version %s: %w", v.Name, err)
			}
			files = carried
			s.shareWith(v)
			s.from.release = v.Release()
		}
	}
	if s.from.program == "" {
		s.from.program = s.workingProgram(ctx)
		f, err := programFile(s.from.program)
		if err != nil {
			return report.Hint(fmt.Errorf("the host has no program for this release: %w", err),
				"give one with --program FILE")
		}
		files = append(files, f)
	}
	if len(files) > 0 {
		if err := s.write(ctx, files); err != nil {
			return err
		}
	}
	err := s.try(ctx)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// hostVersion returns the version that has the host's release, even if that
// version's program is damaged. A launcher that finds known-good damaged pins
// previous-good, and comes back to known-good if that does not run either.
// Known-good's release also stays the host's while previous-good is blocked, as it
// is by data that has been migrated since.
func (s *stage) hostVersion(ctx context.Context) versions.Version {
	v, _ := s.state.Intended()
	// Under another name, a release that waits for permission would no longer ask for it.
	if earlier, ok := feed.BeforePending(s.host, v.Name); ok {
		v = earlier
	}
	good, ok := s.state.Find(s.state.KnownGood)
	if !ok || v.Name != s.state.PreviousGood {
		return v
	}
	status, _ := live.Read(s.host)
	blocked := status.Version == v.Name && status.State == live.Blocked
	if !works(ctx, v.Program()) || (blocked && !works(ctx, good.Program())) {
		return good
	}
	return v
}

// workingProgram returns the selected version's program, else the package's, else this one.
func (s *stage) workingProgram(ctx context.Context) string {
	if v, ok := s.state.Select(); ok && works(ctx, v.Program()) {
		return v.Program()
	}
	if works(ctx, s.host.Program()) {
		return s.host.Program()
	}
	self, _ := os.Executable()
	if self == "" {
		return s.host.Program()
	}
	return self
}

func works(ctx context.Context, program string) bool {
	_, err := command(versionTimeout, program, "version").Output(ctx)
	return err == nil
}

// try runs the staged program, which may know fields of a manifest that this one does not.
func (s *stage) try(ctx context.Context) error {
	v := versions.Version{Dir: s.dir}
	args := []string{v.Program(), "version"}
	timeout := versionTimeout
	if v.Release() != "" {
		args = []string{v.Program(), "lint", v.Release()}
		timeout = lintTimeout
	}
	cmd := command(timeout, args...)
	if s.justSealed {
		cmd.Env = []string{lint.JustSealedVar + "=" + v.Release()}
	}
	output, err := cmd.Output(ctx)
	printed := string(output)
	if v.Release() != "" {
		printed = release.AsInSource(printed, v.Release())
		printed = strings.ReplaceAll(printed, v.Release(), strings.TrimSuffix(s.from.release, "/"))
	}
	switch {
	case err == nil:
		for line := range strings.Lines(printed) {
			if text, ok := strings.CutPrefix(line, "warning: "); ok {
				s.warnings = append(s.warnings, report.Warnf("lint", "%s", strings.TrimSpace(text)))
			}
		}
		return nil
	case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.ETXTBSY):
		return report.Hint(fmt.Errorf("cannot run a program in %s: %w", s.host.Versions(), err),
			"if that disk is mounted noexec, mount it with exec, or move the versions with HOLDFAST_LIBEXEC")
	case errors.Is(err, syscall.ENOEXEC), errors.Is(err, fs.ErrNotExist):
		err = report.Hint(fmt.Errorf("%s cannot be executed on this host", s.from.program),
			"check that it is whole, and a static build of holdfast for this processor")
	case v.Release() != "" && proc.ExitCode(err) == 1 && printed != "":
		err = report.Hint(fmt.Errorf("%s does not pass lint:\n%s", s.from.release, strings.TrimSpace(printed)),
			"nothing was delivered")
	default:
		err = report.Hint(fmt.Errorf("%s does not run: holdfast %s: %w", s.from.program, args[1], err),
			"nothing was delivered")
	}
	return report.BlameRelease(err)
}

func command(timeout time.Duration, args ...string) proc.Command {
	// With no input given, os/exec opens /dev/null, which a chroot may lack.
	return proc.Command{Args: args, Stdin: strings.NewReader(""), Timeout: timeout}
}
