package versions

import (
	"context"
	"slices"
)

// Without returns the version that would be selected if name had never been delivered, and
// whether the host could converge to it. pin is the pin that the delivery dropped, if there was one.
func (st State) Without(name, pin string) (Version, bool) {
	st.Versions = slices.DeleteFunc(slices.Clone(st.Versions), func(v Version) bool { return v.Name == name })
	if st.Pin == "" && !st.HasFailed(pin) {
		st.Pin = pin
	}
	v, ok := st.Select()
	return v, ok && v.Release() != "" && !st.HasFailed(v.Name)
}

// Withdraw takes back the delivery of the selected version, which has changed nothing on the host.
// That is no failure, and the version may be delivered again. Its errors are ErrNotSelected and ErrNoWayBack.
func (s Store) Withdraw(ctx context.Context, name, pin string) error {
	return s.locked(ctx, func(st State) error {
		if !st.selects(name) {
			return ErrNotSelected
		}
		back, ok := st.Without(name, pin)
		if !ok {
			return ErrNoWayBack
		}
		// The pin comes first, or a kill could bring back a version that an operator had left.
		if unpinned, _ := st.Without(name, ""); unpinned.Name != back.Name {
			if err := s.write(pinFile, back.Name); err != nil {
				return err
			}
		}
		if err := s.ForgetBoots(); err != nil {
			return err
		}
		return s.renameAway(name)
	})
}

// Before returns the versions that arrived before name, and have not failed.
func (st State) Before(name string) (earlier []Version) {
	self, here := st.Find(name)
	for _, v := range st.Versions {
		if here && newestFirst(self, v) < 0 && !st.HasFailed(v.Name) {
			earlier = append(earlier, v)
		}
	}
	return earlier
}

// Discard removes a version that has changed nothing on the host, unless it is the selected one.
func (s Store) Discard(ctx context.Context, name string) error {
	return s.locked(ctx, func(st State) error {
		if _, here := st.Find(name); !here || st.selects(name) {
			return nil
		}
		return s.renameAway(name)
	})
}
