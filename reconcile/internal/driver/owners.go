package driver

import (
	"cmp"
	"fmt"
	"os"
	"os/user"
	"strconv"

	"holdfast/internal/base/report"
	"holdfast/internal/host/account"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/txn"
)

// Own gives a state the owner and group that the surface names, if it names any.
func (v View) Own(s *manifest.Surface, state *txn.State) error {
	if s.Owner == "" && s.Group == "" {
		return nil
	}
	if v.Sys.Host.Rooted() && os.Geteuid() != 0 {
		v.Sys.Skip("owners and groups, which need root")
		return nil
	}
	// The group is set even if the owner is missing, since that may be forgiven below.
	ownerErr := v.Places.setNumber(accountName{manifest.User, s.Owner}, &state.UID)
	groupErr := v.Places.setNumber(accountName{manifest.Group, s.Group}, &state.GID)
	err := cmp.Or(ownerErr, groupErr)
	if err == nil || v.Provisional() {
		return nil
	}
	if v.Sys.Host.Rooted() && declaresOwner(v.Release().Manifest, s) {
		v.Sys.Skip("the owner and group of " + s.ID + ", since the release's accounts are not made")
		return nil
	}
	return err
}

// declaresOwner reports whether the release makes a surface's owner or its group, which may be a user's own.
func declaresOwner(m *manifest.Manifest, s *manifest.Surface) bool {
	return m.Account(manifest.User, s.Owner) != "" ||
		m.Account(manifest.User, s.Group) != "" ||
		m.Account(manifest.Group, s.Group) != ""
}

// accountName is a user or a group, as a surface gives it. Its kind is manifest.User or manifest.Group.
type accountName struct{ kind, name string }

// setNumber stores an account's number, unless its name is empty.
func (p *Places) setNumber(a accountName, number *int) error {
	if a.name == "" {
		return nil
	}
	if id, known := p.ids[a]; known {
		*number = id
		return nil
	}
	id, err := strconv.Atoi(a.name)
	if err != nil {
		id, err = strconv.Atoi(p.lookUp(a))
	}
	if err != nil {
		missing := fmt.Errorf("this host has no %s %s", a.kind, a.name)
		return Unavailable{Err: report.Hint(missing, "add it, by hand or in the surface's prepare")}
	}
	p.ids[a] = id
	*number = id
	return nil
}

// lookUp returns an account's number, or "".
func (p *Places) lookUp(a accountName) string {
	// Under a root with accounts of its own, this machine's numbers mean nothing.
	if p.host.Rooted() {
		file := account.GroupFile
		if a.kind == manifest.User {
			file = account.UserFile
		}
		if accounts, err := account.ReadTable(p.host.Path(file)); err == nil {
			return accounts.Number(a.name)
		}
	}
	if a.kind == manifest.User {
		if u, err := user.Lookup(a.name); err == nil {
			return u.Uid
		}
		return ""
	}
	if g, err := user.LookupGroup(a.name); err == nil {
		return g.Gid
	}
	return ""
}
