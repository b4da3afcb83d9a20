package main

import (
	"slices"
	"strings"

	"holdfast/fleet/internal/store"
	"holdfast/fleet/internal/waves"
	"holdfast/internal/base/report"
	"holdfast/internal/feed/fleet"
)

// A host's own hints name commands that need a login there. The steps in this file need none.

func whyStep(host string) string {
	return "fetch its logs with: " + orderLine("why", host, "--key", "release.key")
}

func retryStep(host string) string {
	return "once the cause is mended, have it try again with: " + orderLine("retry", host)
}

// orderLine spells a command for one host, so that it can be pasted.
func orderLine(command, host string, flags ...string) string {
	arguments := slices.Concat([]string{report.Quote(host)}, flags)
	if strings.HasPrefix(host, "-") {
		arguments = slices.Concat(flags, []string{"--", report.Quote(host)})
	}
	return "holdfast-fleet " + command + " " + strings.Join(arguments, " ")
}

// stepsForHost returns none unless something has failed on a host that can be given an order.
func stepsForHost(h store.HostDetail) []string {
	r := h.Report
	failedVersion := slices.ContainsFunc(r.Failed, func(f fleet.Failure) bool { return !f.Past && !f.Revoked() })
	putOff := slices.ContainsFunc(r.Findings, func(f report.Finding) bool { return f.Code == fleet.PutOffCode })
	failing := r.State == fleet.StateBlocked || waves.IsUnhealthy(&r)
	troubled := failedVersion || putOff || failing
	if !troubled || !r.TakesOrders {
		return nil
	}
	return []string{whyStep(h.Name), retryStep(h.Name)}
}

// mayHaveEvidence reports whether an order has failed, and is of a kind that makes its host converge.
func mayHaveEvidence(o store.Order) bool {
	converging := []fleet.OrderKind{fleet.Set, fleet.Rollback, fleet.DataRestore}
	return o.State == fleet.Failed && slices.Contains(converging, o.Kind)
}

// exampleHost returns one of the hosts that have failed or are unproven, or "".
func exampleHost(d store.RolloutDetail) string {
	for _, g := range slices.Concat(d.Failures, d.UnprovenHosts) {
		if len(g.Names) > 0 {
			return g.Names[0]
		}
	}
	return ""
}
