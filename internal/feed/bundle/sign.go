package bundle

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"aead.dev/minisign"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
)

// SecretKey signs bundles and indexes.
type SecretKey struct {
	key minisign.PrivateKey
	// stored is the last line of its file, which is the key itself.
	stored []byte
}

// GenerateKey writes a new key pair as minisign does, and overwrites neither
// file. With an empty password the secret key is not encrypted.
func GenerateKey(secretPath, publicPath string, password func() (string, error)) (SecretKey, error) {
	for _, path := range []string{secretPath, publicPath} {
		if _, err := os.Lstat(path); err == nil {
			exists := fmt.Errorf("%s already exists", path)
			return SecretKey{}, report.Hint(exists, "a key is never overwritten: choose another name")
		}
	}
	word, err := password()
	if err != nil {
		return SecretKey{}, err
	}
	public, secret, err := minisign.GenerateKey(rand.Reader)
	if err != nil {
		return SecretKey{}, err
	}
	text, err := secret.MarshalText()
	if word != "" {
		text, err = minisign.EncryptKey(word, secret)
	}
	if err != nil {
		return SecretKey{}, err
	}
	err = durable.Create(secretPath, bytes.NewReader(append(text, '\n')), durable.Perm(0o600))
	if err == nil {
		err = durable.SyncDir(filepath.Dir(secretPath))
	}
	if err == nil {
		err = durable.WriteFile(publicPath, publicFile(public), 0o644)
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		_ = durable.Remove(secretPath) // half a pair is of no use, and would block the next try
	}
	return SecretKey{key: secret}, err
}

// LoadKey reads a minisign secret key, and calls password only if it is
// encrypted. The path may be a pipe, so that CI need not write its key to a disk.
func LoadKey(path string, password func() (string, error)) (SecretKey, error) {
	var k SecretKey
	f, err := os.Open(path)
	if err != nil {
		return k, report.Hint(err, "make a key with: holdfast release keygen")
	}
	defer f.Close()
	text, err := io.ReadAll(durable.Limit(f, path, keyLimit))
	if err != nil {
		return k, err
	}
	text = bytes.TrimSpace(tidy(text))
	k.stored = text[bytes.LastIndexByte(text, '\n')+1:]
	if minisign.IsEncrypted(text) {
		word, err := password()
		if err != nil {
			return k, err
		}
		if k.key, err = minisign.DecryptKey(word, text); err != nil {
			return k, fmt.Errorf("%s: wrong password, or the key is damaged", path)
		}
		return k, nil
	}
	// A key without a password has no checksum, so try it.
	if k.key.UnmarshalText(text) == nil {
		if _, err := k.Public().OpenIndex(k.SealIndex(nil)); err == nil {
			return k, nil
		}
	}
	return k, report.Hint(fmt.Errorf("%s is not a minisign secret key", path), "give the .key file, not the .pub file")
}

// ID names the key as minisign does.
func (k SecretKey) ID() string { return keyID(k.key.ID()) }

// IsIn reports whether a small file holds a copy of a loaded key.
func (k SecretKey) IsIn(path string) bool {
	text, _ := durable.ReadFile(path, keyLimit)
	return len(k.stored) > 0 && bytes.Contains(text, k.stored)
}

// Public returns the keys that accept only this one's signatures.
func (k SecretKey) Public() Keys {
	return Keys{
		keys: []minisign.PublicKey{k.public()},
		next: "if that key is yours too, name its .pub file with --trust",
	}
}

func (k SecretKey) public() minisign.PublicKey { return k.key.Public().(minisign.PublicKey) }

// And returns the keys that accept another secret key's signatures too.
func (k Keys) And(other SecretKey) Keys {
	k.keys = append(slices.Clone(k.keys), other.public())
	return k
}

// SealIndex returns one file: the four lines of content's signature, then content.
func (k SecretKey) SealIndex(content []byte) []byte {
	return append(k.sign(bytes.NewReader(content), indexComment), content...)
}

// SignBundle returns the signature that Build would have given the bundle with this key.
func (k SecretKey) SignBundle(ctx context.Context, b *Bundle) (signature []byte, err error) {
	err = b.Read(ctx, func(r io.Reader) error {
		signed, sign := k.signing(r, bundleComment(b.Version))
		_, err := io.Copy(io.Discard, signed)
		signature = sign()
		return err
	})
	return signature, err
}

func bundleComment(version string) string { return "holdfast bundle " + version }

// sign is for what lies in memory, and so cannot fail to be read.
func (k SecretKey) sign(content io.Reader, comment string) []byte {
	r, signature := k.signing(content, comment)
	_, _ = io.Copy(io.Discard, r)
	return signature()
}

// signing passes r through, and signs what has passed. It adds no timestamp, so
// that the same bytes get the same signature.
func (k SecretKey) signing(r io.Reader, comment string) (io.Reader, func() []byte) {
	hashed := minisign.NewReader(r)
	return hashed, func() []byte { return hashed.SignWithComments(k.key, comment, "signature from key "+k.ID()) }
}
