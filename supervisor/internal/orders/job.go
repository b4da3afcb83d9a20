package orders

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"holdfast/internal/base/config"
	"holdfast/internal/base/evidence"
	"holdfast/internal/base/report"
	"holdfast/internal/feed"
	"holdfast/internal/feed/fleet"
	"holdfast/internal/release/secret"
	"holdfast/internal/versions"
	"holdfast/reconcile"
)

// ownProgram is the running program, even if its file has been replaced.
const ownProgram = "/proc/self/exe"

// job is one try of an order.
type job struct {
	*Desk
	order  fleet.Order
	target target
	// resumed is set if an earlier try may have done some or all of the work.
	resumed bool
	// version and evidence go to the server with the result.
	version  string
	evidence *evidence.Evidence
}

// chooseTarget refuses an order that does not fit the host as it now is. It changes nothing.
func (j *job) chooseTarget() error {
	switch j.order.Kind {
	case fleet.Retry:
		return j.chooseFailure()
	case fleet.Rollback:
		return j.checkRollback()
	case fleet.DataRestore, fleet.DataRemove:
		return j.chooseCopy()
	}
	return nil
}

// carryOut does the work, and says what has come of it.
func (j *job) carryOut(ctx context.Context) (string, error) {
	switch j.order.Kind {
	case fleet.Retry:
		return j.retry(ctx)
	case fleet.Hold:
		return "it takes no new release in waves", j.setHeld(true)
	case fleet.Unhold:
		return "it takes releases in waves again", j.setHeld(false)
	case fleet.Set:
		return j.set(ctx)
	case fleet.Rollback:
		return j.rollBack(ctx)
	case fleet.DataRestore:
		return j.restoreData(ctx)
	case fleet.DataRemove:
		return j.removeData(ctx)
	case fleet.Move:
		return j.move(ctx)
	case fleet.Grant:
		return j.grant(ctx)
	case fleet.Why:
		return j.why()
	}
	return "", fmt.Errorf("the program that the host now runs does not know the order %s", j.order.Kind)
}

// refusePause keeps an order from changing a host that someone is working on.
func refusePause(st versions.State) error {
	if !st.Paused() {
		return nil
	}
	err := fmt.Errorf("holdfast is paused until %s", st.PausedUntil.UTC().Format(time.RFC3339))
	return report.Hint(err, "give the order again after that")
}

func (j *job) payload(ctx context.Context) (p fleet.Payload, err error) {
	identities, _ := secret.HostIdentities(ctx, j.Host) // a damaged file of another identity does not matter here
	plain, err := secret.Decrypt("the order's payload", j.order.Payload, identities)
	if err != nil {
		return p, err
	}
	if json.Unmarshal(plain, &p) != nil {
		return p, errors.New("the order's payload is malformed") // the library's error could quote a secret
	}
	return p, nil
}

// set needs no look at what an earlier try did: setting a value that the host has changes nothing.
func (j *job) set(ctx context.Context) (string, error) {
	p, err := j.payload(ctx)
	if err != nil {
		return "", err
	}
	values := map[string]string{}
	for key, text := range p.Values {
		values[key] = string(text)
	}
	return j.converge(ctx, func(o *reconcile.Options) {
		o.Set = values
		o.SetSecrets = p.Secrets
	})
}

// converge tells only how many things changed, since a diff could hold a value.
func (j *job) converge(ctx context.Context, change func(*reconcile.Options)) (string, error) {
	if err := refusePause(versions.On(j.Host).Read()); err != nil {
		return "", err
	}
	r, err := j.Converge(ctx, change)
	switch {
	case err == nil && len(r.Changes) == 1:
		return "converged: 1 change", nil
	case err == nil:
		return fmt.Sprintf("converged: %d changes", len(r.Changes)), nil
	case errors.Is(err, reconcile.ErrUnfinished):
		return "", err
	}
	return "", report.Hint(err, "%s", r.HowLeft())
}

func (j *job) move(ctx context.Context) (string, error) {
	channel := j.order.Channel
	done := "it follows the channel " + channel
	e, err := config.LoadEnrolment(j.Host)
	if err != nil || e.Channel == channel {
		return done, err
	}
	// A broken config.yaml still gives the enrolment's feed, and a move may be the way to a release that mends it.
	cfg, _ := config.Load(j.Host)
	if cfg.Feed == nil {
		return "", fmt.Errorf("the host cannot read its %s", config.FileName)
	}
	if err := feed.CheckChannel(ctx, j.Host, *cfg.Feed, channel); err != nil {
		return "", fmt.Errorf("the host stays in %s, since it cannot follow %s: %w", e.Channel, channel, err)
	}
	return done, config.EditEnrolment(ctx, j.Host, func(e *config.Enrolment) { e.Channel = channel })
}

// grant leaves the converge to the loop, which watches the identities.
func (j *job) grant(ctx context.Context) (string, error) {
	p, err := j.payload(ctx)
	if err != nil {
		return "", err
	}
	recipients, err := secret.Grant(j.Host, p.Identities)
	return "it has the identity of " + strings.Join(recipients, " and "), err
}

func (j *job) why() (string, error) {
	e, err := evidence.Read(j.Host, j.order.Version)
	if err != nil {
		return "", err
	}
	j.evidence = &e
	j.version = e.Version
	return "it has sent its evidence", nil
}
