package apt

import (
	"context"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"path/filepath"
	"strings"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
)

// errOtherBytes says that a file cannot be read, or does not have the checksum that it should.
var errOtherBytes = errors.New("it is not the package that was asked for")

// checkedFile reads a file, and fails in place of ending unless that has a checksum.
type checkedFile struct {
	io.ReadCloser
	hash hash.Hash
	want string
}

// openChecked takes a checksum as apt gives it, such as "SHA256:ab12".
func openChecked(ctx context.Context, path, sum string) (*checkedFile, error) {
	kind, want, _ := strings.Cut(sum, ":")
	var h hash.Hash
	switch kind {
	case "SHA256":
		h = sha256.New()
	case "SHA512":
		h = sha512.New()
	default:
		return nil, errOtherBytes
	}
	f, err := durable.Open(path, debLimit)
	if err != nil {
		return nil, errOtherBytes
	}
	report.Step(ctx, "checking a package", downloadTimeout)
	return &checkedFile{f, h, want}, nil
}

func (f *checkedFile) Read(p []byte) (int, error) {
	n, err := f.ReadCloser.Read(p)
	f.hash.Write(p[:n])
	isWhole := errors.Is(err, io.EOF) && hex.EncodeToString(f.hash.Sum(nil)) == f.want
	if err != nil && !isWhole {
		return n, errOtherBytes
	}
	return n, err
}

// hasSum reports whether a file has a checksum.
func hasSum(ctx context.Context, path, sum string) bool {
	f, err := openChecked(ctx, path, sum)
	if err != nil {
		return false
	}
	defer f.Close()
	_, err = io.Copy(io.Discard, f)
	return err == nil
}

// storeChecked is store for a file that must have a checksum. The bytes that it checks are the very ones that it keeps.
func (h *Host) storeChecked(ctx context.Context, file, sum, name string, s State) error {
	f, err := openChecked(ctx, file, sum)
	if err != nil {
		return err
	}
	defer f.Close()
	return h.storeFrom(f, name, s)
}

// store copies a .deb into the cache, where it survives a power cut.
func (h *Host) store(file, name string, s State) error {
	if file == h.cached(name, s) {
		return nil
	}
	f, err := durable.Open(file, debLimit)
	if err != nil {
		return err
	}
	defer f.Close()
	return h.storeFrom(f, name, s)
}

func (h *Host) storeFrom(content io.Reader, name string, s State) error {
	if err := h.makeCache(); err != nil {
		return err
	}
	return durable.Replace(h.cached(name, s), content, 0o600)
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
