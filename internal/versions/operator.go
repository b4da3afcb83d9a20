package versions

import (
	"context"
	"fmt"
	"slices"

	"holdfast/internal/base/report"
)

// Revoke marks the named versions failed, whether or not they are here, and
// moves the selection off them if any version is left that has not failed. A
// hold delays the move and a pause delays both, so call it again at each poll:
// it writes only what is still to do. It returns the names that it newly marked.
func (s Store) Revoke(ctx context.Context, names []string, cause Cause, reason string) (marked []string, err error) {
	err = s.locked(ctx, func(st State) error {
		if st.Paused() {
			return nil
		}
		for _, name := range names {
			if err := CheckName(name); err != nil {
				return err
			}
			if st.HasFailed(name) {
				continue
			}
			s.writeCause(st, name, cause, reason)
			if err := s.writeUrgent(failedFile(name), asReason(reason)); err != nil {
				return err
			}
			st.Failed[name] = asReason(reason)
			marked = append(marked, name)
		}
		if _, ok := st.newestSound(); ok && slices.Contains(names, st.Pin) {
			return s.dropPin(st)
		}
		return nil
	})
	return marked, err
}

// Retry forgets that a version failed and, if it is still here, treats it as
// just delivered. With no name it means the newest version. It returns the
// name that it forgot, or "" if that version had not failed. It refuses a version
// that its marker, or one of the given tests, calls revoked.
func (s Store) Retry(ctx context.Context, name string, revokedBy ...func(name string) bool) (forgot string, err error) {
	if name != "" {
		if err := CheckName(name); err != nil {
			return "", err
		}
	}
	err = s.locked(ctx, func(st State) error {
		st = s.stamped(st)
		revoked := func(name string) bool {
			says := func(test func(string) bool) bool { return test(name) }
			return st.Cause(name) == Revoked || slices.ContainsFunc(revokedBy, says)
		}
		if name != "" && revoked(name) {
			err := fmt.Errorf("version %s is not tried again: %s", name, RevokedReason)
			return report.Hint(err, "publish or deliver another release")
		}
		if name == "" && len(st.Versions) > 0 && !revoked(st.Versions[0].Name) {
			name = st.Versions[0].Name
		}
		if !st.HasFailed(name) {
			if _, here := st.Find(name); name != "" && !here {
				return report.Hint(fmt.Errorf("there is no version %s, and none of that name has failed", name),
					"list them with: holdfast status")
			}
			return nil
		}
		if err := s.forget(st, name); err != nil {
			return err
		}
		forgot = name
		return nil
	})
	return forgot, err
}

// forget drops the failure of name, and makes it the newest version if it is still here.
func (s Store) forget(st State, name string) error {
	if err := s.clearCount(st, name); err != nil {
		return err
	}
	if err := s.takeBackPass(st, name); err != nil {
		return err
	}
	// The marker goes last, so that a retry that was killed can be run again.
	delete(st.Failed, name)
	if v, here := st.Find(name); here {
		if err := s.stamp(st, v, st.nextArrival()); err != nil {
			return err
		}
	}
	return s.remove(failedFile(name))
}
