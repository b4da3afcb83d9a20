package driver

import (
	"cmp"

	"holdfast/internal/manifest"
	"holdfast/internal/report"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

const othersBits = 0o007

// permissions are what a surface demands of a file. A nil field is left to the host.
type permissions struct {
	mode, uid, gid *int
	secret         bool
}

// closes reports whether other users are kept out, because the file holds a secret and the surface gives no mode.
func (p permissions) closes() bool { return p.secret && p.mode == nil }

func permissionsOf(v *View, s *manifest.Surface) (permissions, error) {
	p := permissions{secret: s.Secret}
	if s.Mode != nil {
		p.mode = new(int(*s.Mode))
	}
	// A number stays -1, which changes nothing, if it cannot be known or set here.
	ids := txn.State{UID: -1, GID: -1}
	err := v.Own(s, &ids)
	if s.Owner != "" {
		p.uid = new(ids.UID)
	}
	if s.Group != "" {
		p.gid = new(ids.GID)
	}
	return p, err
}

// over returns a state with the permissions applied.
func (p permissions) over(state txn.State) txn.State {
	if p.mode != nil {
		state.Mode = uint32(*p.mode)
	}
	if p.closes() {
		state.Mode &^= othersBits
	}
	if p.uid != nil && *p.uid >= 0 {
		state.UID = *p.uid
	}
	if p.gid != nil && *p.gid >= 0 {
		state.GID = *p.gid
	}
	return state
}

// lapsed splits a record of former permissions into those that p no longer replaces, and those that it still does.
func (p permissions) lapsed(former record.Former) (back permissions, kept record.Former) {
	kept.Secret = p.secret
	if p.mode == nil && !p.closes() {
		back.mode = former.Mode
	} else {
		kept.Mode = former.Mode
	}
	if p.uid == nil {
		back.uid = former.UID
	} else {
		kept.UID = former.UID
	}
	if p.gid == nil {
		back.gid = former.GID
	} else {
		kept.GID = former.GID
	}
	return back, kept
}

// remember adds to former what p replaces in a state, unless that is there already.
func (p permissions) remember(former record.Former, state txn.State) record.Former {
	if p.mode != nil || p.closes() {
		former.Mode = cmp.Or(former.Mode, new(int(state.Mode)))
	}
	if p.uid != nil {
		former.UID = cmp.Or(former.UID, new(state.UID))
	}
	if p.gid != nil {
		former.GID = cmp.Or(former.GID, new(state.GID))
	}
	return former
}

// spareIfLongOpen lets a file stay open if an earlier program wrote this very secret into it. A service may depend
// on that, and an upgrade of the program alone must not break it. The file is closed when its content next changes.
func (p *permissions) spareIfLongOpen(v *View, w *Want, known *record.Entry, live txn.State, unchanged bool) {
	wasOpen := known != nil && known.Private && !known.Former.Secret
	if p.closes() && wasOpen && unchanged && live.Mode&othersBits != 0 {
		p.secret = false
		warnReadable(v, w)
	}
}

func warnReadable(v *View, w *Want) {
	open := report.Warnf("secret-readable", "%s: %s keeps its mode, so every user can read it", w.Surface.ID, txn.PathOf(w.Target))
	v.Note(open.Then("give the surface a mode"))
}
