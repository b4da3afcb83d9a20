package node

import (
	"context"

	"holdfast/internal/release"
	"holdfast/internal/release/overrides"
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
	if err != nil {
		return nil, err
	}
	wanted := live
	if !live.Exists {
		wanted = txn.State{Exists: true, Mode: uint32(w.Mode), UID: -1, GID: -1}
	}
	wanted.SHA256 = release.Hash(w.Data)
	if w.Remove {
		wanted = txn.State{}
	}
	st := driver.NewStep(driver.File, target, live, wanted)
	st.Private = true
	st.Content = txn.Bytes(w.Data)
	st.By = Swap{View: v}
	st.Diff = func() string { return Diff(v, st) }
	rewritten := live.Exists && wanted.Exists && live != wanted
	if rewritten && v.Places.MountedAt(target) != "" {
		st.Driver = driver.InPlace
		st.By = InPlace{New(v)}
	}
	return st, nil
}

// RecordStep returns the step that writes the record. Its content is asked for once all other steps are made.
func RecordStep(ctx context.Context, v driver.View, content txn.Content) (*driver.Step, error) {
	st, err := OwnStep(ctx, v, overrides.Write{Path: v.Sys.Host.Path(record.Path), Mode: 0o600})
	if err != nil {
		return nil, err
	}
	st.Late = true
	st.New.SHA256 = ""
	st.Content = content
	if v.RecordDamaged() {
		driver.SaveEdit(v.Sys.Host, st, st.Target)
	}
	return st, nil
}
