package rehearse

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/evidence"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
	"holdfast/supervisor/internal/live"
	"holdfast/supervisor/internal/rehearse/box"
)

const (
	// convergeLimit bounds a trial beyond its settle time, and any other converge.
	convergeLimit = 2 * time.Hour
	// rebootLimit is above the number of reboots at which a trial fails by itself.
	rebootLimit = 12
	// A failure shows this much of the log of what has failed, and of any other service's.
	failedLines = 20
	otherLines  = 4
)

// failure is a scenario that does not hold: a summary, and then what went wrong.
// Any other error is the rehearsal's own.
type failure []string

func (f failure) Error() string { return strings.Join(f, "\n") }

func fails(summary string, details ...string) error {
	f := failure{summary}
	for _, detail := range details {
		f = append(f, strings.Split(strings.TrimRight(detail, "\n"), "\n")...)
	}
	return slices.DeleteFunc(f, func(line string) bool { return strings.TrimSpace(line) == "" })
}

// ask runs a command of holdfast's with --json, and reads its answer. A failure with an answer is no error.
func (h *host) ask(ctx context.Context, answer any, args ...string) error {
	// Whichever program the host has, this one gives answers that it can read. It hands a converge over by itself.
	args = slices.Concat([]string{ownProgram}, args, []string{"--json"})
	out, err := h.Output(ctx, proc.Command{Args: args, Timeout: convergeLimit + h.r.Settle})
	if unreadable := json.Unmarshal(out, answer); unreadable != nil {
		return fmt.Errorf("holdfast %s on a host: %w", args[1], cmp.Or(err, unreadable))
	}
	return nil
}

// verdict is the answer of deliver --wait.
type verdict struct {
	Passed   bool   `json:"passed"`
	Unproven bool   `json:"unproven"`
	Reason   string `json:"reason"`
	// Error is why the release was refused.
	Error string `json:"error"`
}

// try delivers a release, and follows its trial through any reboot. Called again, it only follows.
func (h *host) try(ctx context.Context, s *source) (v verdict, err error) {
	h.progress("%s is on trial", cmp.Or(s.label, "an empty release"))
	settle := h.r.Settle
	if len(s.manifest.Surfaces) == 0 {
		settle = 0
	}
	if err := h.setSettle(settle); err != nil {
		return v, err
	}
	if !s.keepsProgram || h.program == "" {
		h.program = s.program
	}
	for range rebootLimit {
		v = verdict{}
		err = h.ask(ctx, &v, "deliver", s.inside, "--version", s.version, "--program", h.program, "--wait")
		if (err == nil && v.Passed) || ctx.Err() != nil || h.Up(ctx) {
			return v, cmp.Or(ctx.Err(), err)
		}
		if err := h.AwaitBoot(ctx); err != nil {
			return v, lost(err)
		}
	}
	return verdict{Reason: "the host reboots again and again"}, nil
}

// lost blames the release for a host that does not come back.
func lost(err error) error { return fails("the host does not come back", err.Error()) }

// pass is try for a release that should pass. summary says what it means if it does not.
func (h *host) pass(ctx context.Context, s *source, summary string) error {
	v, err := h.try(ctx, s)
	if err != nil || v.Passed {
		return err
	}
	return h.explain(summary, s, v)
}

// explain gives the reason for which a trial has not passed, with its evidence.
func (h *host) explain(summary string, s *source, v verdict) error {
	reason := strings.ReplaceAll(cmp.Or(v.Reason, v.Error), s.inside, s.label)
	details := []string{reason}
	if kept, err := evidence.Read(layout.Layout{Root: h.Root()}, s.version); err == nil {
		details = append(details, abridged(kept).Text())
	}
	isHosts := strings.Contains(reason, "is blocked by the host")
	switch {
	case isHosts && strings.Contains(reason, "no value for"):
		details = append(details, "give the hosts a value with --set KEY=VALUE")
	case isHosts && strings.Contains(reason, "identit"):
		details = append(details, "give the hosts an identity that can decrypt it with --identity FILE")
	case isHosts && !h.r.Network && regexp.MustCompile(`download|pull|prepare|dial |[Ff]etch`).MatchString(reason):
		details = append(details, "the hosts have only loopback; if the release needs more, give --network")
	}
	return fails(summary, details...)
}

// abridged keeps the end of each log, and leaves out the commands that have worked.
func abridged(e evidence.Evidence) evidence.Evidence {
	hasWorked := func(log evidence.Log) bool { return log.Kind == evidence.Command && !log.Failed }
	e.Logs = slices.DeleteFunc(e.Logs, hasWorked)
	for i, log := range e.Logs {
		lines := otherLines
		if log.Failed {
			lines = failedLines
		}
		e.Logs[i].Lines = log.Lines[max(0, len(log.Lines)-lines):]
		e.Logs[i].Cut = log.Cut || len(log.Lines) > lines
	}
	return e
}

// awaitRest waits until one of some versions runs and has nothing under way.
func (h *host) awaitRest(ctx context.Context, names ...string) error {
	busy := []live.State{live.Starting, live.Rebooting, live.Trial}
	for range rebootLimit {
		down := false
		err := h.Await(ctx, "version "+names[0]+" to run", convergeLimit, func() bool {
			text, err := durable.ReadFile(h.Root()+layout.RunDir+"/"+live.FileName, proc.OutputLimit)
			down = err != nil && !durable.Present(h.Root()+"/etc")
			var status live.Status
			runs := json.Unmarshal(text, &status) == nil && slices.Contains(names, status.Version)
			return down || (runs && !slices.Contains(busy, status.State))
		})
		if err == nil && down {
			err = h.AwaitBoot(ctx)
		}
		if err != nil {
			return lost(err)
		}
		if !down {
			return nil
		}
	}
	return fails("the host reboots again and again")
}

// problems returns the errors that holdfast check finds now.
func (h *host) problems(ctx context.Context) (found []string, err error) {
	var answer struct {
		Findings []report.Finding `json:"findings"`
	}
	if err := h.ask(ctx, &answer, "check"); err != nil {
		return nil, err
	}
	for _, f := range answer.Findings {
		if f.Severity == report.Error {
			found = append(found, f.Message)
		}
	}
	return found, nil
}

// stayHealthy gives a release's checks their time to begin passing, and looks again after the settle time.
func (h *host) stayHealthy(ctx context.Context, s *source) (problems []string, err error) {
	deadline := time.Now().Add(s.manifest.Health.Timeout)
	for {
		late := time.Now().After(deadline)
		if problems, err = h.problems(ctx); err != nil || (late && len(problems) > 0) {
			return problems, err
		}
		if len(problems) == 0 {
			break
		}
		proc.Pause(ctx, 100*time.Millisecond)
	}
	if h.r.Settle == 0 || len(s.manifest.Surfaces) == 0 {
		return nil, nil
	}
	proc.Pause(ctx, h.r.Settle)
	return h.problems(ctx)
}

// script runs the seed or the verify script.
func (h *host) script(ctx context.Context, name, scenario string) error {
	h.progress("running the %s script", name)
	err := h.Run(ctx, proc.Command{
		Args:    []string{box.Common + "/" + name},
		Env:     []string{"HOLDFAST_SCENARIO=" + scenario},
		Timeout: h.r.ScriptTimeout,
	})
	ran, ok := errors.AsType[*proc.Error](err)
	if !ok || ctx.Err() != nil {
		return cmp.Or(ctx.Err(), err)
	}
	if strings.HasPrefix(ran.Cause.Error(), "timed out") {
		summary := fmt.Sprintf("the %s script has not ended after %s", name, h.r.ScriptTimeout)
		return fails(summary, ran.Output, "see that it waits for nothing, or give it longer with --script-timeout")
	}
	return fails(fmt.Sprintf("the %s script fails, with %v", name, ran.Cause), ran.Output,
		"to try it by hand, give --shell, and run "+box.Common+"/"+name)
}

func (h *host) verify(ctx context.Context, scenario string) error {
	if h.r.Verify == "" {
		return nil
	}
	return h.script(ctx, "verify", scenario)
}
