package node

import (
	"holdfast/internal/base/report"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

// OthersBits are the bits of a mode that are for users other than the owner and the group.
const OthersBits = 0o007

// Permissions are what a surface demands of a file. A nil field is left to the host.
type Permissions struct {
	Mode, UID, GID *int
	Secret         bool
}

// Closes reports whether other users are kept out, because the file holds a secret and the surface gives no mode.
func (p Permissions) Closes() bool { return p.Secret && p.Mode == nil }

// PermissionsOf returns what a surface demands.
func PermissionsOf(v driver.View, s *manifest.Surface) (Permissions, error) {
	p := Permissions{Secret: s.Secret}
	if s.Mode != nil {
		p.Mode = new(int(*s.Mode))
	}
	// A number stays -1, which changes nothing, if it cannot be known or set here.
	ids := txn.State{UID: -1, GID: -1}
	err := v.Own(s, &ids)
	if s.Owner != "" {
		p.UID = new(ids.UID)
	}
	if s.Group != "" {
		p.GID = new(ids.GID)
	}
	return p, err
}

// Over returns a state with the permissions applied.
func (p Permissions) Over(state txn.State) txn.State {
	if p.Mode != nil {
		state.Mode = uint32(*p.Mode)
	}
	if p.Closes() {
		state.Mode &^= OthersBits
	}
	if p.UID != nil && *p.UID >= 0 {
		state.UID = *p.UID
	}
	if p.GID != nil && *p.GID >= 0 {
		state.GID = *p.GID
	}
	return state
}

// Lapsed splits a record of former permissions into those that p no longer replaces, and those that it still does.
func (p Permissions) Lapsed(former record.Former) (back Permissions, kept record.Former) {
	kept.Secret = p.Secret
	if p.Mode == nil && !p.Closes() {
		back.Mode = former.Mode
	} else {
		kept.Mode = former.Mode
	}
	if p.UID == nil {
		back.UID = former.UID
	} else {
		kept.UID = former.UID
	}
	if p.GID == nil {
		back.GID = former.GID
	} else {
		kept.GID = former.GID
	}
	return back, kept
}

// Remember adds to former what p replaces in a state, unless that is there already.
func (p Permissions) Remember(former record.Former, state txn.State) record.Former {
	setsMode := p.Mode != nil || p.Closes()
	if setsMode && former.Mode == nil {
		former.Mode = new(int(state.Mode))
	}
	if p.UID != nil && former.UID == nil {
		former.UID = new(state.UID)
	}
	if p.GID != nil && former.GID == nil {
		former.GID = new(state.GID)
	}
	return former
}

// SpareIfLongOpen lets a file stay open if an earlier program wrote this very secret into it. A service may depend
// on that, and an upgrade of the program alone must not break it. The file is closed when its content next changes.
func (p *Permissions) SpareIfLongOpen(
	v driver.View,
	w *driver.Want,
	known *record.Entry,
	live txn.State,
	unchanged bool,
) {
	wasOpen := known != nil && known.Private && !known.Former.Secret
	if p.Closes() && wasOpen && unchanged && live.Mode&OthersBits != 0 {
		p.Secret = false
		WarnReadable(v, w)
	}
}

// WarnReadable warns that a secret goes into a file which stays open to every user.
func WarnReadable(v driver.View, w *driver.Want) {
	const format = "%s: %s keeps its mode, so every user can read it"
	open := report.Warnf("secret-readable", format, w.Surface.ID, txn.PathOf(w.Target))
	v.Note(open.Then("give the surface a mode"))
}
