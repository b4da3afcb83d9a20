// Package locks makes and renews the locks of a release source, on a machine that is not one of its hosts.
package locks

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"slices"
	"strings"

	"holdfast/internal/base/report"
	"holdfast/internal/host/apt/archive"
	"holdfast/internal/release"
	"holdfast/internal/release/lockfile"
)

// Request says which lock to make. What it leaves out is taken from the lock that is there.
type Request struct {
	Release  *release.Release
	Platform lockfile.Platform
	// Sources are lines of a sources.list, and Installed holds names of packages.
	Sources, Installed []string
}

// Renewal is a lock as it would be today, and how that differs from the one in the release.
type Renewal struct {
	For  string `json:"for"`
	Path string `json:"path"`
	// New says that the release has no such lock, and Differs that the file is not as it would be written.
	New      bool     `json:"new"`
	Differs  bool     `json:"differs"`
	Packages int      `json:"packages"`
	Changes  []Change `json:"changes"`

	Findings []report.Finding `json:"-"`
	Text     []byte           `json:"-"`
}

// Renew asks the sources for today's versions. It writes nothing to the release.
func Renew(ctx context.Context, r Request) (*Renewal, error) {
	old, err := lockfile.Read(r.Release.Dir, r.Platform)
	isNew := errors.Is(err, fs.ErrNotExist)
	if isNew {
		old = &lockfile.Lock{}
	} else if err != nil {
		return nil, err
	}
	next, err := begin(ctx, r, old)
	if err != nil {
		return nil, err
	}
	d, err := declaredBy(ctx, r.Release, next)
	if err != nil {
		return nil, err
	}
	dir, err := archive.UserDir("apt/lock-" + next.Suite + "-" + next.Arch)
	if err != nil {
		return nil, err
	}
	config := archive.Config{Dir: dir, Arch: next.Arch, Foreign: d.foreign(next), Sources: next.Sources, Files: d.files}
	apt, err := archive.Open(ctx, config)
	if err != nil {
		return nil, err
	}
	defer apt.Close()
	if apt.LacksSecurity() {
		const text = "no source of %s has security updates, so it gets none; add %s-security with --source"
		d.warn("lock-without-security", text, next.Path(), next.Suite)
	}
	s := &selection{apt: apt, lock: next, declared: d, chosen: map[string][]archive.Package{}}
	if err := s.choose(ctx); err != nil {
		return nil, err
	}
	text := next.Encode()
	// A repository may list what no host would accept.
	if _, err := lockfile.Parse(next.Path(), next.Platform, text); err != nil {
		return nil, fmt.Errorf("the sources have a package that cannot be locked: %s", err.Error())
	}
	return &Renewal{
		For:      r.Platform.String(),
		Path:     next.Path(),
		New:      isNew,
		Differs:  !bytes.Equal(text, old.Encode()),
		Packages: len(next.Packages),
		Changes:  changes(old, next, apt),
		Findings: d.findings,
		Text:     text,
	}, nil
}

// begin returns the next lock, with its sources and names and no package yet.
func begin(ctx context.Context, r Request, old *lockfile.Lock) (next *lockfile.Lock, err error) {
	next = &lockfile.Lock{Platform: r.Platform, Sources: old.Sources, Given: old.Given, Installed: old.Installed}
	if len(r.Installed) > 0 {
		next.Installed = nil
		for _, name := range r.Installed {
			next.Installed = append(next.Installed, canonical(name, r.Platform))
		}
		slices.Sort(next.Installed)
		next.Installed = slices.Compact(next.Installed)
	}
	if len(r.Sources) > 0 {
		next.Sources = r.Sources
		next.Given = true
	}
	if len(next.Sources) > 0 {
		return next, nil
	}
	next.Sources, err = archive.Mirrors(ctx, next.Suite)
	isSecurity := func(line string) bool { return strings.Contains(line, " "+next.Suite+"-security ") }
	if err == nil && !slices.ContainsFunc(next.Sources, isSecurity) {
		err = errors.New("this machine's apt has no source of Debian's security updates")
	}
	const hint = "name each source, as in: --source 'deb URL %s main' --source 'deb URL %s-security main'"
	return next, report.Hint(err, hint, next.Suite, next.Suite)
}

// canonical takes the architecture off a name if it is the platform's own.
func canonical(name string, p lockfile.Platform) string {
	return strings.TrimSuffix(strings.TrimSuffix(name, ":"+p.Arch), ":all")
}

// ParseSource tidies one line of a sources.list.
func ParseSource(line string) (string, error) {
	words := strings.Fields(line)
	if len(words) < 3 || words[0] != "deb" || strings.Contains(strings.TrimSpace(line), "\n") {
		return "", errors.New("a source is one line of a sources.list, such as 'deb URL bookworm main'")
	}
	for _, word := range words {
		u, err := url.Parse(word)
		hidesUser := err != nil && strings.Contains(word, "@")
		if hidesUser || (err == nil && u.User != nil) {
			return "", errors.New("a source goes into the lock, and so cannot hold a user or a password; " +
				"put those into /etc/apt/auth.conf.d")
		}
	}
	return strings.Join(words, " "), nil
}
