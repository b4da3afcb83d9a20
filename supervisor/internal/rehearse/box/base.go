package box

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/envfile"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
	"holdfast/internal/host/apt/archive"
	"holdfast/internal/release"
)

const (
	buildTimeout = time.Hour
	// basePackages are what a base has beyond apt and Debian's essential packages. Every stock Debian has them.
	basePackages = "systemd systemd-sysv dbus passwd adduser login " +
		"nftables procps iproute2 netbase tzdata ca-certificates"
)

// dockerPackages returns what gives a suite Docker and Compose, and false if no base can be built of that suite.
func dockerPackages(suite string) (string, bool) {
	switch suite {
	case "bookworm":
		return "docker.io docker-compose", true
	case "trixie":
		return "docker.io docker-cli docker-compose", true
	}
	return "", false
}

// Base is a root that hosts start from.
type Base struct {
	Dir string
	// Suite is its release's code name, such as "trixie".
	Suite string
	// Built says that it is a plain Debian, and not the user's own root.
	Built bool
}

// Spec is what the user has said of the base: a suite, a directory or a tarball.
type Spec struct{ suite, dir, tarball string }

// ParseSpec reads --base. Without one, the base is of this machine's suite.
func ParseSpec(text string) (Spec, error) {
	const choices = "give --base bookworm, --base trixie, or the directory or tarball of your own root"
	if text == "" {
		own := suiteOf("/")
		if _, known := dockerPackages(own); !known {
			return Spec{}, report.Hint(errors.New("this machine is neither Debian 12 nor Debian 13"), choices)
		}
		return Spec{suite: own}, nil
	}
	suite := strings.ToLower(strings.TrimSpace(text))
	if _, known := dockerPackages(suite); known {
		return Spec{suite: suite}, nil
	}
	path, err := filepath.Abs(text)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		err = fmt.Errorf("the base %q is not a suite that holdfast knows, and there is no such file", text)
		return Spec{}, report.Hint(err, choices)
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return Spec{dir: path}, checkRoot(path, text)
	}
	return Spec{tarball: path}, nil
}

// Inside returns where a path of the host is below root, with its links followed as the host would.
func Inside(root, path string) string {
	resolved, err := layout.Layout{Root: strings.TrimSuffix(root, "/")}.Follow(path)
	if err != nil {
		return ""
	}
	return resolved
}

func suiteOf(root string) string {
	text, _ := durable.ReadFile(Inside(root, "/etc/os-release"), envfile.SizeLimit) // then it is of no suite
	fields, _ := envfile.Parse("os-release", text)
	return fields["VERSION_CODENAME"]
}

func checkRoot(root, name string) error {
	for _, path := range []string{"/usr/lib/systemd/systemd", "/lib/systemd/systemd"} {
		if durable.Present(Inside(root, path)) {
			return nil
		}
	}
	err := fmt.Errorf("the base %s has no systemd", name)
	return report.Hint(err, "install systemd, systemd-sysv and dbus in it, or give a suite such as --base trixie")
}

// Base returns a base, which it builds or unpacks unless the cache has it. Only a suite's base can get Docker.
func (p *Place) Base(ctx context.Context, spec Spec, docker bool) (base Base, err error) {
	switch {
	case spec.suite != "":
		base.Dir, err = p.build(ctx, spec.suite, docker)
	case spec.tarball != "":
		base.Dir, err = p.unpack(ctx, spec.tarball)
	case layout.Within(p.Cache, spec.dir) || spec.dir == "/":
		err = fmt.Errorf("the base %s holds the hosts' own directory", spec.dir)
		err = report.Hint(err, "give a copy of that root")
	default:
		base.Dir = spec.dir
	}
	base.Suite = suiteOf(base.Dir)
	base.Built = spec.suite != ""
	return base, p.Explain(err)
}

// cached returns the base of that name. If there is none, fill makes it in a directory that does not
// exist yet, and returns where the root then is.
func (p *Place) cached(ctx context.Context, name string, fill func(dir string) (string, error)) (string, error) {
	dir := filepath.Join(p.Cache, "bases", name)
	if durable.Present(dir) {
		return dir, nil
	}
	report.Step(ctx, "waiting for another run to make the base", buildTimeout)
	unlock, err := durable.Lock(ctx, dir+".lock")
	if err != nil {
		return "", err
	}
	defer unlock()
	if durable.Present(dir) {
		return dir, nil
	}
	root, err := fill(filepath.Join(p.Dir, "base"))
	if err != nil {
		return "", err
	}
	// A power cut must not leave a base that has its name and not its bytes.
	if err := durable.SyncFilesystem(root); err != nil {
		return "", err
	}
	return dir, durable.Rename(root, dir)
}

func (p *Place) build(ctx context.Context, suite string, docker bool) (string, error) {
	name := suite
	packages := basePackages
	if docker {
		more, _ := dockerPackages(suite)
		name += "-docker"
		packages += " " + more
	}
	return p.cached(ctx, name+"-"+release.Hash([]byte(packages))[:8], func(dir string) (string, error) {
		if err := Need("mmdebstrap", "mmdebstrap"); err != nil {
			return "", err
		}
		// On a machine that is not Debian, mmdebstrap chooses the mirrors.
		mirrors, err := archive.Mirrors(ctx, suite)
		if err != nil && !errors.Is(err, archive.ErrNoMirror) {
			return "", err
		}
		access, err := archive.AccessSettings(ctx)
		if err != nil {
			return "", err
		}
		settings := filepath.Join(p.Dir, "apt.conf")
		if err := durable.WriteFile(settings, []byte(access), 0o600); err != nil {
			return "", err
		}
		args := slices.Concat(isolated(), []string{
			"mmdebstrap", "--mode=root", "--variant=apt", "--include=" + packages, "--aptopt=" + settings,
			"--dpkgopt=force-unsafe-io", `--aptopt=APT::Sandbox::User "root"`, suite, dir,
		}, mirrors)
		build := proc.Command{Args: args, Env: []string{"TMPDIR=" + p.Dir}, Timeout: buildTimeout}
		if err := build.Run(report.During(ctx, "building a base of "+suite+", which is done only once")); err != nil {
			err = fmt.Errorf("mmdebstrap cannot build a base of %s: %w", suite, err)
			return "", report.Hint(err, "see that `apt-get update` works, and upgrade debian-archive-keyring")
		}
		return dir, forgetBuild(dir)
	})
}

// forgetBuild removes what mmdebstrap has taken from this machine.
func forgetBuild(root string) error {
	var errs []error
	for _, name := range []string{
		"etc/apt/apt.conf.d/99mmdebstrap", "etc/dpkg/dpkg.cfg.d/99mmdebstrap", "etc/hostname", "etc/resolv.conf",
		"etc/machine-id", "var/lib/dbus/machine-id",
	} {
		errs = append(errs, durable.Remove(filepath.Join(root, name)))
	}
	return errors.Join(errs...)
}

func (p *Place) unpack(ctx context.Context, tarball string) (string, error) {
	sum, err := release.HashFile(tarball)
	if err != nil {
		return "", err
	}
	return p.cached(ctx, "tarball-"+sum[:16], func(dir string) (string, error) {
		if err := durable.MkdirAll(dir, 0o755); err != nil {
			return "", err
		}
		args := []string{
			"tar", "-xp", "--force-local", "--numeric-owner", "--xattrs", "--xattrs-include=*",
			"-f", tarball, "-C", dir,
		}
		unpack := proc.Command{Args: args, Timeout: buildTimeout}
		if err := unpack.Run(report.During(ctx, "unpacking the base")); err != nil {
			err = fmt.Errorf("the base %s cannot be unpacked: %w", tarball, err)
			return "", report.Hint(err, "give a tar archive of a whole root, as mmdebstrap writes")
		}
		// An archive may hold the root as its one directory.
		if entries, _ := os.ReadDir(dir); len(entries) == 1 && entries[0].IsDir() {
			dir = filepath.Join(dir, entries[0].Name())
		}
		return dir, checkRoot(dir, tarball)
	})
}

// isolated returns the beginning of a command whose mounts and processes all end with it, and so with this process.
func isolated() []string {
	return []string{"unshare", "--mount", "--pid", "--kill-child", "--mount-proc"}
}
