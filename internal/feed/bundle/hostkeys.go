package bundle

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"aead.dev/minisign"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
)

// ChainPath returns where a host keeps the rotations that it has followed. No release manages that file.
func ChainPath(host layout.Layout) string { return host.State("feed", ChainName) }

// In the host's directory of keys, these mark the file of a key that took over, and of one that was retired.
const (
	rotatedPrefix = "rotated-"
	retiredSuffix = ".retired"
)

const keysLockWait = time.Minute

func rotatedPath(host layout.Layout, key minisign.PublicKey) string {
	return host.Etc("keys", rotatedPrefix+keyID(key.ID())+".pub")
}

// TrustedKeys reads the host's keys/*.pub, and applies the rotations that the host
// has followed. A damaged file does not take the other keys with it; it is named
// when a signature finds no key.
func TrustedKeys(host layout.Layout) (Keys, error) {
	k, _, err := keyFiles(host)
	if err != nil {
		return k, err
	}
	chain, err := hostChain(host)
	if err != nil {
		// The feed has the chain too, and the next poll fetches it.
		k.skipped = append(k.skipped, fmt.Errorf("%s: %w", ChainPath(host), err))
	}
	return k.Follow(chain)
}

func hostChain(host layout.Layout) (Chain, error) {
	file, err := durable.ReadFile(ChainPath(host), ChainLimit)
	if errors.Is(err, fs.ErrNotExist) {
		return Chain{}, nil
	}
	if err != nil {
		return Chain{}, err
	}
	return ParseChain(file)
}

// keyFiles returns the keys in the host's directory, and the path of each.
func keyFiles(host layout.Layout) (k Keys, paths []string, err error) {
	k, paths, err = listKeyFiles(host)
	// A file that has gone since the listing was retired or distrusted, and its successor was written before that.
	if slices.ContainsFunc(k.skipped, func(err error) bool { return errors.Is(err, fs.ErrNotExist) }) {
		return listKeyFiles(host)
	}
	return k, paths, err
}

func listKeyFiles(host layout.Layout) (k Keys, paths []string, err error) {
	dir := host.Etc("keys")
	k = Keys{next: fmt.Sprintf("if you trust that key, copy its .pub file into %s", dir)}
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return k, nil, err
	}
	for _, e := range entries {
		// A hidden name is an editor's, or a converge's staged or kept file.
		if !strings.EqualFold(filepath.Ext(e.Name()), ".pub") || strings.HasPrefix(e.Name(), ".") {
			continue
		}
		path := filepath.Join(dir, e.Name())
		if err := k.Add(path); err != nil {
			k.skipped = append(k.skipped, err)
			continue
		}
		paths = append(paths, path)
	}
	return k, paths, nil
}

// lockKeys is held while key files are added, renamed or deleted. On a first boot, the
// enrolment and the first poll do that at the same time.
func lockKeys(ctx context.Context, host layout.Layout) (unlock func(), err error) {
	ctx, cancel := context.WithTimeout(ctx, keysLockWait)
	defer cancel()
	return durable.Lock(ctx, host.Run("keys.lock"))
}

// KeepRotations stores the rotations that k has followed. It writes nothing if the host has them.
//
// A rollback may bring back a program that knows only the directory of keys. So
// the current key also gets a file there, which no release manages, and the files
// of retired keys are renamed. They are renamed only once, because a release that
// manages one puts it back.
func (k Keys) KeepRotations(ctx context.Context, host layout.Layout) error {
	if k.chain.Len() == 0 {
		return nil
	}
	unlock, err := lockKeys(ctx, host)
	if err != nil {
		return err
	}
	defer unlock()
	had, _ := hostChain(host) // a damaged copy is replaced
	all, err := had.Join(k.chain)
	if err != nil {
		// The operator has taken away the keys that the old copy led to.
		all = k.chain
		had = Chain{}
	}
	changed := all.Len() > had.Len()
	if changed {
		if err := durable.WriteWithDirs(ChainPath(host), all.File(), 0o644); err != nil {
			return err
		}
	}
	err = renewKeyFiles(host, all, changed)
	return report.Hint(err, "the new key works, but a rollback to a program that knows no rotations would not have it")
}

// renewKeyFiles gives the successor of each key on the disk a file, and only then renames the retired ones.
// It goes by the disk, since the host may have been told to distrust a key while its feed was being read.
func renewKeyFiles(host layout.Layout, chain Chain, changed bool) error {
	onDisk, paths, err := keyFiles(host)
	if err != nil {
		return err
	}
	for _, key := range onDisk.keys {
		current := chain.last(key)
		path := rotatedPath(host, current)
		if !chain.LeadsTo(keyID(current.ID())) || slices.Contains(paths, path) {
			continue
		}
		if err := durable.WriteWithDirs(path, publicFile(current), 0o644); err != nil {
			return err
		}
		changed = true
	}
	if !changed {
		return nil
	}
	for i, key := range onDisk.keys {
		if _, retired := chain.next(key); !retired {
			continue
		}
		if err := durable.Rename(paths[i], paths[i]+retiredSuffix); err != nil {
			return err
		}
		if err := durable.SyncDir(host.Etc("keys")); err != nil {
			return err
		}
	}
	return nil
}

// Trust adds key files to the host, given by their names and contents.
// One whose key the host has seen retired is added as such.
func Trust(ctx context.Context, host layout.Layout, files map[string][]byte) error {
	unlock, err := lockKeys(ctx, host)
	if err != nil {
		return err
	}
	defer unlock()
	chain, _ := hostChain(host) // without it, no successor is known
	for name, content := range files {
		var key minisign.PublicKey
		if err := key.UnmarshalText(tidy(content)); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		if _, retired := chain.next(key); retired {
			current := chain.last(key)
			if err := durable.WriteWithDirs(rotatedPath(host, current), publicFile(current), 0o644); err != nil {
				return err
			}
			name += retiredSuffix
		}
		if err := durable.WriteWithDirs(host.Etc("keys", name), content, 0o644); err != nil {
			return err
		}
	}
	return nil
}

// Distrust deletes the host's key files whose names unwanted picks, whether or not they have been retired. It also
// deletes the file of each key that took over from one of them, unless a key that stays leads to it too.
func Distrust(ctx context.Context, host layout.Layout, unwanted func(name string) bool) error {
	unlock, err := lockKeys(ctx, host)
	if err != nil {
		return err
	}
	defer unlock()
	chain, _ := hostChain(host) // without it, no successor is known
	entries, err := os.ReadDir(host.Etc("keys"))
	if err != nil {
		return err
	}
	var gone, successors, staying []string
	for _, e := range entries {
		path := host.Etc("keys", e.Name())
		picked := unwanted(strings.TrimSuffix(e.Name(), retiredSuffix))
		if picked {
			gone = append(gone, path)
		}
		if strings.HasPrefix(e.Name(), rotatedPrefix) {
			continue
		}
		var k Keys
		if err := k.Add(path); err != nil {
			continue
		}
		successor := rotatedPath(host, chain.last(k.keys[0]))
		if picked {
			successors = append(successors, successor)
		} else {
			staying = append(staying, successor)
		}
	}
	// The successors go first, so that a second try after a crash still finds them.
	for _, path := range slices.Concat(successors, gone) {
		if slices.Contains(staying, path) {
			continue
		}
		if err := durable.Delete(path); err != nil {
			return err
		}
	}
	return nil
}
