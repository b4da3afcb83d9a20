// Package deliver adds a version to a host.
//
// A delivery carries a program, a release or both, and takes what it lacks from
// the selected version. It is put together and tried out beside the versions,
// in a hidden directory, so a refusal or a kill leaves the host as it was.
// Deliveries run one at a time, so that each builds on the one before.
package deliver

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/feed"
	"holdfast/internal/feed/bundle"
	"holdfast/internal/release"
	"holdfast/internal/versions"
)

// NotRunning is the code of the finding that says why a delivered version is not being tried.
const NotRunning = "not-running"

// Result says what a delivery did.
type Result struct {
	Version string `json:"version"`
	// Changed is false if the host already had this.
	Changed bool `json:"changed"`
	// Findings are lint's warnings, and whatever keeps the version from running.
	Findings []report.Finding `json:"findings"`
}

// Files delivers the release source in dir, the program at that path, or both.
// With no name it takes the release's own tag or, failing that, the time.
func Files(ctx context.Context, host layout.Layout, dir, program, name string) (Result, error) {
	if name == "" {
		name = defaultName(dir)
	}
	if err := versions.CheckName(name); err != nil {
		return Result{}, err
	}
	var files []release.File
	earlier, _ := versions.On(host).Read().Select()
	if dir != "" {
		sealed, err := release.SealBeside(ctx, dir, name, earlier.Release())
		if err != nil {
			return Result{}, err
		}
		files = inRelease(sealed)
	}
	if program != "" {
		f, err := programFile(program)
		if err != nil {
			return Result{}, err
		}
		files = append(files, f)
	}
	return add(ctx, host, name, labels{program, dir}, func(s *stage) error {
		s.justSealed = dir != ""
		// While this delivery waited for its turn, another may have been selected.
		selected, _ := s.state.Select()
		s.shared.wasRead = selected.Dir == earlier.Dir && selected.Arrival == earlier.Arrival
		return s.write(ctx, files)
	})
}

func defaultName(dir string) string {
	if dir != "" {
		if r, err := release.Open(dir); err == nil && r.Tag != "" {
			return r.Tag
		}
	}
	return time.Now().UTC().Format("20060102-150405")
}

// Bundle delivers the bundle at path if one of the host's keys signed it. Unless
// name is empty, the bundle must be of that version. An error that the same
// bundle would cause again is marked as the release's fault.
func Bundle(ctx context.Context, host layout.Layout, path, name string) (Result, error) {
	keys, err := bundle.TrustedKeys(host)
	if err != nil {
		return Result{}, err
	}
	b, err := bundle.Open(ctx, path, keys)
	if err != nil {
		return Result{}, err
	}
	defer b.Close()
	return Opened(ctx, host, b, name)
}

// UnsignedBundle is Bundle without the signature, for an operator who vouches for the file.
func UnsignedBundle(ctx context.Context, host layout.Layout, path, name string) (Result, error) {
	b, err := bundle.OpenUnsigned(ctx, path)
	if err != nil {
		return Result{}, err
	}
	defer b.Close()
	return Opened(ctx, host, b, name)
}

// FromFeed returns the way in which a feed's client delivers the bundles that it has verified.
// asked is set for holdfast update.
func FromFeed(host layout.Layout, asked bool) func(context.Context, *bundle.Bundle) error {
	return func(ctx context.Context, b *bundle.Bundle) error {
		_, err := add(ctx, host, b.Version, labels{}, func(s *stage) error {
			if err := s.unpack(ctx, b); err != nil {
				return err
			}
			return feed.MarkTaken(host, s.dir, asked)
		})
		return err
	}
}

// Opened is Bundle for one that the caller has verified, and will close.
func Opened(ctx context.Context, host layout.Layout, b *bundle.Bundle, name string) (Result, error) {
	if name != "" && name != b.Version {
		err := fmt.Errorf("%s is version %s, not %s", b.Path(), b.Version, name)
		return Result{}, report.BlameRelease(report.Hint(err,
			"a bundle's name is part of what was signed, and cannot be changed"))
	}
	return add(ctx, host, b.Version, labels{}, func(s *stage) error { return s.unpack(ctx, b) })
}

func (s *stage) unpack(ctx context.Context, b *bundle.Bundle) error {
	if err := s.room(b.UnpackedSize); err != nil {
		return err
	}
	var written durable.Batch
	b.Create = func(name string, r io.Reader, a durable.Attrs) error {
		return s.shared.create(name, r, a, written.Create)
	}
	unpackErr := b.Unpack(ctx, s.dir)
	syncErr := written.Wait()
	if err := cmp.Or(unpackErr, syncErr); err != nil {
		return err
	}
	if b.HasProgram {
		s.from.program = "the program in " + b.Path()
	}
	if b.HasRelease {
		s.from.release = b.Path() + ":" + versions.ReleaseName
	}
	if b.UnpackedSize > 0 { // a delta has shared the unchanged files already
		s.shared.shareBlocks(ctx)
	}
	return nil
}

// add has fill put the delivery's files on a stage, and makes a version of them.
func add(ctx context.Context, host layout.Layout, name string, from labels, fill func(*stage) error) (Result, error) {
	s, done, err := open(ctx, host, from)
	if err != nil {
		return Result{}, err
	}
	defer done()
	v, taken := s.state.Find(name)
	if !taken {
		if err := s.refuseRevoked(name); err != nil {
			return Result{}, err
		}
		if err := s.vacant(name); err != nil {
			return Result{}, err
		}
	}
	if err := fill(s); err != nil {
		return Result{}, err
	}
	if taken {
		if s.differsFrom(v) {
			err := fmt.Errorf("version %s is already here, with other content", name)
			return Result{}, report.BlameRelease(report.Hint(err,
				"a version never changes: deliver this under a new name"))
		}
		return s.result(name, false), nil
	}
	// A release keeps its tag under any name, and a revocation goes by both.
	if tag := release.Tag(filepath.Join(s.dir, versions.ReleaseName)); tag != "" {
		if err := s.refuseRevoked(tag); err != nil {
			return Result{}, err
		}
	}
	if err := s.shared.separate(); err != nil {
		return Result{}, err
	}
	if err := s.complete(ctx); err != nil {
		return Result{}, err
	}
	if err := feed.MarkByHand(host, s.dir, name); err != nil {
		return Result{}, err
	}
	if err := s.store.Admit(ctx, s.dir, name); err != nil {
		return Result{}, err
	}
	return s.result(name, true), nil
}

// differsFrom compares only what the delivery carries: the rest depended on what was selected then.
func (s *stage) differsFrom(v versions.Version) bool {
	if s.from.program != "" && !s.sameProgram(v.Dir) {
		return true
	}
	return s.from.release != "" && !s.sameRelease(v.Dir)
}

// refuseRevoked refuses what the next poll of the feed would roll back from.
func (s *stage) refuseRevoked(name string) error {
	if s.state.Cause(name) != versions.Revoked && !feed.Revoked(s.host, name) {
		return nil
	}
	return report.Hint(fmt.Errorf("release %s is revoked, so nothing was delivered", name),
		"publish or deliver another release")
}

// vacant refuses a name that has failed before, or that a stray directory has taken.
func (s *stage) vacant(name string) error {
	if s.state.HasFailed(name) {
		return report.Hint(fmt.Errorf("version %s has failed on this host before: %s", name, s.state.Failed[name]),
			"deliver this under a new name, or forget the failure first with: holdfast retry %s", name)
	}
	for _, damaged := range s.state.Damaged {
		if damaged.Name == name {
			return nil
		}
	}
	if _, err := os.Lstat(s.host.Versions(name)); err == nil {
		const text = "%s is in the way: holdfast did not put it there, and it is not a whole version"
		return report.Hint(fmt.Errorf(text, s.host.Versions(name)), "remove it, or deliver this under a new name")
	}
	return nil
}

func (s *stage) result(name string, changed bool) Result {
	r := Result{Version: name, Changed: changed, Findings: append([]report.Finding{}, s.warnings...)}
	if err := obstacle(s.store.Read(), name); err != nil {
		r.Findings = append(r.Findings, report.FromError(report.Warning, NotRunning, err))
	}
	return r
}
