package node

import (
	"context"

	"holdfast/internal/overrides"
	"holdfast/internal/release"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

// OwnStep returns the step that gives one of holdfast's own files new content, or removes it.
func OwnStep(ctx context.Context, v driver.View, w overrides.Write) (*driver.Step, error) {
	target, err := v.Places.Resolve(v.Sys.Host.HostPath(w.Path))
	if err != nil {
		return nil, err
	}
	live, err := driver.ReadFile(ctx, v.Sys.Host.Path(target))
	wanted := live
	if !live.Exists {
		wanted = txn.State{Exists: true, Mode: uint32(w.Mode), UID: -1, GID: -1}
	}
	if wanted.SHA256 = release.Hash(w.Data); w.Remove {
		wanted = txn.State{}
	}
	st := driver.NewStep(driver.File, target, live, wanted)
	st.Private, st.Content, st.By = true, txn.Bytes(w.Data), Swap{View: v}
	st.Diff = func() string { return Diff(v.Sys, st) }
	if live.Exists && wanted.Exists && live != wanted && v.Places.MountedAt(target) != "" {
		st.Driver, st.By = driver.InPlace, InPlace{New(v)}
	}
	return st, err
}

// RecordStep returns the step that writes the record. Its content is asked for once all other steps are made.
func RecordStep(ctx context.Context, v driver.View, content txn.Content) (*driver.Step, error) {
	st, err := OwnStep(ctx, v, overrides.Write{Path: v.Sys.Host.Path(record.Path), Mode: 0o600})
	if err != nil {
		return nil, err
	}
	if st.Late, st.New.SHA256, st.Content = true, "", content; v.RecordDamaged() {
		driver.SaveEdit(v.Sys.Host, st, st.Target)
	}
	return st, nil
}
