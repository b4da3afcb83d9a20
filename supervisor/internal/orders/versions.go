package orders

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
	"holdfast/internal/feed"
	"holdfast/internal/feed/fleet"
	"holdfast/internal/versions"
	"holdfast/supervisor/internal/live"
)

// chooseFailure picks what holdfast retry would: the newest version. The order names none,
// since it is unsigned, and the retry of an older version would be a way to downgrade the host.
func (j *job) chooseFailure() error {
	store := versions.On(j.Host)
	st := store.Read()
	if len(st.Versions) > 0 && st.HasFailed(st.Versions[0].Name) {
		name := st.Versions[0].Name
		if st.Cause(name) == versions.Revoked || feed.Revoked(j.Host, name) {
			return fmt.Errorf("version %s is not tried again: %s", name, versions.RevokedReason)
		}
		j.target = target{Version: name, FailedAt: store.FailedAt(name)}
	}
	return refusePause(st)
}

func (j *job) retry(ctx context.Context) (string, error) {
	store := versions.On(j.Host)
	j.version = j.target.Version
	// The version may even have failed anew since an earlier try forgot its failure.
	forgotten := j.version != "" && !store.FailedAt(j.version).Equal(j.target.FailedAt)
	if !forgotten {
		// The command makes this supervisor stand aside, which must not cut it short.
		command := proc.Command{Args: []string{ownProgram, "retry", "--json"}, Dir: "/"}
		out, err := command.Output(context.WithoutCancel(ctx))
		if err != nil {
			return "", err
		}
		var said struct {
			Forgot string `json:"forgot_version"`
		}
		if err := json.Unmarshal(out, &said); err != nil {
			return "", err
		}
		j.version = said.Forgot
	}
	switch {
	case j.version == "":
		return "no version awaits a retry, so the host converges again, and repeats a change that it had undone", nil
	case store.Read().Held():
		const message = "forgot that %s failed, but the host stays where holdfast-rollback --hold has pinned it"
		return fmt.Sprintf(message, j.version), nil
	}
	const message = "forgot that %s failed; the host tries it again once its window and the rollout allow"
	return fmt.Sprintf(message, j.version), nil
}

// checkRollback refuses to roll back from another version than the operator saw, or to a newer one.
func (j *job) checkRollback() error {
	st := versions.On(j.Host).Read()
	selected, _ := st.Select()
	for _, running := range []string{selected.Name, st.LastStarted} {
		if running != j.order.Version {
			const message = "the host has gone from %s to %s since the order was given, so nothing was changed"
			return fmt.Errorf(message, j.order.Version, cmp.Or(running, "no version"))
		}
	}
	// After holdfast-rollback --to, the last good version may be the one that the operator has left.
	if back, found := st.WayBack(selected.Name); found && back.Arrival > selected.Arrival {
		const message = "a rollback from %s would go to %s, which is newer, so nothing was changed"
		err := fmt.Errorf(message, selected.Name, back.Name)
		return report.Hint(err, "choose a version on the host with: holdfast-rollback --to VERSION")
	}
	return refusePause(st)
}

// rollBack has the script write the markers. The supervisor of the earlier version then says what came of it.
func (j *job) rollBack(ctx context.Context) (string, error) {
	st := versions.On(j.Host).Read()
	if st.HasFailed(j.order.Version) && st.LastStarted != j.order.Version {
		return rollbackOutcome(j.order, j.Status())
	}
	// The earlier version's program may know no orders, and so have left this one unfinished until after a retry.
	if j.target.RolledBack && !st.HasFailed(j.order.Version) {
		return fmt.Sprintf("rolled back from %s, which has been retried since", j.order.Version), nil
	}
	if j.target.RolledBack {
		return "", fmt.Errorf("%s is marked as failed, but the earlier version has yet to start", j.order.Version)
	}
	if err := j.checkRollback(); err != nil {
		return "", err
	}
	script := proc.Command{Args: []string{"/bin/sh", j.Host.Libexec("rollback.sh"), "--back", "--no-restart"}, Dir: "/"}
	if err := script.Run(context.WithoutCancel(ctx)); err != nil {
		return "", err
	}
	j.noteRollback()
	return "", errLater
}

func rollbackOutcome(o fleet.Order, status live.Status) (string, error) {
	done := fmt.Sprintf("rolled back from %s to %s", o.Version, status.Version)
	switch {
	case status.State == live.Blocked || status.State == live.Failed:
		err := fmt.Errorf("%s is pinned, but cannot converge: %s", status.Version, status.Reason)
		return "", report.Hint(err, "%s", status.Next)
	case status.State == live.Paused:
		return "", fmt.Errorf("%s is pinned, but holdfast is paused, so its files are not back yet", status.Version)
	case status.State == live.Rebooting:
		return done + ", and the host is rebooting", nil
	case status.Unhealthy != "":
		return done + ", which is unhealthy: " + status.Unhealthy, nil
	}
	return done, nil
}
