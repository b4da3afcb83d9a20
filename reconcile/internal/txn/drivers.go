package txn

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"holdfast/internal/durable"
	"holdfast/internal/release"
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
	return State{Exists: true, SHA256: release.Hash([]byte(system.StaticRules(listing))), Text: listing}, nil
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
	if err != nil || now.SHA256 == c.Old.SHA256 {
		return err
	}
	return n.sys.LoadTable(ctx, system.TableScript(c.Target, c.Old.Text), false)
}

// sysctl sets one kernel setting to its Content.
type sysctl struct{ idle }

func (sysctl) read(_ context.Context, key string) (State, error) {
	text, err := system.Sysctl(key)
	return State{Exists: true, SHA256: release.Hash([]byte(text)), Text: text}, err
}

func (s sysctl) set(ctx context.Context, c *Change) error {
	value, err := c.text()
	if err != nil {
		return err
	}
	if now, err := s.read(ctx, c.Target); err == nil && now.Text == value {
		return nil
	}
	return system.SetSysctl(c.Target, value)
}

func (s sysctl) restore(ctx context.Context, c *Change) error {
	now, err := s.read(ctx, c.Target)
	// After a reboot, the setting's module may not be loaded.
	if errors.Is(err, fs.ErrNotExist) || err == nil && now == c.Old {
		return nil
	}
	return system.SetSysctl(c.Target, c.Old.Text)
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
