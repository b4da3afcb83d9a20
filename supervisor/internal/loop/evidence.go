package loop

import (
	"errors"
	"os"

	"holdfast/internal/base/evidence"
	"holdfast/internal/versions"
	"holdfast/reconcile"
	"holdfast/supervisor/internal/loop/trial"
)

// keepEvidence follows each event, before its effect. It stores the evidence if
// the event has ended the trial badly. A converge has stored its own by then.
func (s *supervisor) keepEvidence(e trial.Event, before trial.State) {
	stopped := s.trial.State == trial.Failed || s.trial.State == trial.Blocked
	if !stopped || s.trial.State == before {
		return
	}
	switch e.(type) {
	case trial.Checked, trial.Probed, trial.Looked:
		err := reconcile.KeepEvidence(s.options(), reconcile.Failure{Err: s.trial.Reason})
		s.out.note("evidence", "keep the evidence of a failure", err)
	}
}

// keepEvidenceOfCrash stores what the service logged, if the last version to fail could not do so itself.
func (s *supervisor) keepEvidenceOfCrash() {
	st := s.markers.store.Read()
	failures := s.markers.store.Failures(st)
	if len(failures) == 0 {
		return
	}
	last := failures[len(failures)-1]
	v, here := st.Find(last.Version)
	if !here || st.Cause(v.Name) != versions.Crashed {
		return
	}
	if kept, err := evidence.Read(s.host, v.Name); err == nil && kept.Explains(last.Reason) {
		return
	}
	arrived, err := os.Stat(v.Dir)
	if err == nil {
		o := reconcile.Options{Root: s.host.Root, Release: v.Release()}
		o.Supervisor.Version = v.Name
		crash := reconcile.Failure{Err: errors.New(last.Reason), Unit: "holdfast.service", Since: arrived.ModTime()}
		err = reconcile.KeepEvidence(o, crash)
	}
	s.out.note("evidence", "keep the evidence of a failure", err)
}
