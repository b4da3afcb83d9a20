// Package bundle makes, verifies and unpacks signed bundles.
//
// A bundle is a tar.gz of regular files and directories:
//
//	VERSION      the version's name, on one line
//	holdfast     the program, if the bundle carries one
//	release/...  the release, if the bundle carries one
//
// Beside it lies a prehashed minisign signature. Nothing in a bundle is parsed
// before that signature has been checked, and nothing is written before every
// entry has been. The file is opened once and hashed at each reading, so what
// is unpacked is what was verified, even if the file is changed meanwhile.
//
// The same keys sign feed indexes, and the rotations that hand a feed to a new key.
// A signature's trusted comment says what it is for, and it is accepted for nothing else.
package bundle

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/release"
)

const (
	// SizeLimit bounds a bundle, both packed and unpacked.
	SizeLimit = 4 << 30
	// SignatureSuffix turns a bundle's name into its signature's.
	SignatureSuffix = ".minisig"
	// SignatureLimit bounds a signature file.
	SignatureLimit = 16 << 10
	// AnyArch is the architecture of a bundle without a compiled program.
	AnyArch = "any"

	entryLimit = 500_000
)

// The names at the top of a bundle.
const (
	versionName = "VERSION"
	programName = "holdfast"
	releaseName = "release"
)

// Bundle is an open bundle whose signature and entries have been checked.
type Bundle struct {
	Version string
	// Arch is the program's, as Go names architectures, or AnyArch.
	Arch                   string
	HasProgram, HasRelease bool
	// Size and SHA256 describe the file.
	Size   int64
	SHA256 string
	// UnpackedSize is the disk space that Unpack needs.
	UnpackedSize int64
	// Signature is the one that was checked, or nil.
	Signature []byte
	// Create, if set, makes each file that Unpack would write, by its name in the version. It answers for the sync.
	Create func(name string, r io.Reader, a durable.Attrs) error

	file *os.File
	// base is set if the file is a delta. It is the directory of the version that the delta starts from.
	base string
}

// Open opens the bundle at path if one of keys signed it. What is wrong with
// the content of a bundle is marked as the release's fault.
func Open(ctx context.Context, path string, keys Keys) (*Bundle, error) {
	return open(ctx, path, func(b *Bundle, r io.Reader) (err error) {
		b.Signature, err = durable.ReadFile(path+SignatureSuffix, SignatureLimit)
		if err != nil {
			err = fmt.Errorf("no signature: %w", err)
			return report.Hint(err, "keep the %s file beside its bundle", SignatureSuffix)
		}
		return keys.verify(r, b.Signature, "")
	})
}

// OpenUnsigned is Open without the signature.
func OpenUnsigned(ctx context.Context, path string) (*Bundle, error) {
	return open(ctx, path, func(*Bundle, io.Reader) error { return nil })
}

// OpenHashed opens a bundle whose SHA-256 is known from a signed index.
func OpenHashed(ctx context.Context, path, sum string) (*Bundle, error) {
	return open(ctx, path, func(b *Bundle, r io.Reader) error {
		if _, err := io.Copy(io.Discard, r); err != nil {
			return err
		}
		if b.SHA256 != sum {
			return errors.New("wrong hash: it is not the file that the index describes")
		}
		return nil
	})
}

func open(ctx context.Context, path string, verify func(*Bundle, io.Reader) error) (*Bundle, error) {
	if err := release.RefuseManifest(path); err != nil {
		return nil, err
	}
	file, err := durable.Open(path, SizeLimit)
	if err != nil {
		return nil, err
	}
	b := &Bundle{Arch: AnyArch, file: file}
	err = b.Read(ctx, func(r io.Reader) error { return verify(b, r) })
	if err == nil {
		err = b.scan(ctx)
	}
	if err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return b, nil
}

// Path returns where the file is.
func (b *Bundle) Path() string { return b.file.Name() }

// Close closes the file.
func (b *Bundle) Close() error { return b.file.Close() }

// Fits reports whether a bundle for arch runs on this host.
func Fits(arch string) bool { return arch == AnyArch || arch == runtime.GOARCH }

// Read passes the bundle's file to use, from its start. The reader ends in an
// error, not in io.EOF, if the bytes differ from those of the first reading.
func (b *Bundle) Read(ctx context.Context, use func(io.Reader) error) error {
	sum := sha256.New()
	file := io.NewSectionReader(b.file, 0, SizeLimit)
	r := readerFunc(func(p []byte) (int, error) {
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		n, err := file.Read(p)
		sum.Write(p[:n])
		if err != io.EOF {
			return n, err
		}
		got := hex.EncodeToString(sum.Sum(nil))
		if b.SHA256 == "" {
			b.SHA256 = got
			b.Size, _ = file.Seek(0, io.SeekCurrent)
		} else if got != b.SHA256 {
			return n, errChanged
		}
		return n, io.EOF
	})
	if err := use(r); err != nil {
		return err
	}
	_, err := io.Copy(io.Discard, r)
	return err
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }
