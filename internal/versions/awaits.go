package versions

// AwaitsRollback reports whether the release in dir is that of a failed version,
// and a rollback would replace it with another.
func (st State) AwaitsRollback(dir string) bool {
	v, here := st.owning(dir)
	if !here || !st.HasFailed(v.Name) {
		return false
	}
	back, found := st.WayBack(v.Name)
	return found && back.Release() != "" && st.CanServe(back)
}
