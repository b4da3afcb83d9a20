// Command holdfast keeps a host's configuration equal to a release, upgrades
// itself, and rolls back on its own when an upgrade breaks.
//
// Each command has a file of its own, which registers it. The files of the commands
// that work on a host are built only for Linux, so that macOS gets the rest.
package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime/debug"
	"slices"

	"github.com/spf13/cobra"

	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/base/signals"
)

// Exit statuses, besides 0.
const (
	exitFailed  = 1
	exitUsage   = 2
	exitPending = 3
)

// memoryTarget makes the collector work harder, so that garbage does not double what the largest inputs need.
const memoryTarget = 384 << 20

// exitStatus is an error that has already been reported, and only sets the status.
type exitStatus int

func (e exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

// usageError is a mistake on the command line that only the command itself can see.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// closing is an error with a last line that says how it leaves the host.
type closing struct {
	error
	lastLine string
}

func (c closing) Unwrap() error { return c.error }

// refusal is --json for a command that failed before it had anything to report.
type refusal struct {
	OK    bool   `json:"ok"`
	Error string `json:"error"`
}

// The groups of commands in the help.
const (
	groupHost    = "host"
	groupVersion = "version"
	groupRelease = "release"
)

// app is what every command shares.
type app struct {
	host layout.Layout
	// json is set by a command's --json.
	json bool
	// started is set once the arguments are accepted. An error before that is wrong usage.
	started bool
	// noHandOff remembers noHandOffVar, which is not passed on.
	noHandOff bool
}

var commands []func(*app) *cobra.Command

func register(command func(*app) *cobra.Command) { commands = append(commands, command) }

// quickest is the command whose every millisecond counts. When it is named first, no other is built.
var quickest struct {
	name  string
	build func(*app) *cobra.Command
}

func main() { os.Exit(run()) }

func run() int {
	ctx := signals.Context()
	debug.SetMemoryLimit(memoryTarget)
	a := &app{}
	if quickest.build != nil && len(os.Args) > 1 && os.Args[1] == quickest.name {
		commands = []func(*app) *cobra.Command{quickest.build}
	} else {
		signals.Catch()
	}
	root := a.root()
	root.CompletionOptions.DisableDefaultCmd = len(commands) == 1
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	if _, ok := errors.AsType[usageError](err); ok || !a.started {
		fmt.Fprintln(os.Stderr, "holdfast:", report.Printable(err.Error()))
		if !cmd.Hidden {
			if !cmd.HasSubCommands() {
				fmt.Fprintln(os.Stderr, "  usage:", cmd.UseLine())
			}
			fmt.Fprintf(os.Stderr, "  see: %s --help\n", cmd.CommandPath())
		}
		return exitUsage
	}
	if errors.Is(err, fs.ErrPermission) && os.Geteuid() != 0 && !a.host.Rooted() {
		err = report.Hint(err, "this needs root: run it with sudo, or try it in a directory with --root DIR")
	}
	if a.json && !printedJSON {
		_ = printJSON(refusal{Error: report.Explain(err)}) // the same goes to standard error
	}
	fmt.Fprintln(os.Stderr, "holdfast:", report.Printable(report.Explain(err)))
	if c, ok := errors.AsType[closing](err); ok {
		fmt.Fprintln(os.Stderr, c.lastLine)
	}
	return exitFailed
}

func (a *app) root() *cobra.Command {
	var rootDir string
	root := &cobra.Command{
		Use:   "holdfast",
		Short: "Keep a host's configuration equal to a release",
		Long: `holdfast keeps a Linux host's configuration equal to a release, upgrades itself,
and rolls back on its own when an upgrade breaks.

To roll back by hand, run holdfast-rollback.

Exit status: 0 done, 1 failed, 2 wrong usage, 3 changes pending (plan --exit-code).`,
		Example:       "  holdfast deliver ./my-release --version 1.0 --wait\n  holdfast status",
		Version:       programVersion,
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) (err error) {
			if err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups()); err != nil {
				return err
			}
			a.started = true
			if cmd.Name() != "run" { // the supervisor has an orderly stop of its own
				exitWhenInterrupted(cmd.Context())
			}
			if a.host, err = layout.New(rootDir); err != nil {
				return err
			}
			// Every command and program that holdfast runs works under the same root.
			if !a.host.Rooted() {
				return os.Unsetenv(layout.RootVar)
			}
			return os.Setenv(layout.RootVar, a.host.Root)
		},
	}
	root.PersistentFlags().StringVar(&rootDir, "root", "",
		"treat `DIR` as the host, and leave the real one alone (also HOLDFAST_ROOT)")
	for _, command := range commands {
		root.AddCommand(command(a))
	}
	for _, group := range []*cobra.Group{
		{ID: groupHost, Title: "This host:"},
		{ID: groupVersion, Title: "Versions:"},
		{ID: groupRelease, Title: "Making releases:"},
	} {
		if slices.ContainsFunc(root.Commands(), func(cmd *cobra.Command) bool { return cmd.GroupID == group.ID }) {
			root.AddGroup(group)
		}
	}
	return root
}

// parent finishes a command that only holds others: alone, or with a mistyped
// one, it is wrong usage.
func parent(cmd *cobra.Command, children ...*cobra.Command) *cobra.Command {
	cmd.AddCommand(children...)
	cmd.SuggestionsMinimumDistance = 2
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return usagef("%s needs a command", cmd.Name())
		}
		if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
			return usagef("unknown command %q; did you mean %q?", args[0], near[0])
		}
		return usagef("unknown command %q", args[0])
	}
	return cmd
}
