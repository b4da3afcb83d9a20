package archive

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// ErrNoMirror says that no source of this machine's apt is a mirror of Debian.
var ErrNoMirror = errors.New("this machine's apt has no mirror of Debian")

// target is one list of packages that apt has, or would fetch.
type target struct {
	file, uri, release, component string
	// The repository itself says these, so they are known only once apt has read it.
	origin, label, codename string
}

// targets asks an apt for its lists of packages. output runs that apt's program.
func targets(output func(args ...string) ([]byte, error), flags ...string) (all []target, err error) {
	const format = "$(FILENAME)\t$(REPO_URI)\t$(RELEASE)\t$(COMPONENT)\t$(ORIGIN)\t$(LABEL)\t$(CODENAME)"
	args := []string{"apt-get", "indextargets", "--format", format, "Created-By: Packages"}
	out, err := output(append(args, flags...)...)
	if err != nil {
		return nil, needsApt(err)
	}
	for line := range strings.Lines(string(out)) {
		if f := strings.Split(strings.TrimSuffix(line, "\n"), "\t"); len(f) == 7 {
			all = append(all, target{f[0], withoutPassword(f[1]), f[2], f[3], f[4], f[5], f[6]})
		}
	}
	return all, nil
}

func (a *Apt) targets(ctx context.Context) ([]target, error) {
	return targets(func(args ...string) ([]byte, error) { return a.command(args...).Output(ctx) })
}

// withoutPassword takes the user and the password out of an address, which is going to be stored and shown.
func withoutPassword(uri string) string {
	parsed, err := url.Parse(uri)
	if err != nil || parsed.User == nil {
		return uri
	}
	parsed.User = nil
	return parsed.String()
}

func (t target) isSecurity() bool {
	return t.label == "Debian-Security" || strings.HasSuffix(t.release, "-security")
}

// Mirrors returns this machine's mirrors of Debian as lines of a sources.list for a suite, such as "trixie".
// It has the suite's updates and security updates if this machine has those of its own suite.
func Mirrors(ctx context.Context, suite string) ([]string, error) {
	output := func(args ...string) ([]byte, error) { return machine(args...).Output(ctx) }
	read, err := targets(output)
	if err != nil {
		return nil, err
	}
	if lines := linesFor(suite, read); len(lines) > 0 {
		return lines, nil
	}
	// A fresh container has sources, and has read none of them.
	named, err := targets(output, "--no-release-info")
	if err != nil {
		return nil, err
	}
	if read, err = readOnce(ctx, named); err != nil {
		return nil, err
	}
	if lines := linesFor(suite, read); len(lines) > 0 {
		return lines, nil
	}
	return nil, ErrNoMirror
}

// readOnce has an apt of its own read those of the repositories that may be Debian's.
func readOnce(ctx context.Context, named []target) ([]target, error) {
	dir, err := UserDir("apt/mirrors")
	if err != nil {
		return nil, err
	}
	arch, err := machine("dpkg", "--print-architecture").Output(ctx)
	if err != nil {
		return nil, needsApt(err)
	}
	c := Config{Dir: dir, Arch: strings.TrimSpace(string(arch))}
	for _, t := range named {
		line := fmt.Sprintf("deb %s %s %s", t.uri, t.release, t.component)
		isDebians := slices.Contains([]string{"main", "contrib", "non-free", "non-free-firmware"}, t.component)
		if isDebians && !slices.Contains(c.Sources, line) {
			c.Sources = append(c.Sources, line)
		}
	}
	a, err := prepare(ctx, c)
	if err != nil {
		return nil, err
	}
	defer a.Close()
	trouble := a.update(ctx) // a repository that is not Debian's may well fail
	read, err := a.targets(ctx)
	if err == nil && len(read) == 0 {
		return nil, trouble
	}
	return read, err
}

// linesFor returns a line for each part of Debian's archive among the targets, with the given suite in its name.
func linesFor(suite string, all []target) (lines []string) {
	components := map[string][]string{}
	for _, t := range all {
		_, part, _ := strings.Cut(t.codename, "-")
		if t.origin != "Debian" || !slices.Contains([]string{"", "updates", "security"}, part) {
			continue
		}
		start := "deb " + t.uri + " " + strings.TrimSuffix(suite+"-"+part, "-")
		if !slices.Contains(components[start], t.component) {
			components[start] = append(components[start], t.component)
		}
	}
	for start, names := range components {
		lines = append(lines, start+" "+strings.Join(names, " "))
	}
	slices.Sort(lines)
	return lines
}
