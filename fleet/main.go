// Command holdfast-fleet shows a fleet of holdfast hosts, and paces releases through it in waves.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"holdfast/internal/base/report"
)

// programVersion is set by the build.
var programVersion = "unknown"

// usageError is a mistake on the command line that only the command itself can see.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// commands make the subcommands. The build of the manual adds one.
var commands = []func() *cobra.Command{
	serveCommand, inviteCommand, hostsCommand, hostCommand, forgetCommand, rolloutsCommand, haltCommand, resumeCommand,
	tokenCommand, invitationCommand, logCommand, backupCommand, restoredCommand, packagesCommand, labelCommand,
	renameCommand, recipientsCommand, retryCommand, holdCommand, unholdCommand, setCommand, rollbackCommand,
	dataCommand, moveCommand, grantCommand, whyCommand, ordersCommand, cancelCommand,
}

func main() { os.Exit(run()) }

func run() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	started := false
	root := &cobra.Command{
		Use:   "holdfast-fleet",
		Short: "See a fleet of holdfast hosts, and stop a bad release at its first host",
		Long: `holdfast-fleet takes the reports of enrolled hosts, and admits them to a release wave
by wave. It hands them your orders, which these commands sign on your machine. It holds no
release key, so it cannot make a host run anything unsigned.

Its commands work on the database, with --data or --database, or on a remote server,
with --server and a token in HOLDFAST_FLEET_TOKEN.

Exit status: 0 done, 1 failed, 2 wrong usage.`,
		Example: "  holdfast-fleet serve --data ./fleet --feed ./feed --key release.pub\n" +
			"  holdfast-fleet hosts --data ./fleet",
		Version:       programVersion,
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			// Both kinds of mistake are told at once.
			missing := cmd.ValidateRequiredFlags()
			clashing := cmd.ValidateFlagGroups()
			started = missing == nil && clashing == nil
			return errors.Join(explainKey(cmd, missing), clashing)
		},
	}
	for _, command := range commands {
		root.AddCommand(command())
	}
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	fmt.Fprintln(os.Stderr, "holdfast-fleet:", report.Printable(report.Explain(err)))
	if _, ok := errors.AsType[usageError](err); ok || !started {
		fmt.Fprintf(os.Stderr, "  see: %s --help\n", cmd.CommandPath())
		return 2
	}
	return 1
}

// explainKey adds to the error for missing flags what --key is for, if that is one of them.
func explainKey(cmd *cobra.Command, missing error) error {
	key := cmd.Flag("key")
	if key == nil || key.Changed {
		return missing
	}
	return report.Hint(missing, "--key FILE: %s", strings.ReplaceAll(key.Usage, "`", ""))
}

// parent makes a command that only holds others.
func parent(use, short string, children ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use:   use,
		Short: short,
		Args:  cobra.NoArgs,
		RunE:  func(*cobra.Command, []string) error { return usagef("%s needs a command", use) },
	}
	cmd.AddCommand(children...)
	return cmd
}
