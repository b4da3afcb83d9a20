package waves

import "time"

// A host that was excused for one of these reasons may ask for a place again at once.
const (
	Retried = "an order has it try again"
	OnHold  = "an order held it before it began"
	// askedAgain is for a host that has failed, and was retried by a command of its own.
	askedAgain = "it has asked to try again"
)

const movedReason = "it left the channel before it began"

// Retry lets a host ask again at once if it was excused, or its failure is over.
// The host must be admitted anew, and a halt stays.
func (r *Rollout) Retry(p *Place, failureIsOver bool, now time.Time) {
	switch {
	case r.Ended != nil:
	case p.Stage == Excused:
		p.Reason = Retried
	case p.Stage == Failed && failureIsOver:
		r.endFailure(p, Retried, now)
	}
}

func (r *Rollout) endFailure(p *Place, reason string, now time.Time) {
	if r.Forgiven > 0 && !p.Since.After(r.Resumed) {
		r.Forgiven-- // or a later failure would be forgiven in its place
	}
	if r.State == Halted {
		r.RetriedInHalt++
	}
	r.move(p, Excused, reason, now)
}

// Dismiss is Retry for a host that has left the channel and the version. It will
// not try the release again, so nothing else could end the wait of its neighbours.
func (r *Rollout) Dismiss(p *Place, now time.Time) {
	if p.Stage != Unproven || r.Ended != nil {
		r.Retry(p, true, now)
		return
	}
	if r.UnprovenAtResume > 0 && !p.Since.After(r.Resumed) {
		r.UnprovenAtResume--
	}
	r.move(p, Excused, Retried, now)
}

// StandDown frees the place of a host that will not begin, because it is held or follows another channel.
func (r *Rollout) StandDown(version string, p *Place, h Host, inChannel bool, now time.Time) {
	admitted := p.Stage == Downloading || p.Stage == OnTrial
	begun := h.Version == version || h.Selected == version
	switch {
	case !admitted || begun || r.Ended != nil:
	case !inChannel:
		r.move(p, Excused, movedReason, now)
	case h.Held:
		r.move(p, Excused, OnHold, now)
	}
}
