//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"holdfast/internal/base/report"
	"holdfast/internal/versions"
	"holdfast/reconcile"
	"holdfast/supervisor/internal/deliver"
	"holdfast/supervisor/internal/loop"
)

func init() {
	register(convergeCommand)
	quickest.name = "converge"
	quickest.build = convergeCommand
}

func convergeCommand(a *app) *cobra.Command {
	var from string
	var noActions bool
	cmd := &cobra.Command{
		Use:   "converge",
		Short: "Make the host equal to the release, once",
		Long: `Converge applies the selected version's release, all or nothing: if an action or
a health check fails, holdfast undoes the change. It never passes or fails a trial.

With --from, it applies the release source in DIR if no release is selected. If
one is selected, it refuses unless DIR is the same as that release.`,
		Example: "  holdfast converge\n  holdfast converge --from ./my-release --root ./image --no-actions",
		GroupID: groupHost,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			prepareHeap()
			return a.apply(cmd.Context(), from, func(o *reconcile.Options) { o.NoActions = noActions })
		},
	}
	fromFlag(cmd, &from)
	cmd.Flags().BoolVar(&noActions, "no-actions", false,
		"only write the files: no actions, validators, health checks or firewall")
	return a.reports(cmd)
}

func fromFlag(cmd *cobra.Command, from *string) {
	cmd.Flags().StringVar(from, "from", "", "the release source in `DIR`")
	_ = cmd.MarkFlagDirname("from") // fails only for a flag that does not exist
}

// source hands the command to the selected version's program or, if this is
// that program, returns what to converge given --from.
func (a *app) source(from string) (reconcile.Options, []report.Finding, error) {
	before, err := a.handOff()
	if err != nil {
		return reconcile.Options{}, nil, err
	}
	v, _ := before.Select()
	o, findings, err := a.options(before)
	// While this command waits for its turn, a later version may converge, and retire this one.
	told := o.Supervisor.Standing
	o.Supervisor.Proceed = func() error {
		store := versions.On(a.host)
		st := store.Read()
		selected, _ := st.Select()
		if selected.Name != v.Name || !told.Equal(loop.StandingOf(store, st, v)) {
			return errReselect
		}
		return nil
	}
	if from == "" {
		if o.Release == "" {
			findings = append(findings, a.noRelease())
		}
		return o, findings, err
	}
	if o.Release != "" && o.Release != o.Checkout {
		o.From = from
		return o, findings, err
	}
	o.Release = from
	f := report.Infof("from-source", "no release is selected, so the files in %s are used", from)
	return o, append(findings, f), err
}

// preview is source for a command that changes nothing, and so may look at any release source.
func (a *app) preview(from string) (reconcile.Options, []report.Finding, error) {
	o, findings, err := a.source(from)
	if o.From != "" {
		o.Release = from
		o.From = ""
		f := report.Infof("from-source", "this is the plan of %s, and not of the selected release", from)
		findings = append(findings, f.Then("apply it with: holdfast deliver %s", report.Quote(from)))
	}
	return o, findings, err
}

// apply converges to the version that is selected when its turn comes.
func (a *app) apply(ctx context.Context, from string, adjust func(*reconcile.Options)) error {
	if err := a.bridge(ctx); err != nil {
		return err
	}
	o, findings, err := a.source(from)
	if err != nil {
		return err
	}
	adjust(&o)
	var result reconcile.Result
	// This holds the lock that a new version needs, so a slow download must give way to it.
	versions.On(a.host).Watch(ctx, o.Supervisor.Version, func(versions.State) {}, func(ctx context.Context) {
		result, err = reconcile.Apply(ctx, o)
		if err != nil && errors.Is(context.Cause(ctx), versions.ErrNotSelected) {
			err = errReselect
		}
	})
	if errors.Is(err, deliver.ErrProgramFirst) {
		err = cmp.Or(deliver.AddBridge(ctx, a.host, o.Supervisor.Version), errReselect)
	}
	if errors.Is(err, errReselect) {
		return a.apply(ctx, from, adjust)
	}
	a.noteConverge(result, err)
	// A converge with nothing to change starts no program, and so does not ask Docker.
	ofHost := a.hostFindings(ctx, o, result, len(result.Changes) > 0)
	result.Findings = append(result.Findings, findings...)
	result.Findings = append(result.Findings, ofHost...)
	if a.json {
		return printOutcome(result, err)
	}
	err = printConverge(result, err)
	if err != nil && result.Disturbed {
		_, err = a.withEvidence(o.Supervisor.Version, err)
	}
	return err
}

// printConverge returns the converge's error, with what it says of how the host was left.
func printConverge(result reconcile.Result, err error) error {
	if err == nil {
		done := map[string]string{"create": "created", "update": "updated", "remove": "removed", "restore": "restored"}
		printChanges(result, done, "ran")
	}
	printFindings(result.Findings)
	switch {
	case err == nil:
		say("%s", summary(result, "converged: %s"))
		return nil
	case errors.Is(err, reconcile.ErrUnfinished):
		return report.Hint(err, "once that is mended, run: holdfast converge")
	}
	return closing{err, result.HowLeft()}
}

// printOutcome is --json for a converge or a plan, whether or not it failed.
func printOutcome(result reconcile.Result, err error) error {
	outcome := struct {
		OK    bool   `json:"ok"`
		Error string `json:"error,omitempty"`
		Blame string `json:"blame,omitempty"`
		reconcile.Result
	}{OK: err == nil, Result: result}
	if err != nil {
		outcome.Error = report.Explain(err)
		outcome.Blame = "host"
	}
	if report.ReleaseAtFault(err) {
		outcome.Blame = "release"
	}
	return errors.Join(printJSON(outcome), err)
}

// printChanges names each change by its verb in verbs, or else by its op.
func printChanges(result reconcile.Result, verbs map[string]string, ran string) {
	colours := map[string]string{"create": green, "update": yellow, "remove": red, "restore": yellow}
	var lines strings.Builder
	for _, c := range result.Changes {
		line := paint(colours[c.Op], cmp.Or(verbs[c.Op], c.Op)) + " " + report.Printable(c.Path)
		if c.Surface != "" {
			line += report.Printable(" (" + c.Surface + ")")
		}
		lines.WriteString(line + "\n")
		if c.Diff != "" {
			fmt.Print(lines.String())
			lines.Reset()
			printDiff(c.Diff)
		}
	}
	fmt.Print(lines.String())
	for _, action := range result.Actions {
		fmt.Println(paint(cyan, ran), action)
	}
}

func summary(result reconcile.Result, format string) string {
	n := len(result.Changes)
	switch n {
	case 0:
		return "nothing to change"
	case 1:
		return fmt.Sprintf(format, "1 change")
	default:
		return fmt.Sprintf(format, fmt.Sprintf("%d changes", n))
	}
}
