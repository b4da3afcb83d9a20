package bundle

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"aead.dev/minisign"

	"holdfast/internal/durable"
	"holdfast/internal/layout"
	"holdfast/internal/report"
)

// ChainPath returns where a host keeps the rotations that it has followed. No release manages that file.
func ChainPath(host layout.Layout) string { return host.State("feed", ChainName) }

// In the host's directory of keys, these mark the file of a key that took over, and of one that was retired.
const (
	rotatedPrefix = "rotated-"
	retiredSuffix = ".retired"
)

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
	} else if err != nil {
		return Chain{}, err
	}
	return ParseChain(file)
}

// keyFiles returns the keys in the host's directory, and the path of each.
func keyFiles(host layout.Layout) (k Keys, paths []string, err error) {
	dir := host.Etc("keys")
	k = Keys{next: fmt.Sprintf("if you trust that key, copy its .pub file into %s", dir)}
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return k, nil, err
	}
	for _, e := range entries {
		// A hidden name is an editor's, or a converge's staged or kept file.
		if name := e.Name(); strings.EqualFold(filepath.Ext(name), ".pub") && name[0] != '.' {
			if err := k.Add(filepath.Join(dir, name)); err != nil {
				k.skipped = append(k.skipped, err)
			} else {
				paths = append(paths, filepath.Join(dir, name))
			}
		}
	}
	return k, paths, nil
}

// KeepRotations stores the rotations that k has followed. It writes nothing if the host has them.
//
// A rollback may bring back a program that knows only the directory of keys. So
// the current key also gets a file there, which no release manages, and the files
// of retired keys are renamed. They are renamed only once, because a release that
// manages one puts it back.
func (k Keys) KeepRotations(host layout.Layout) error {
	if k.chain.Len() == 0 {
		return nil
	}
	had, _ := hostChain(host) // a damaged copy is replaced
	all, err := had.Join(k.chain)
	if err != nil {
		all, had = k.chain, Chain{} // the operator has taken away the keys that the old copy led to
	}
	news := all.Len() > had.Len()
	if news {
		if err := durable.WriteWithDirs(ChainPath(host), all.File(), 0o644); err != nil {
			return err
		}
	}
	onDisk, paths, err := keyFiles(host)
	for _, key := range k.keys {
		path := rotatedPath(host, key)
		if err == nil && k.chain.LeadsTo(keyID(key.ID())) && !slices.Contains(paths, path) {
			err, news = durable.WriteWithDirs(path, publicFile(key), 0o644), true
		}
	}
	for i, key := range onDisk.keys {
		if _, retired := k.chain.next(key); err == nil && retired && news {
			err = errors.Join(durable.Rename(paths[i], paths[i]+retiredSuffix), durable.SyncDir(host.Etc("keys")))
		}
	}
	return report.Hint(err, "the new key works, but a rollback to a program that knows no rotations would not have it")
}

// Distrust deletes the host's key files whose names unwanted picks. It also deletes the file
// of each key that took over from one of them, unless a key that stays leads to it too.
func Distrust(host layout.Layout, unwanted func(name string) bool) error {
	chain, _ := hostChain(host) // without it, no successor is known
	entries, err := os.ReadDir(host.Etc("keys"))
	var gone, successors, staying []string
	for _, e := range entries {
		path, picked := host.Etc("keys", e.Name()), unwanted(e.Name())
		if picked {
			gone = append(gone, path)
		}
		var k Keys
		if strings.HasPrefix(e.Name(), rotatedPrefix) || k.Add(path) != nil {
			continue
		} else if successor := rotatedPath(host, chain.last(k.keys[0])); picked {
			successors = append(successors, successor)
		} else {
			staying = append(staying, successor)
		}
	}
	// The successors go first, so that a second try after a crash still finds them.
	for _, path := range append(successors, gone...) {
		if err == nil && !slices.Contains(staying, path) {
			err = durable.Delete(path)
		}
	}
	return err
}
