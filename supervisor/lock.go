package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/release"
	"holdfast/internal/release/lockfile"
	"holdfast/supervisor/internal/locks"
)

func init() { register(lockCommand) }

// lockResult is lock --json.
type lockResult struct {
	Locks    []*locks.Renewal `json:"locks"`
	Findings []report.Finding `json:"findings"`
}

// lockFlags are the flags of lock, as they were typed.
type lockFlags struct {
	platforms, installed, sources []string
	check                         bool
}

func lockCommand(a *app) *cobra.Command {
	var flags lockFlags
	cmd := &cobra.Command{
		Use:   "lock DIR",
		Short: "Lock the versions of a release's packages, with security updates",
		Long: `Lock writes DIR/locks/SUITE-ARCH.lock, with the newest version of the release's packages,
of all that they need, of Debian's base system, and of each name in --installed. Hosts
of that suite and architecture are brought up to those versions.

A lock remembers its sources and names. Without --for, every lock that is there is renewed.
This needs apt but no root, and changes nothing of this machine's apt.`,
		Example: `  holdfast lock ./site --for bookworm/amd64 --installed fleet-packages.txt
  holdfast lock ./site --check   # in a nightly job`,
		GroupID: groupRelease,
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			result, err := renewLocks(cmd.Context(), args[0], flags)
			if err != nil {
				return err
			}
			if a.json {
				err = printJSON(result)
			} else {
				result.print(flags.check)
			}
			outOfDate := slices.ContainsFunc(result.Locks, func(r *locks.Renewal) bool { return r.Differs })
			if err == nil && flags.check && outOfDate {
				return exitStatus(exitPending)
			}
			return err
		},
	}
	cmd.Flags().StringArrayVar(&flags.platforms, "for", nil,
		"make or renew the lock for `SUITE/ARCH`, such as bookworm/amd64")
	cmd.Flags().StringArrayVar(&flags.installed, "installed", nil,
		"also lock the packages in `FILE`: a list of names, dpkg's status file, or - for standard input")
	cmd.Flags().StringArrayVar(&flags.sources, "source", nil,
		"take packages from this `LINE` of a sources.list, and not from this machine's mirrors")
	cmd.Flags().BoolVar(&flags.check, "check", false, "write nothing, and exit 3 if a lock is out of date")
	return a.reports(cmd)
}

// renewLocks writes no lock until it has worked out all of them.
func renewLocks(ctx context.Context, dir string, flags lockFlags) (lockResult, error) {
	result := lockResult{Findings: []report.Finding{}}
	request, platforms, err := flags.parse(dir)
	if err != nil {
		return result, err
	}
	defer progress("")
	for _, request.Platform = range platforms {
		progress("locking " + request.Platform.String())
		renewal, err := locks.Renew(ctx, request)
		if err != nil {
			return result, fmt.Errorf("%s: %w", request.Platform, err)
		}
		renewal.Path = filepath.Join(dir, renewal.Path)
		result.Locks = append(result.Locks, renewal)
		result.Findings = append(result.Findings, renewal.Findings...)
	}
	for _, renewal := range result.Locks {
		if !renewal.Differs || flags.check {
			continue
		}
		if err := durable.WriteWithDirs(renewal.Path, renewal.Text, 0o644); err != nil {
			return result, err
		}
	}
	return result, nil
}

// parse returns what all the locks share, and the platforms to make them for.
func (flags lockFlags) parse(dir string) (r locks.Request, platforms []lockfile.Platform, err error) {
	for _, text := range flags.platforms {
		p, err := lockfile.ParsePlatform(text)
		if err != nil {
			return r, nil, usagef("--for: %v", err)
		}
		if !slices.Contains(platforms, p) {
			platforms = append(platforms, p)
		}
	}
	for _, text := range flags.sources {
		line, err := locks.ParseSource(text)
		if err != nil {
			return r, nil, usagef("--source: %v", err)
		}
		r.Sources = append(r.Sources, line)
	}
	for _, file := range flags.installed {
		names, err := readInstalled(file)
		if err != nil {
			return r, nil, err
		}
		r.Installed = append(r.Installed, names...)
	}
	if r.Release, err = release.Open(dir); err != nil {
		return r, nil, err
	}
	if len(platforms) == 0 {
		platforms, err = lockfile.List(dir)
	}
	if err == nil && len(platforms) == 0 {
		const hint = "make one for each suite and architecture, as in: holdfast lock %s --for bookworm/amd64"
		err = report.Hint(errors.New(dir+" has no lock to renew"), hint, report.Quote(dir))
	}
	return r, platforms, err
}

func readInstalled(file string) ([]string, error) {
	if file == "-" {
		return locks.ReadInstalled("standard input", os.Stdin)
	}
	f, err := os.Open(file) // it may be a pipe
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return locks.ReadInstalled(file, f)
}

func (result lockResult) print(check bool) {
	printFindings(result.Findings)
	for _, r := range result.Locks {
		verb := "wrote " + r.Path
		if check {
			verb = r.Path + " is out of date"
		}
		switch {
		case !r.Differs:
			say("%s is up to date", r.Path)
		case r.New && check:
			say("%s is missing", r.Path)
		case r.New:
			say("%s: %s", verb, counted(r.Packages, "package"))
		case len(r.Changes) == 0:
			say("%s: the newest versions are the same, and only its sources, names or other details differ", verb)
		default:
			fixes := printLockChanges(r.Changes)
			say("%s: %s, with %s", verb, counted(len(r.Changes), "change"), counted(fixes, "security update"))
		}
	}
}

// printLockChanges returns how many of the changes are security updates.
func printLockChanges(changes []locks.Change) (fixes int) {
	for _, c := range changes {
		line := fmt.Sprintf("update %s %s -> %s", c.Name, c.Old, c.New)
		switch {
		case c.Old == "":
			line = "add " + c.Name + " " + c.New
		case c.New == "":
			line = "drop " + c.Name + " " + c.Old
		case c.Old == c.New:
			line = "rehash " + c.Name + " " + c.New
		}
		if c.Security {
			fixes++
			line += " (security)"
		}
		say("%s", line)
	}
	return fixes
}

func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
