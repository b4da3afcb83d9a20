// Package apt installs and removes Debian packages so that each change can be
// undone with no network.
//
// A Release compares the wanted packages with dpkg's database, and starts no
// program if there is nothing to do. Otherwise it gives Rounds. A round's Fetch
// decides on a Change, and puts every .deb that the change installs, and one of
// every version that it replaces or removes, into holdfast's cache. Apply and Undo
// then work from that cache alone. A new release is applied by apt-get. An undo or
// a rollback is done by dpkg itself, because apt refuses to work on the
// half-installed packages that a kill leaves.
//
// The package keeps its files in one directory:
//
//	ledger.json  What the release declares, the packages that holdfast installed and,
//	             for each earlier release on the disk, the versions that it ran with.
//	debs/        NAME_VERSION_ARCH.deb, spelled as in apt's own cache.
//	footprints/  What runs of dpkg have changed besides the packages' own files.
//	sources      Stands for the release's sources when apt's lists were last refreshed.
//	unconfigured The packages that an undo or a rollback had to leave half installed.
//	work/        Downloads and repacks in progress. Tidy removes it.
//
// Whether something worked, and whose fault a failure is, is judged by reading
// dpkg's database. Only a full or read-only disk, and a damaged .deb, are recognised by what dpkg printed.
package apt

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
	"holdfast/internal/host/apt/footprint"
)

const (
	// defaultTimeout bounds one run of dpkg, with its maintainer scripts.
	defaultTimeout = 30 * time.Minute
	// downloadTimeout bounds a refresh of the lists, a download or a repack.
	downloadTimeout = time.Hour
	// queryTimeout bounds a command that changes no package.
	queryTimeout = 5 * time.Minute

	dpkgDir = "/var/lib/dpkg"
	// StatusFile changes whenever a package does.
	StatusFile = dpkgDir + "/status"
)

// Host is the package system of the machine that holdfast runs on.
type Host struct {
	// Store is the directory of the ledger and the cache.
	Store string
	// Note receives warnings.
	Note func(report.Finding)
	// Versions is the directory of the versions on the disk, whose releases may hold a .deb that the cache has lost.
	Versions string
	// Save keeps a copy of a file or a link that is about to be removed or replaced.
	Save func(ctx context.Context, path string) error
	// Managed returns the paths that the release's surfaces set.
	// A file that only holds a block of the release's has the value false.
	Managed func() map[string]bool
	// Waiting names the units whose files are yet to change. While one of them runs, no script restarts it.
	Waiting []string
	// Spare, if set, reports whether a package must not be removed yet.
	Spare func(name string) bool
}

// State is what dpkg and apt know of one package.
type State struct {
	// Version is empty if the package is not installed.
	Version string `json:"version,omitempty"`
	Arch    string `json:"arch,omitempty"`
	// Auto is apt's mark on a package that was installed only as a dependency.
	Auto bool `json:"auto,omitempty"`
	// Ours says that holdfast installed the package, and so may remove it.
	Ours bool `json:"ours,omitempty"`
	// Unknown says that dpkg has no record of the package, not even of its conffiles.
	Unknown bool `json:"unknown,omitempty"`
	// Removed is the version of a package that is removed and not purged.
	Removed string `json:"removed,omitempty"`
	// Conffiles lists the package's conffiles, and the .dpkg-dist copies beside them.
	Conffiles []string `json:"conffiles,omitempty"`
	// Files counts the paths that the package owns. It falls when another package takes some over.
	Files int `json:"files,omitempty"`
}

// Move takes one package from one state to another.
type Move struct {
	// Name has ":ARCH" at its end only for a foreign architecture.
	Name string `json:"name"`
	Old  State  `json:"old"`
	New  State  `json:"new"`
	// file is the release's own .deb for the new state, if it has one.
	file string
}

func (m Move) reversed() Move { return Move{Name: m.Name, Old: m.New, New: m.Old} }

// MarksOnly reports whether the move changes nothing but apt's mark.
func (m Move) MarksOnly() bool { return m.Old.Version == m.New.Version && m.Old.Auto != m.New.Auto }

// String describes the move for a plan.
func (m Move) String() string {
	switch {
	case m.Old.Version == "" && m.New.Version == "":
		return "remove the unchanged conffiles of " + m.Name
	case m.Old.Version == "":
		return "install " + m.Name + " " + m.New.Version
	case m.New.Version == "":
		return "remove " + m.Name + " " + m.Old.Version
	case m.Old.Version != m.New.Version:
		return "replace " + m.Name + " " + m.Old.Version + " with " + m.New.Version
	case m.New.Auto && !m.Old.Auto:
		return "mark " + m.Name + " as automatically installed"
	case m.Old.Auto && !m.New.Auto:
		return "mark " + m.Name + " as manually installed"
	}
	return "reinstall " + m.Name + " " + m.New.Version
}

// Change is one run of the package system. Its JSON is stored in the journal, and is all that Undo needs.
type Change struct {
	// ID names the change's footprint.
	ID string `json:"id,omitempty"`
	// Dir is the release's directory, and Releases holds those of the earlier ones.
	Dir      string   `json:"dir,omitempty"`
	Releases []string `json:"releases,omitempty"`
	// Later names the packages that the last round of a rollback is going to remove.
	Later []string `json:"later,omitempty"`
	// Moves are in the order in which they are made.
	Moves []Move `json:"moves,omitempty"`
	// Shared lists the packages that stay as they are, but may lose files to one that replaces them.
	Shared []Move `json:"shared,omitempty"`
	// Spared names the packages that would go from now on, but must stay for a while.
	Spared []string `json:"spared,omitempty"`
	// Back says that the host is returning to a release that ran on it before.
	Back bool `json:"back,omitempty"`
	// Last says that the release's files are in place, and no other change follows.
	Last bool `json:"last,omitempty"`
	// Broken names the packages that were half installed before the change.
	Broken  []string      `json:"broken,omitempty"`
	Timeout time.Duration `json:"timeout,omitempty"`
	// OldLedger and NewLedger are the ledger's text before and after the change.
	OldLedger string `json:"old_ledger,omitempty"`
	NewLedger string `json:"new_ledger,omitempty"`

	// run names the run of dpkg that is under way.
	run string
	// standIns is the directory of the programs that scripts find before the host's own, or "".
	standIns string
}

func (c *Change) timeout() time.Duration { return cmp.Or(c.Timeout, defaultTimeout) }

func indexOf(moves []Move, name string) int {
	return slices.IndexFunc(moves, func(m Move) bool { return m.Name == name })
}

func baseName(name string) string {
	base, _, _ := strings.Cut(name, ":")
	return base
}

func debName(name string, s State) string {
	return baseName(name) + "_" + strings.ReplaceAll(s.Version, ":", "%3a") + "_" + s.Arch + ".deb"
}

// cached returns the path that a package's .deb has in the cache.
func (h *Host) cached(name string, s State) string {
	return filepath.Join(h.Store, "debs", debName(name, s))
}

// unattended keeps every program that dpkg may start from asking a question, or from restarting holdfast.
var unattended = []string{
	"LC_ALL=C", "DEBIAN_FRONTEND=noninteractive", "UCF_FORCE_CONFFOLD=1",
	"APT_LISTCHANGES_FRONTEND=none", "APT_LISTBUGS_FRONTEND=none", "NEEDRESTART_SUSPEND=1",
	"PATH=" + fullPath,
}

const (
	// aptPath is the PATH that apt gives dpkg by default.
	aptPath = "/usr/sbin:/usr/bin:/sbin:/bin"
	// fullPath is given to every command, since dpkg refuses to run without the sbin directories that cron leaves out.
	fullPath = "/usr/local/sbin:/usr/local/bin:" + aptPath
)

func command(timeout time.Duration, args ...string) proc.Command {
	return proc.Command{Args: args, Dir: "/", Env: unattended, Timeout: timeout}
}

// options spells apt's settings as arguments.
func options(settings ...string) (args []string) {
	for _, s := range settings {
		args = append(args, "-o", s)
	}
	return args
}

// aptGet overrides the host's settings that would make apt do more than it is asked to.
func aptGet(timeout time.Duration, args ...[]string) proc.Command {
	settings := options(
		"APT::Install-Recommends=false", "APT::Install-Suggests=false",
		"APT::Get::AutomaticRemove=false", "APT::Get::Purge=false", "APT::Get::Fix-Missing=false",
		// Without this, an upgrade takes along every other package that is built from the same source.
		"APT::Get::Upgrade-By-Source-Package=false",
		// Without this, a name that does not exist is tried as a regular expression.
		"APT::Cmd::Pattern-Only=true",
		// The solver "3.0" never removes a package that is marked manual, not even one that holdfast has installed.
		"APT::Solver=internal",
		// These are about what a person types, and would have apt do nothing, or only a part.
		"APT::Get::Assume-No=false", "APT::Get::Trivial-Only=false", "APT::Get::Only-Upgrade=false",
		"APT::Get::Upgrade=true", "APT::Get::Mark-Auto=false", "APT::Color=false",
	)
	return command(timeout, slices.Concat([]string{"apt-get", "-q", "-y"}, settings, slices.Concat(args...))...)
}

// noSources hides the mirrors, so that apt sees only what is installed and the files that it is given.
// It also hides the settings that choose among them, since apt refuses a default release that no source has.
func noSources() []string {
	return options("Dir::Etc::SourceList=/dev/null", "Dir::Etc::SourceParts=/dev/null",
		"APT::Default-Release=", "Dir::Etc::Preferences=/dev/null", "Dir::Etc::PreferencesParts=/dev/null",
		"Dir::Cache::pkgcache=", "Dir::Cache::srcpkgcache=", "APT::Sandbox::User=root")
}

// underLock runs a command that changes packages. The caller holds dpkg's frontend lock.
func (c *Change) underLock(ctx context.Context, cmd proc.Command) error {
	ours := []string{"DPKG_FRONTEND_LOCKED=1", startedByUs, footprint.RunVariable + "=" + c.run}
	if c.standIns != "" {
		ours = append(ours, "PATH="+c.standIns+":"+fullPath)
	}
	cmd.Env = slices.Concat(cmd.Env, ours)
	cmd.Recorded = true
	err := cmd.Run(ctx)
	if failure, ok := errors.AsType[*proc.Error](err); ok {
		failure.Output = withoutProgress(failure.Output)
		// A package may write to any filesystem, and dpkg frees what it wrote before it ends.
		// So only its message shows that one was full.
		if strings.Contains(failure.Output, "No space left on device") {
			failure.Cause = report.Reword(errors.Join(failure.Cause, syscall.ENOSPC), failure.Cause.Error())
		}
	}
	return err
}

// withoutProgress drops the lines that dpkg prints for each package, so that a failure's message leads with its cause.
func withoutProgress(output string) string {
	return strings.Join(slices.DeleteFunc(strings.Split(output, "\n"), isProgress), "\n")
}

func isProgress(line string) bool {
	for _, start := range []string{"(Reading database", "Selecting previously", "Configuration file '", " ==> "} {
		if strings.HasPrefix(line, start) {
			return true
		}
	}
	return line == "" || strings.HasSuffix(line, " ...")
}

func (c *Change) dpkg(ctx context.Context, args ...string) error {
	args = slices.Concat([]string{"dpkg", "--force-confdef", "--force-confold"}, args)
	return c.underLock(ctx, command(c.timeout(), args...))
}
