package secret

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"filippo.io/age"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
)

const ownIdentity = IdentitiesDir + "/host.key"

// Identities is a set of private keys.
type Identities struct {
	keys []age.Identity
	// Recipients holds the public half of each.
	Recipients []string
}

// Add reads a file of identities, as age-keygen writes it.
func (ids *Identities) Add(ctx context.Context, path string) error {
	data, err := durable.ReadSettled(ctx, path, keyFileLimit)
	if err != nil {
		return err
	}
	return ids.Parse(path, data)
}

// Parse is Add for a file that has been read.
func (ids *Identities) Parse(name string, data []byte) error {
	before := len(ids.keys)
	err := eachKey(name, data, func(text string) error {
		key, recipient := parseIdentity(text)
		if key == nil {
			err := errors.New("this is not an age identity")
			return report.Hint(err, "one starts with %s, and has no passphrase", identityStart)
		}
		ids.keys = append(ids.keys, key)
		ids.Recipients = append(ids.Recipients, recipient)
		return nil
	})
	if err == nil && len(ids.keys) == before {
		return fmt.Errorf("%s holds no identity", name)
	}
	return err
}

func parseIdentity(text string) (key age.Identity, recipient string) {
	text = strings.ToUpper(text)
	if key, err := age.ParseX25519Identity(text); err == nil {
		return key, key.Recipient().String()
	}
	if key, err := age.ParseHybridIdentity(text); err == nil {
		return key, key.Recipient().String()
	}
	return nil, ""
}

// HostIdentities reads every file in the host's directory of identities. The
// error is about those that could not be read; the others are still returned.
func HostIdentities(ctx context.Context, host layout.Layout) (ids Identities, err error) {
	files, err := os.ReadDir(host.Path(IdentitiesDir))
	if errors.Is(err, fs.ErrNotExist) {
		return ids, nil
	}
	for _, file := range files {
		if !file.IsDir() {
			addErr := ids.Add(ctx, filepath.Join(host.Path(IdentitiesDir), file.Name()))
			err = errors.Join(err, addErr)
		}
	}
	return ids, err
}

// HostRecipient returns the recipient of the host's own identity, which it makes if there is none.
func HostRecipient(ctx context.Context, host layout.Layout) (string, error) {
	unlock, err := lockIdentity(ctx, host)
	if err != nil {
		return "", err
	}
	defer unlock()
	path := host.Path(ownIdentity)
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		if err := makeIdentity(path); err != nil {
			return "", err
		}
	}
	var ids Identities
	if err := ids.Add(ctx, path); err != nil {
		return "", err
	}
	return ids.Recipients[0], nil
}

// ReplaceCopiedIdentity gives a host a new identity of its own, if it has one. The
// old one stays under another name, since it may be what opens the release's secrets.
func ReplaceCopiedIdentity(ctx context.Context, host layout.Layout) error {
	unlock, err := lockIdentity(ctx, host)
	if err != nil {
		return err
	}
	defer unlock()
	path := host.Path(ownIdentity)
	old, err := durable.ReadFile(path, keyFileLimit)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	// The name follows from the content, so a second try after a kill replaces no key.
	kept := filepath.Join(filepath.Dir(path), "copied-"+shortHash(string(old))+".key")
	if err := durable.WriteFile(kept, old, 0o600); err != nil {
		return err
	}
	return makeIdentity(path)
}

// lockIdentity keeps two commands from each making and printing a key, of which only one would be kept.
func lockIdentity(ctx context.Context, host layout.Layout) (unlock func(), err error) {
	return durable.Lock(ctx, host.Run("identity.lock"))
}

func makeIdentity(path string) error {
	key, err := age.GenerateX25519Identity()
	if err != nil {
		return err
	}
	if err := durable.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	text := fmt.Appendf(nil, "# public key: %s\n%s\n", key.Recipient(), key)
	return durable.WriteFile(path, text, 0o600)
}

// The lengths of the two kinds of identity.
const (
	x25519Length = 74
	hybridLength = 77
)

// HoldsIdentity reports whether there is a working identity anywhere in a stream.
func HoldsIdentity(r io.Reader) (bool, error) {
	buf := make([]byte, 64<<10)
	kept := 0
	for {
		n, err := io.ReadFull(r, buf[kept:])
		text := buf[:kept+n]
		if containsIdentity(text, identityStart) || containsIdentity(text, strings.ToLower(identityStart)) {
			return true, nil
		}
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return false, nil
		}
		if err != nil {
			return false, err
		}
		kept = copy(buf, text[len(text)-hybridLength:]) // an identity may lie across two reads
	}
}

// containsIdentity reports whether a working identity begins at any of the places where text has start.
func containsIdentity(text []byte, start string) bool {
	for {
		i := bytes.Index(text, []byte(start))
		if i < 0 {
			return false
		}
		text = text[i:]
		for _, length := range []int{x25519Length, hybridLength} {
			candidate := text[:min(length, len(text))]
			if key, _ := parseIdentity(string(candidate)); key != nil {
				return true
			}
		}
		text = text[1:]
	}
}
