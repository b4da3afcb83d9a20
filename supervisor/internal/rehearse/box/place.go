// Package box runs throw-away hosts: systemd-nspawn containers on overlays of a base root.
//
// A host runs in mount, PID and cgroup namespaces that end with this process, however it ends,
// so no mount or process can outlive it. Its directory and its empty cgroups can, and the next
// run removes those. The cache holds:
//
//	bases/NAME/   a root that was built or unpacked, and that no host changes
//	runs/ID/      one run: "lock" is held while it lasts, and "cgroup" names the cgroup of its hosts
//
// This guards against mistakes. It is no boundary against a release that means harm.
package box

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
)

// CacheVar is the environment variable that moves the cache.
const CacheVar = "HOLDFAST_TEST_CACHE"

const (
	// roomToStart is the free space without which a run does not begin.
	roomToStart = 1 << 30
	// roomWhenFull is the free space below which a failure is put down to the disk.
	roomWhenFull = 32 << 20
	// endPatience is how long killed processes get to leave their cgroup.
	endPatience = time.Minute
	cgroupName  = "holdfast-test-"
)

// Place is where the hosts of one run live.
type Place struct {
	// Cache lasts from run to run. Dir is this run's own, and goes with it.
	Cache, Dir string

	cgroup string
	unlock func()
	mu     sync.Mutex
	hosts  []*Host
}

// Need fails unless this machine has a program, which the given Debian package brings.
func Need(program, debianPackage string) error {
	if _, err := exec.LookPath(program); err != nil {
		err = fmt.Errorf("this needs the program %s, which is not installed", program)
		return report.Hint(err, "install it with: apt-get install %s", debianPackage)
	}
	return nil
}

// Open removes what killed runs have left in the cache, and makes a place for this one.
func Open(ctx context.Context, cache string) (*Place, error) {
	err := errors.Join(Need("systemd-nspawn", "systemd-container"), Need("nsenter", "util-linux"))
	if err != nil {
		return nil, err
	}
	parent, err := ownCgroup()
	if err != nil {
		return nil, err
	}
	if cache, err = filepath.Abs(cache); err != nil {
		return nil, err
	}
	id := strings.ToLower(rand.Text()[:10])
	p := &Place{Cache: cache, Dir: filepath.Join(cache, "runs", id), cgroup: filepath.Join(parent, cgroupName+id)}
	if err := p.claim(ctx); err != nil {
		return nil, p.Explain(err)
	}
	if err := p.start(); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

// claim sweeps and makes this run's directory under one lock, so that no run takes a beginning for a leftover.
func (p *Place) claim(ctx context.Context) error {
	// Only root may enter: the hosts have secrets, and the bases have programs that run as root.
	for _, name := range []string{"runs", "bases"} {
		if err := durable.MkdirAll(filepath.Join(p.Cache, name), 0o700); err != nil {
			return err
		}
	}
	unlock, err := durable.Lock(ctx, filepath.Join(p.Cache, "runs.lock"))
	if err != nil {
		return err
	}
	defer unlock()
	runs, err := os.ReadDir(filepath.Dir(p.Dir))
	if err != nil {
		return err
	}
	for _, run := range runs {
		if err := removeIfEnded(filepath.Join(filepath.Dir(p.Dir), run.Name())); err != nil {
			return fmt.Errorf("remove what an earlier run has left: %w", err)
		}
	}
	p.unlock, err = durable.Lock(ctx, filepath.Join(p.Dir, "lock"))
	return err
}

func (p *Place) start() error {
	if free, err := durable.Free(p.Dir); err == nil && free < roomToStart {
		return p.noRoom(fmt.Errorf("the disk of %s has %d MiB free, and the hosts need 1 GiB", p.Cache, free>>20))
	}
	if err := durable.WriteFile(filepath.Join(p.Dir, "cgroup"), []byte(p.cgroup), 0o600); err != nil {
		return p.Explain(err)
	}
	return makeCgroup(p.cgroup)
}

// tryLock takes a lock only if it is free.
func tryLock(path string) (unlock func(), ok bool) {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	unlock, err := durable.Lock(ended, path)
	return unlock, err == nil
}

func removeIfEnded(dir string) error {
	unlock, ok := tryLock(filepath.Join(dir, "lock"))
	if !ok {
		return nil
	}
	defer unlock()
	return removeRun(dir)
}

func removeRun(dir string) error {
	cgroup, err := durable.ReadFile(filepath.Join(dir, "cgroup"), 1<<16)
	if err == nil && filepath.Base(string(cgroup)) == cgroupName+filepath.Base(dir) {
		if err := removeCgroup(string(cgroup)); err != nil {
			return err
		}
	}
	return removeTree(dir)
}

// removeTree also removes what a host has made immutable.
func removeTree(dir string) error {
	err := durable.RemoveAll(dir)
	if errors.Is(err, fs.ErrPermission) {
		// It complains of each link and device. What matters is whether the second try works.
		_ = proc.Command{Args: []string{"chattr", "-Rf", "-ia", dir}}.Run(context.Background())
		err = durable.RemoveAll(dir)
	}
	return err
}

// Discard ends a host, and frees its room. A full disk stays so, since it may explain the failure of another host.
func (p *Place) Discard(h *Host) {
	h.End()
	if p.Full() == nil {
		_ = removeTree(h.dir) // Close tries again, and reports it
	}
}

// Close ends every host, and removes all that the run has made.
func (p *Place) Close() error {
	defer p.unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, h := range p.hosts {
		h.End()
	}
	// Another run's sweep must not meet a directory that is half gone.
	unlock, err := durable.Lock(context.Background(), filepath.Join(p.Cache, "runs.lock"))
	if err == nil {
		defer unlock()
	}
	return removeRun(p.Dir)
}

// Full returns an error if the disk of the hosts is full. Whatever has failed on them then says nothing.
func (p *Place) Full() error {
	free, err := durable.Free(p.Cache)
	inodes, limited := durable.FreeInodes(p.Cache)
	noBytes := err == nil && free < roomWhenFull
	noInodes := limited && inodes < 100
	if noBytes || noInodes {
		return p.noRoom(fmt.Errorf("the disk of %s is full", p.Cache))
	}
	return nil
}

// Explain puts an error down to the disk, if that is full.
func (p *Place) Explain(err error) error {
	if err == nil {
		return nil
	}
	if full := p.Full(); full != nil {
		return full
	}
	if durable.Full(err) {
		return p.noRoom(err)
	}
	return err
}

func (p *Place) noRoom(err error) error {
	return report.Hint(err, "free some space, or set %s to a directory on another disk", CacheVar)
}
