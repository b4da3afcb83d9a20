package kernel

import (
	"context"
	"errors"
	"io/fs"
	"math"
	"slices"

	"holdfast/internal/base/report"
	"holdfast/internal/host/kernel"
	"holdfast/internal/release"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

// sysctl sets kernel settings, each to its content. They move and limit each other, so it takes them together.
type sysctl struct {
	driver.Idle
	driver.View
	// unchanged has a step for each setting that is already as wanted.
	unchanged []*driver.Step
}

// NewSysctl returns the driver of kernel settings.
func NewSysctl(v driver.View) driver.Driver { return &sysctl{View: v} }

// readSysctl gives a setting that can only be written a state with no hash.
func readSysctl(_ context.Context, key string) (txn.State, error) {
	text, err := kernel.Sysctl(key)
	if errors.Is(err, kernel.ErrUnreadable) {
		return txn.State{Exists: true}, nil
	}
	return txn.State{Exists: true, SHA256: release.Hash([]byte(text)), Text: text}, err
}

func (s *sysctl) Compare(ctx context.Context, w *driver.Want, known *record.Entry) (driver.Outcome, error) {
	o, st, err := compare(ctx, s.View, w, known, readSysctl)
	if err == nil && len(o.Steps) == 0 && st.Old.SHA256 != "" {
		st.Op = ""
		s.unchanged = append(s.unchanged, st)
	}
	return o, err
}

func (s *sysctl) Drop(ctx context.Context, e record.Entry) (driver.Outcome, error) {
	live, err := readSysctl(ctx, e.Target)
	if errors.Is(err, fs.ErrNotExist) { // it has gone with its interface or module
		return driver.Outcome{}, nil
	}
	if err != nil {
		return driver.Outcome{}, err
	}
	hasOriginal := e.Original != nil && e.Original.SHA256 != ""
	if !hasOriginal || e.Original.State == live {
		return driver.Outcome{}, nil
	}
	if live.SHA256 != recall(&e).listed {
		return s.Leave(e.Target, "someone has changed it")
	}
	st := driver.NewStep(e.Driver, e.Target, live, e.Original.State)
	st.Op = "restore"
	st.Private = e.Private
	st.Content = txn.Bytes([]byte(e.Original.Text))
	return driver.Outcome{Steps: []*driver.Step{st}}, nil
}

// Complete adds the settings that are already right if any other setting changes,
// since writing one can change another.
func (s *sysctl) Complete(_ context.Context, d driver.Draft) (driver.Addition, error) {
	if !d.Any(func(st driver.Step) bool { return st.Driver == manifest.Sysctl }) {
		return driver.Addition{}, nil
	}
	var added driver.Addition
	for _, st := range s.unchanged {
		if s.ClaimedBy(st.Target) != "" { // its surface may have failed softly
			added.Steps = append(added.Steps, st)
		}
	}
	return added, nil
}

func (s *sysctl) SetAll(ctx context.Context, changes []*txn.Change) error {
	var settings []kernel.Setting
	for _, c := range changes {
		value, _ := driver.ReadContent(c.Content, math.MaxInt64) // it is in memory
		settings = append(settings, kernel.Setting{Key: c.Target, Value: string(value)})
	}
	failures := kernel.SetSysctls(ctx, s.Sys.Host, settings)
	for _, c := range changes {
		err := failures[c.Target]
		if err == nil {
			continue
		}
		dropped := c.New.Text != "" // only a dropped setting's new state has its text
		if !dropped {
			return err
		}
		s.warn(err)
	}
	return nil
}

func (s *sysctl) RestoreAll(ctx context.Context, changes []*txn.Change) error {
	var settings []kernel.Setting
	for _, c := range slices.Backward(changes) {
		if c.Old.SHA256 != "" {
			settings = append(settings, kernel.Setting{Key: c.Target, Value: c.Old.Text})
		}
	}
	for _, err := range kernel.SetSysctls(ctx, s.Sys.Host, settings) {
		// After a reboot, the setting's module may not be loaded.
		if !errors.Is(err, fs.ErrNotExist) {
			s.warn(err)
		}
	}
	return nil
}

func (s *sysctl) Look(ctx context.Context, c *txn.Change) string {
	if now, err := readSysctl(ctx, c.Target); err == nil && now.SHA256 != c.Old.SHA256 {
		return "the kernel setting " + c.Target + " has another value"
	}
	return ""
}

// warn reports an old value that the kernel will not take. Trying again would
// not help, and failing would keep every later release from converging.
func (s *sysctl) warn(err error) {
	f := report.Warnf("undo-action", "a kernel setting did not go back to its old value: %v", err)
	s.Sys.Note(f.Then("set it by hand, or reboot"))
}
