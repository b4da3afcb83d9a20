package loop

import (
	"context"
	"time"

	"holdfast/internal/base/proc"
	"holdfast/internal/feed"
	"holdfast/internal/host/boot"
	"holdfast/supervisor/internal/events"
	"holdfast/supervisor/internal/loop/trial"
)

// bootRoundEvery is the time between rounds of health checks while they judge a boot, and no version.
const bootRoundEvery = 2 * time.Second

// bootWatch follows a boot that tries new boot files. The engine makes them the default when it is told to.
type bootWatch struct {
	// deadline is set while a timer is going to reboot the host.
	deadline bool
	// told is set once a fallback in this boot is in the history.
	told  bool
	judge trial.Boot
}

// attendBoot follows each converge and each round of health checks.
func (s *supervisor) attendBoot(ctx context.Context) {
	b := &s.boot
	reboot := s.converges.result.Reboot
	// During a trial, the version's failure is the event, if it comes to that.
	if reboot.FellBack != "" && !b.told && !s.markers.onTrial() {
		e := events.Event{Kind: events.Failure, Version: s.markers.self.Name, Message: reboot.FellBack}
		_, err := events.Record(s.host, e)
		s.out.note("record", "add to the history", err)
		b.told = true
	}
	verdict := b.judge.Verdict(s.trial, reboot.Trying, s.rules().Settle)
	if verdict.NoDeadline && b.deadline {
		err := proc.Command{Args: []string{"systemctl", "stop", boot.DeadlineUnit}}.Run(ctx)
		// 5 is systemctl's answer for a unit that is gone.
		b.deadline = err != nil && proc.ExitCode(err) != 5
	}
	proved := verdict.Healthy && !b.judge.Healthy
	// A failed converge is not repeated for this, since the next one that works does it.
	trialEnded := reboot.Rescues && !s.markers.onTrial() && s.converges.fault == nil
	b.judge.Healthy = b.judge.Healthy || proved
	if proved || (trialEnded && s.trial.State != trial.Paused) {
		s.inputs.asked = true
	}
}

// bootChecked takes in a round of health checks.
func (s *supervisor) bootChecked(ctx context.Context, e trial.Checked) {
	reboot := s.converges.result.Reboot
	if !reboot.Trying || s.boot.judge.Healthy {
		return
	}
	var lost error
	if e.Failing == nil && reboot.NeedsFeed && s.settings.Feed != nil && !s.boot.judge.FeedAnswered {
		lost = feed.Answers(ctx, s.host)
	}
	s.boot.judge = s.boot.judge.Checked(e, lost)
}

// roundInterval returns the time between rounds of health checks after a trial.
func (s *supervisor) roundInterval() time.Duration {
	if s.converges.result.Reboot.Trying {
		return min(s.settings.Interval, bootRoundEvery)
	}
	return s.settings.Interval
}
