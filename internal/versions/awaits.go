package versions

// ReleasesAwaitingRollback returns the releases of the failed versions that a rollback would replace with another.
func (st State) ReleasesAwaitingRollback() (dirs []string) {
	for _, v := range st.All() {
		if !st.HasFailed(v.Name) {
			continue
		}
		back, found := st.WayBack(v.Name)
		if found && st.CanServe(back) && v.Release() != "" {
			dirs = append(dirs, v.Release())
		}
	}
	return dirs
}
