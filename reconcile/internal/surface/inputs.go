package surface

import (
	"fmt"

	"holdfast/internal/base/report"
	"holdfast/internal/release"
	"holdfast/internal/release/jinja"
	"holdfast/internal/release/manifest"
	"holdfast/internal/release/overrides"
	"holdfast/internal/release/render"
	"holdfast/internal/release/values"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/system"
)

// textLimit bounds a template, and any file that is held in memory.
const textLimit = 16 << 20

// Inputs is what the kinds draw on.
type Inputs struct {
	Release   *release.Release
	Values    *values.Set
	Overrides *overrides.Set
	System    *system.System
	// Env is for the commands of conditions and renderers.
	Env system.Env

	// Swap exchanges a spare buffer for the named template, if that has been read ahead.
	Swap func(name string, spare *Template) bool

	versionsDir string
	sums        map[string]checksums
	places      *driver.Places
	budget      render.Budget
	jinja       jinjaState
	// Buffers, so that a surface which needs no change allocates nothing for its bytes.
	template Template
	rendered []byte
}

// Template is a template as the release has it.
type Template struct {
	Text []byte
	// Parsed is set if it is Jinja, and was parsed ahead.
	Parsed *jinja.Template
}

// jinjaState is what lasts from one Jinja render of a plan to the next.
type jinjaState struct {
	// last is the parsed form of the template lastName, which the items of a for_each share.
	last     *jinja.Template
	lastName string
	// endless holds the templates that have passed a limit. Each takes long to fail, so it is tried once.
	endless map[string]error
	// hidden counts the decrypted texts that the Hider has been given.
	hidden int
	// public holds the included files that it has been given.
	public map[string]bool
}

// OverrideError is the failure to use an override, which nothing may soften.
type OverrideError struct{ error }

func (e OverrideError) Unwrap() error { return e.error }

func (in *Inputs) override(s *manifest.Surface, path string) ([]byte, bool, error) {
	if path == "" { // content is a part of the manifest, which has no override
		return nil, false, nil
	}
	data, found, err := in.Overrides.Use(s, path)
	if err != nil {
		return nil, false, OverrideError{err}
	}
	if found {
		in.System.Hider.Private = append(in.System.Hider.Private, data)
	}
	return data, found, nil
}

// checksums returns a surface's list of checksums. It calls read only once for all the surfaces that share a list.
func (in *Inputs) checksums(s *manifest.Surface, read func() (checksums, error)) (checksums, error) {
	source := s.Synced().ChecksumSource
	if sums, ok := in.sums[source]; ok {
		return sums, nil
	}
	sums, err := read()
	if err != nil || sums.byName == nil {
		return sums, err
	}
	if in.sums == nil {
		in.sums = map[string]checksums{}
	}
	in.sums[source] = sums
	return sums, nil
}

func releaseFaultf(format string, args ...any) error {
	return report.BlameRelease(fmt.Errorf(format, args...))
}
