package versions

import (
	"context"
	"errors"
	"strconv"
)

var (
	// ErrNotSelected refuses the pass of a version that a delivery, a rollback
	// or a revocation has overtaken. Its supervisor should stand aside.
	ErrNotSelected = errors.New("another version is selected")
	// ErrNoWayBack refuses the failure of a version when there is no other to roll
	// back to. Its supervisor should stay up and report.
	ErrNoWayBack = errors.New("there is no version to go back to")
)

// Pass makes name known-good and clears its count. After any other error than
// ErrNotSelected, call it again later. Retire comes next.
func (s Store) Pass(ctx context.Context, name string) error {
	return s.locked(ctx, func(st State) error {
		if !st.selects(name) {
			return ErrNotSelected
		}
		if err := s.makeKnownGood(st, name); err != nil {
			return err
		}
		return s.clearCount(st, name)
	})
}

// makeKnownGood keeps the outgoing known-good as previous-good, unless it has failed.
func (s Store) makeKnownGood(st State, name string) error {
	if st.KnownGood == name {
		return nil
	}
	if err := s.keepUnproven(st, name); err != nil {
		return err
	}
	if _, here := st.Find(st.KnownGood); here && !st.HasFailed(st.KnownGood) {
		st.PreviousGood = st.KnownGood
		if err := s.write(previousFile, st.PreviousGood); err != nil {
			return err
		}
	}
	if err := s.write(goodFile, name); err != nil {
		return err
	}
	s.countTrial()
	if st.PreviousGood == name || st.HasFailed(st.PreviousGood) {
		if err := s.remove(previousFile); err != nil {
			return err
		}
	}
	return s.remove(unprovenFile)
}

// takeBackPass makes the markers say that name has finished no trial, so that it needs permission and a trial anew.
// They say so by themselves only once the version that a rollback went to has passed. If no other version
// can serve, name is all that the host has, and keeps its standing.
func (s Store) takeBackPass(st State, name string) error {
	if back, _ := st.WayBack(name); !st.CanServe(back) {
		return nil
	}
	if st.onceUnproven == name {
		if err := s.remove(unprovenFile); err != nil {
			return err
		}
	}
	if st.PreviousGood == name {
		if err := s.remove(previousFile); err != nil {
			return err
		}
	}
	if st.KnownGood != name {
		return nil
	}
	previous := st.soundAmong(name, st.PreviousGood)
	if len(previous) == 0 {
		return s.remove(goodFile) // the way back is an unproven version
	}
	// In this order, one of the two markers names the way back at every moment.
	if err := s.write(goodFile, previous[0].Name); err != nil {
		return err
	}
	return s.remove(previousFile)
}

// keepUnproven notes the unproven version that name follows. If that one has
// migrated the data, it may be the only way back from name.
func (s Store) keepUnproven(st State, name string) error {
	outgoing := st.soundAmong(name, st.Unproven)
	if len(outgoing) == 0 {
		return nil
	}
	return s.write(previousUnprovenFile, outgoing[0].withArrival())
}

// MarkUnproven ends the trial of name and clears its count, but known-good and
// previous-good stay as they are. Its errors are those of Pass.
func (s Store) MarkUnproven(ctx context.Context, name string) error {
	return s.locked(ctx, func(st State) error {
		v, _ := st.Select()
		if v.Name != name {
			return ErrNotSelected
		}
		if err := s.keepUnproven(st, name); err != nil {
			return err
		}
		if err := s.write(unprovenFile, v.withArrival()); err != nil {
			return err
		}
		s.countTrial()
		return s.clearCount(st, name)
	})
}

// Fail ends the trial of name: once its supervisor has exited 1, the launcher
// rolls back for this reason. The supervisor exits after any error but
// ErrNoWayBack too, and does not call ClearCount on its way out.
func (s Store) Fail(ctx context.Context, name string, cause Cause, reason string) error {
	if err := CheckName(name); err != nil {
		return err
	}
	return s.locked(ctx, func(st State) error {
		back, ok := st.WayBack(name)
		if !ok && st.selects(name) {
			return ErrNoWayBack
		}
		s.suspectOutage(name, cause)
		if !st.HasFailed(name) {
			s.writeCause(st, name, cause, reason)
		}
		if err := s.exhaust(st, name, reason); err != nil {
			return err
		}
		if !st.selects(name) || back.Name == st.KnownGood {
			return nil
		}
		// The script changes only with the package, so it may know less of the data than this program does.
		return s.rollBackTo(st, name, back.Name, reason)
	})
}

// rollBackTo writes what the script does for a rollback from name, in the same order.
func (s Store) rollBackTo(st State, name, back, reason string) error {
	if !st.HasFailed(name) {
		if err := s.writeUrgent(failedFile(name), asReason(reason)); err != nil {
			return err
		}
	}
	if err := s.writeUrgent(pinFile, back); err != nil {
		return err
	}
	return s.clearCount(s.Read(), name)
}

// exhaust uses up the starts of name.
func (s Store) exhaust(st State, name, reason string) error {
	// The rollback must go on even if its reason cannot be written.
	reasonErr := s.writeUrgent(reasonFile, name+" "+asReason(reason))
	if st.LastStarted != name {
		// The count is cleared first, or a kill could leave this version's limit on the other version.
		if err := s.clearCount(st, st.LastStarted); err != nil {
			return err
		}
		if err := s.writeUrgent(startedFile, name); err != nil {
			return err
		}
	}
	countErr := s.writeUrgent(countFile, strconv.Itoa(max(StartLimit, st.Starts(name))))
	return errors.Join(countErr, reasonErr)
}

// ClearCount records that a start of name has worked. It does not touch another
// version's count, and writes nothing if there is nothing to clear. It
// works at a stop too, when ctx has ended.
func (s Store) ClearCount(ctx context.Context, name string) error {
	return s.locked(context.WithoutCancel(ctx), func(st State) error { return s.clearCount(st, name) })
}

func (s Store) clearCount(st State, name string) error {
	if st.Starts(name) > 0 {
		err := s.write(countFile, "0")
		if err != nil {
			err = s.remove(countFile) // which needs no space
		}
		if err != nil {
			return err
		}
	}
	if st.failing != name {
		return nil
	}
	return s.remove(reasonFile)
}
