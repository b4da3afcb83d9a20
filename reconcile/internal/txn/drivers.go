package txn

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"syscall"

	"holdfast/internal/durable"
	"holdfast/internal/release"
	"holdfast/internal/report"
	"holdfast/reconcile/internal/system"
)

// directory makes a directory while staging, since files are staged inside it,
// and removes one only at the very end, since old files are kept inside it.
type directory struct {
	idle
	sys *system.System
}

func (d directory) read(_ context.Context, target string) (State, error) {
	info, err := os.Lstat(d.sys.Host.Path(target))
	if errors.Is(err, fs.ErrNotExist) {
		return State{}, nil
	}
	if err == nil && !info.IsDir() {
		err = fmt.Errorf("%s is %w", target, syscall.ENOTDIR)
	}
	return State{Exists: true}, err
}

func (d directory) stage(_ context.Context, c *Change) error {
	if !c.New.Exists {
		return nil
	}
	if err := durable.Mkdir(d.sys.Host.Path(c.Target), attrs(c.New)); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func (d directory) clean(c *Change, final State) error {
	path := d.sys.Host.Path(c.Target)
	if info, err := os.Lstat(path); final.Exists || err != nil || !info.IsDir() {
		return nil
	}
	// One that holds someone else's files, or a mount, stays.
	if err := durable.RemoveDir(path); !errors.Is(err, syscall.ENOTEMPTY) && !errors.Is(err, syscall.EBUSY) {
		return err
	}
	return nil
}

// nftables replaces one table. Its Content is a system.TableScript.
type nftables struct {
	idle
	sys *system.System
}

func (n nftables) read(ctx context.Context, scope string) (State, error) {
	listing, err := n.sys.ListTable(ctx, scope)
	if listing == "" {
		return State{}, err
	}
	rules, _ := system.SplitListing(listing)
	return State{Exists: true, SHA256: release.Hash([]byte(rules)), Text: listing}, nil
}

func (n nftables) load(ctx context.Context, c *Change, check bool) error {
	script := system.TableScript(c.Target, "")
	if c.New.Exists {
		var err error
		if script, err = c.text(); err != nil {
			return err
		}
	}
	return n.sys.LoadTable(ctx, script, check)
}

func (n nftables) stage(ctx context.Context, c *Change) error { return n.load(ctx, c, true) }
func (n nftables) set(ctx context.Context, c *Change) error   { return n.load(ctx, c, false) }

func (n nftables) restore(ctx context.Context, c *Change) error {
	now, err := n.read(ctx, c.Target)
	if err != nil || now.Text == c.Old.Text {
		return err
	}
	return n.sys.LoadTable(ctx, system.TableScript(c.Target, c.Old.Text), false)
}

// sysctl sets kernel settings, each to its Content. They move and limit each other, so it takes them together.
type sysctl struct {
	idle
	sys *system.System
}

// read gives a setting that can only be written a state with no hash.
func (sysctl) read(_ context.Context, key string) (State, error) {
	text, err := system.Sysctl(key)
	if errors.Is(err, system.ErrUnreadable) {
		return State{Exists: true}, nil
	}
	return State{Exists: true, SHA256: release.Hash([]byte(text)), Text: text}, err
}

func (s sysctl) setAll(ctx context.Context, changes []*Change) error {
	var settings []system.Setting
	for _, c := range changes {
		value, err := c.text()
		if err != nil {
			return err
		}
		settings = append(settings, system.Setting{Key: c.Target, Value: value})
	}
	failures := s.sys.SetSysctls(ctx, settings)
	for _, c := range changes {
		if err := failures[c.Target]; err != nil && c.New.Text == "" {
			return err
		} else if err != nil { // only a dropped setting's new state has its text
			s.stays(err)
		}
	}
	return nil
}

func (s sysctl) restoreAll(ctx context.Context, changes []*Change) error {
	var settings []system.Setting
	for _, c := range slices.Backward(changes) {
		if c.Old.SHA256 != "" {
			settings = append(settings, system.Setting{Key: c.Target, Value: c.Old.Text})
		}
	}
	for _, err := range s.sys.SetSysctls(ctx, settings) {
		// After a reboot, the setting's module may not be loaded.
		if !errors.Is(err, fs.ErrNotExist) {
			s.stays(err)
		}
	}
	return nil
}

// stays warns of an old value that the kernel will not take. Trying again would
// not help, and failing would keep every later release from converging.
func (s sysctl) stays(err error) {
	s.sys.Note(report.Warnf("undo-action", "a kernel setting did not go back to its old value: %v", err).Then("set it by hand, or reboot"))
}

func (c *Change) text() (string, error) {
	r, err := c.Content()
	if err != nil {
		return "", err
	}
	defer r.Close()
	data, err := io.ReadAll(r)
	return string(data), err
}
