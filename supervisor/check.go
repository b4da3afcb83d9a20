//go:build linux

package main

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"holdfast/internal/base/report"
	"holdfast/internal/versions"
	"holdfast/reconcile"
	"holdfast/supervisor/internal/live"
	"holdfast/supervisor/internal/loop"
)

func init() { register(checkCommand) }

func checkCommand(a *app) *cobra.Command {
	return a.reports(&cobra.Command{
		Use:   "check",
		Short: "List what needs attention",
		Long: `Check runs the health checks, and lists drift, overrides, failed versions and
whatever else needs attention, each with a next step. It changes nothing, and
exits 1 if a finding is an error, as a failing health check is.`,
		Example: "  holdfast check",
		GroupID: groupHost,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if _, err := a.handOff(); err != nil {
				return err
			}
			return a.printVerdict(a.check(cmd.Context()), "nothing needs attention")
		},
	})
}

// check is also the control socket's answer.
func (a *app) check(ctx context.Context) verdict {
	o, findings, err := a.options(versions.On(a.host).Read())
	var result reconcile.Result
	if err != nil {
		findings = append(findings, report.FromError(report.Error, "converge-blocked", err))
	} else {
		result = reconcile.Check(ctx, o)
		result.Findings = append(a.healthFindings(ctx, o), result.Findings...)
	}
	findings = slices.Concat(result.Findings, findings, a.hostFindings(ctx, o, result, true))
	if findings == nil {
		findings = []report.Finding{} // JSON has [], and not null
	}
	return verdict{report.Err(findings) == nil, findings}
}

// healthFindings runs the health checks now, so it needs no supervisor.
func (a *app) healthFindings(ctx context.Context, o reconcile.Options) []report.Finding {
	if o.Release == "" {
		return nil
	}
	found := reconcile.Examine(ctx, o, false)
	err := errors.Join(found.Failing, found.Excused)
	if found.Restarted != nil {
		// Only the supervisor knows whether the restarts are recent.
		if status, _ := live.Read(a.host); status.Unhealthy != "" {
			err = errors.Join(err, found.Restarted)
		}
	}
	if err == nil {
		return nil
	}
	return []report.Finding{report.FromError(report.Error, loop.UnhealthyCode, err)}
}
