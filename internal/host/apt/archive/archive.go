// Package archive asks Debian's archive, or any other repository, about packages for some other machine.
//
// It runs apt with directories of its own, so it needs no root and changes nothing of this machine's apt.
// From this machine it takes only the way to the mirrors: apt's Acquire settings, its credentials and its keys.
// apt checks each repository's signature. A .deb is then known by the SHA-256 that the signed index gives.
package archive

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
)

const (
	// downloadTimeout bounds a refresh of the lists, or the download of a batch of packages.
	downloadTimeout = time.Hour
	// queryTimeout bounds a command that uses no network.
	queryTimeout = 5 * time.Minute

	debianKeyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
)

// Config says where packages come from, and for which machine.
type Config struct {
	// Dir is for apt's files. If it is used again, apt fetches only the lists that have changed.
	Dir string
	// Arch is the machine's architecture, and Foreign holds any others that its dpkg knows.
	Arch    string
	Foreign []string
	// Sources are lines of a sources.list.
	Sources []string
	// Files holds further sources, keys and pins, by the paths that they have on that machine.
	// It takes no other file: see Takes.
	Files map[string][]byte
}

// Apt is an apt that has fresh lists of the packages in some sources.
type Apt struct {
	// hasDebian and hasSecurity say whether any source is Debian's own, and whether any has security updates.
	hasDebian, hasSecurity bool

	config Config
	unlock func()
	// versions holds every entry of those lists, by the package's name.
	versions map[string][]Package
}

// Takes reports whether a file at that path on a machine says where its packages come from.
// apt's own settings are left out, since they can name commands to run.
func Takes(path string) bool {
	dirs := []string{
		"/etc/apt/sources.list.d", "/etc/apt/preferences.d", "/etc/apt/trusted.gpg.d", "/etc/apt/keyrings",
		"/usr/share/keyrings",
	}
	files := []string{"/etc/apt/sources.list", "/etc/apt/preferences"}
	return slices.Contains(files, path) || slices.Contains(dirs, filepath.Dir(path))
}

// Open refreshes the lists, and fails if any source cannot be read. It waits while another process uses the directory.
func Open(ctx context.Context, c Config) (*Apt, error) {
	a, err := prepare(ctx, c)
	if err != nil {
		return nil, err
	}
	err = a.update(ctx)
	if err == nil {
		err = a.readLists(ctx)
	}
	if err != nil {
		a.Close()
		return nil, err
	}
	return a, nil
}

// Close lets other processes use the directory.
func (a *Apt) Close() { a.unlock() }

func prepare(ctx context.Context, c Config) (*Apt, error) {
	dir, err := filepath.Abs(c.Dir)
	if err != nil {
		return nil, err
	}
	if strings.ContainsAny(dir, "\"\n") {
		return nil, fmt.Errorf("apt cannot work in %q, since that name has a quote or a line break", dir)
	}
	c.Dir = dir
	if err := durable.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	unlock, err := durable.Lock(ctx, filepath.Join(dir, "lock"))
	if err != nil {
		return nil, err
	}
	a := &Apt{config: c, unlock: unlock}
	if err := a.writeFiles(ctx); err != nil {
		unlock()
		return nil, err
	}
	return a, nil
}

func (a *Apt) path(name string) string { return filepath.Join(a.config.Dir, name) }

// writeFiles makes apt's directories. Of an earlier use, only the lists stay.
func (a *Apt) writeFiles(ctx context.Context) error {
	for _, name := range []string{"etc", "usr"} {
		if err := durable.RemoveAll(a.path(name)); err != nil {
			return err
		}
	}
	dirs := []string{
		"etc/apt/apt.conf.d", "etc/apt/preferences.d", "etc/apt/trusted.gpg.d",
		"var/lib/apt/lists/partial", "var/cache/apt/archives/partial",
	}
	for _, name := range dirs {
		if err := durable.MkdirAll(a.path(name), 0o755); err != nil {
			return err
		}
	}
	settings, err := a.settings(ctx)
	if err != nil {
		return err
	}
	files := keysOfThisMachine()
	for path, content := range a.config.Files {
		if Takes(path) {
			files[path] = a.withOwnPaths(path, content)
		}
	}
	files["apt.conf"] = []byte(settings)
	files["status"] = nil
	files["etc/apt/sources.list.d/0-holdfast.list"] = []byte(strings.Join(a.config.Sources, "\n") + "\n")
	for name, content := range files {
		if err := durable.WriteWithDirs(a.path(name), content, 0o644); err != nil {
			return err
		}
	}
	return nil
}

// keysOfThisMachine returns the keys that this machine's apt trusts for any source, and Debian's own.
func keysOfThisMachine() map[string][]byte {
	const keyLimit = 16 << 20
	paths, _ := filepath.Glob("/etc/apt/trusted.gpg.d/*") // the pattern is sound
	keys := map[string][]byte{}
	for _, path := range append(paths, "/etc/apt/trusted.gpg", debianKeyring) {
		// apt names the key that it lacks.
		if content, err := durable.ReadFile(path, keyLimit); err == nil {
			keys["/etc/apt/trusted.gpg.d/machine-"+filepath.Base(path)] = content
		}
	}
	return keys
}

// withOwnPaths has a list of sources name the copies of the keys that come with it.
func (a *Apt) withOwnPaths(path string, content []byte) []byte {
	if !strings.HasPrefix(path, "/etc/apt/sources.list") {
		return content
	}
	var pairs []string
	// The longer of two paths that begin alike comes first.
	for _, key := range slices.Backward(slices.Sorted(maps.Keys(a.config.Files))) {
		pairs = append(pairs, key, a.path(key))
	}
	return []byte(strings.NewReplacer(pairs...).Replace(string(content)))
}

// settings returns apt's whole configuration. Since it moves Dir, apt reads none of this machine's, and runs no hook.
func (a *Apt) settings(ctx context.Context) (string, error) {
	access, err := AccessSettings(ctx)
	if err != nil {
		return "", err
	}
	var text strings.Builder
	text.WriteString(access)
	set := func(name, value string) { fmt.Fprintf(&text, "%s \"%s\";\n", name, value) }
	set("Dir", a.config.Dir)
	set("Dir::State::status", a.path("status"))
	set("APT::Architecture", a.config.Arch)
	for _, arch := range append([]string{a.config.Arch}, a.config.Foreign...) {
		set("APT::Architectures::", arch)
	}
	set("Acquire::Languages", "none")
	set("APT::Install-Recommends", "false")
	set("APT::Cmd::Pattern-Only", "true")
	set("APT::Solver", "internal")
	set("Dir::Log::Planner", "")
	return text.String(), nil
}

// AccessSettings returns the settings with which this machine's apt reaches its mirrors.
func AccessSettings(ctx context.Context) (string, error) {
	dump, err := machine("apt-config", "dump", "Acquire").Output(ctx)
	if err != nil {
		return "", needsApt(err)
	}
	notAccess := []string{"IndexTargets", "CompressionTypes", "Languages", "GzipIndexes", "Changelogs", "cdrom"}
	var text strings.Builder
	for line := range strings.Lines(string(dump)) {
		isOther := func(name string) bool { return strings.HasPrefix(line, "Acquire::"+name) }
		if !slices.ContainsFunc(notAccess, isOther) && !strings.HasSuffix(line, " \"\";\n") {
			text.WriteString(line)
		}
	}
	text.WriteString("Dir::Etc::netrc \"/etc/apt/auth.conf\";\nDir::Etc::netrcparts \"/etc/apt/auth.conf.d\";\n")
	return text.String(), nil
}

func needsApt(err error) error {
	if errors.Is(err, exec.ErrNotFound) {
		return errNoApt()
	}
	return err
}

func errNoApt() error {
	return report.Hint(errors.New("this needs apt, which this machine lacks"), "run it on Debian, or in a container")
}

// machine returns a command that sees this machine's own settings of apt.
func machine(args ...string) proc.Command {
	return proc.Command{Args: args, Env: []string{"LC_ALL=C"}, Timeout: queryTimeout}
}

func (a *Apt) command(args ...string) proc.Command {
	cmd := machine(args...)
	cmd.Env = append(cmd.Env, "APT_CONFIG="+a.path("apt.conf"))
	return cmd
}

// update refreshes the lists.
func (a *Apt) update(ctx context.Context) error {
	// Debian renames a suite from stable to oldstable, and only a list from an earlier use could object to that.
	cmd := a.command("apt-get", "-qq", "--allow-releaseinfo-change", "--error-on=any", "update")
	cmd.Timeout = downloadTimeout
	if err := cmd.Run(ctx); err != nil {
		return fmt.Errorf("apt cannot read the lists of packages: %w", err)
	}
	return nil
}
