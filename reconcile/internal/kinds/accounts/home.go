package accounts

import (
	"holdfast/internal/base/report"
	"holdfast/internal/host/account"
	"holdfast/internal/host/units"
)

// homeIsHeld reports whether the fields change a user's home,
// and a process that holdfast may not stop would make usermod refuse that.
func (u *users) homeIsHeld(name string, wanted account.Fields) bool {
	home := wanted[account.Home]
	if home == "" || !u.Sys.Live() || u.host.Has(name, account.Home, home) {
		return false
	}
	return units.RunsOutsideServices(u.host.Users.Number(name))
}

// putOffHome takes a home that cannot change now out of the wanted fields, so that a login
// holds up neither a rollback nor the repairs that follow. It reports whether it has.
func (u *users) putOffHome(name string, wanted account.Fields) bool {
	arriving := !u.RollingBack() && !u.Repairing()
	if arriving || !u.homeIsHeld(name, wanted) {
		return false
	}
	const format = "the home of %s is not yet %s, since the user has a process outside its services"
	waits := report.Warnf("home-put-off", format, name, wanted[account.Home])
	u.Note(waits.Then("end that process, such as a login; each converge tries again"))
	delete(wanted, account.Home)
	return true
}
