package apt

import (
	"context"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
)

var errNotListed = errors.New("no mirror lists it")

// download fetches packages from the mirrors into the cache, and deletes those that it got from wanted.
func (h *Host) download(ctx context.Context, wanted map[string]State) error {
	if len(wanted) == 0 {
		return nil
	}
	dir, err := h.downloadDir()
	if err != nil {
		return err
	}
	spelled := spellingsOf(ctx, slices.Collect(maps.Keys(wanted)))
	// fileOf returns the name that apt gives to a package's file.
	fileOf := func(name string, s State) string {
		return debName(name, State{Version: spelled.forApt(name, s.Version), Arch: s.Arch})
	}
	arguments := func(only func(file string) bool) []string {
		args := []string{"download", "--"}
		for name, s := range wanted {
			if only(fileOf(name, s)) {
				args = append(args, baseName(name)+":"+s.Arch+"="+spelled.forApt(name, s.Version))
			}
		}
		return args
	}
	// apt lists the files that it knows, even when it fails for the others.
	query := aptGet(queryTimeout, []string{"--print-uris"}, arguments(func(string) bool { return true }))
	query.Dir = dir
	listing, queryErr := query.Output(ctx)
	sums := sumsIn(string(listing))
	take := func(from string, keep func(file, name string, s State) error) error {
		for name, s := range wanted {
			file := filepath.Join(from, fileOf(name, s))
			if !hasSum(ctx, file, sums[fileOf(name, s)]) {
				continue
			}
			if err := keep(file, name, s); err != nil {
				return err
			}
			delete(wanted, name)
		}
		return nil
	}
	ownErr := take(filepath.Join(h.Store, "debs"), h.store)
	aptErr := take(aptCache, h.store)
	if err := errors.Join(ownErr, aptErr); err != nil {
		return err
	}
	args := arguments(func(file string) bool { return sums[file] != "" })
	if len(args) > 2 {
		get := aptGet(downloadTimeout, options("quiet=2"), args)
		get.Dir = dir
		getErr := get.Run(ctx)
		// What did arrive is kept, even if apt failed for the rest.
		if err := errors.Join(getErr, take(dir, h.adopt)); err != nil {
			return errors.Join(queryErr, err)
		}
	}
	if len(wanted) > 0 {
		return errors.Join(errNotListed, queryErr)
	}
	return nil
}

// downloadDir returns an empty directory. apt downloads as its own user, if that user may write there.
func (h *Host) downloadDir() (string, error) {
	attrs := durable.Perm(0o700)
	if info, err := os.Stat("/var/lib/apt/lists/partial"); err == nil {
		attrs.UID = int(info.Sys().(*syscall.Stat_t).Uid)
	}
	return h.scratch(attrs)
}

// sumsIn returns the checksum of each file in what apt-get --print-uris prints.
func sumsIn(listing string) map[string]string {
	sums := map[string]string{}
	for line := range strings.Lines(listing) {
		if words := strings.Fields(line); len(words) == 4 { // 'URI' FILE SIZE TYPE:SUM
			sums[words[1]] = words[3]
		}
	}
	return sums
}

const aptCache = "/var/cache/apt/archives"

// hasSum reports whether a file has the checksum that apt gives, such as "SHA256:ab12".
func hasSum(ctx context.Context, path, sum string) bool {
	kind, want, _ := strings.Cut(sum, ":")
	var h hash.Hash
	switch kind {
	case "SHA256":
		h = sha256.New()
	case "SHA512":
		h = sha512.New()
	default:
		return false
	}
	f, err := durable.Open(path, debLimit)
	if err != nil {
		return false
	}
	defer f.Close()
	report.Step(ctx, "checking a package", downloadTimeout)
	_, err = io.Copy(h, f)
	return err == nil && hex.EncodeToString(h.Sum(nil)) == want
}

// store copies a .deb into the cache, where it survives a power cut.
func (h *Host) store(file, name string, s State) error {
	to := h.cached(name, s)
	if file == to {
		return nil
	}
	f, err := durable.Open(file, debLimit)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := h.makeCache(); err != nil {
		return err
	}
	return durable.Replace(to, f, 0o600)
}

// adopt is store for a file that apt has downloaded, which is not written a second time.
func (h *Host) adopt(file, name string, s State) error {
	if err := durable.SetAttrs(file, durable.Attrs{Mode: 0o600, UID: 0, GID: 0}, nil, time.Time{}); err != nil {
		return err
	}
	return h.moveIn(file, name, s)
}

// moveIn is store for a synced file in the work directory, which it takes away.
func (h *Host) moveIn(file, name string, s State) error {
	if err := h.makeCache(); err != nil {
		return err
	}
	to := h.cached(name, s)
	if err := durable.Rename(file, to); err != nil {
		return err
	}
	return durable.SyncDir(filepath.Dir(to))
}

// archivesFor returns a directory to be apt's cache while it makes the moves. apt takes any file of the right
// name and size from its cache in place of the one that it is given, and computes four hashes of each other one.
func (h *Host) archivesFor(moves []Move) (string, error) {
	dir, err := h.scratch(durable.Perm(0o700))
	if err != nil {
		return "", err
	}
	var names []string
	for _, m := range moves {
		if durable.Present(h.cached(m.Name, m.New)) {
			names = append(names, debName(m.Name, m.New))
		}
	}
	_, _ = durable.LinkAll(filepath.Join(h.Store, "debs"), dir, names) // without a link, apt is only slower
	return dir, nil
}

func (h *Host) makeCache() error {
	if err := durable.MkdirAll(h.Store, 0o755); err != nil {
		return err
	}
	return durable.MkdirAll(filepath.Join(h.Store, "debs"), 0o700)
}
