package driver

import (
	"context"

	"holdfast/internal/overrides"
	"holdfast/internal/release"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

// OwnStep returns the step that gives one of holdfast's own files new content, or removes it.
func OwnStep(ctx context.Context, v *View, w overrides.Write) (*Step, error) {
	target, err := v.Places.Resolve(v.Sys.Host.HostPath(w.Path))
	if err != nil {
		return nil, err
	}
	live, err := ReadFile(ctx, v.Sys.Host.Path(target))
	wanted := live
	if !live.Exists {
		wanted = txn.State{Exists: true, Mode: uint32(w.Mode), UID: -1, GID: -1}
	}
	if wanted.SHA256 = release.Hash(w.Data); w.Remove {
		wanted = txn.State{}
	}
	st := newStep(File, target, live, wanted)
	st.Private, st.Content, st.By = true, txn.Bytes(w.Data), swap{View: v}
	st.Diff = func() string { return fileDiff(v.Sys, st) }
	if live.Exists && wanted.Exists && live != wanted && v.Places.mountedAt(target) != "" {
		st.Driver, st.By = inPlaceName, inPlace{file{newNode(v)}}
	}
	return st, err
}

// RecordStep returns the step that writes the record. Its content is asked for once all other steps are made.
func RecordStep(ctx context.Context, v *View, content txn.Content) (*Step, error) {
	st, err := OwnStep(ctx, v, overrides.Write{Path: v.Sys.Host.Path(record.Path), Mode: 0o600})
	if err != nil {
		return nil, err
	}
	if st.Late, st.New.SHA256, st.Content = true, "", content; v.Installed.Damaged {
		saveEdit(v.Sys.Host, st, st.Target)
	}
	return st, nil
}
