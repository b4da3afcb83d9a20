// Package secret reads and writes a release's encrypted files, which are in
// age's format, and the keys that go with them.
//
// An identity is a private key, and stays on its host. A recipient is its public
// half, and is listed in a .age-recipients file of the release source. A file
// says nothing of who can open it, so those written here carry one more stanza,
// which age ignores: a hash of the recipients, by which Rekey knows a stale file.
//
// The library's errors quote their input, which may be a secret that was never
// encrypted. None of them is passed on.
package secret

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"

	"filippo.io/age"
	"filippo.io/age/armor"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/base/textfile"
)

const (
	// SizeLimit bounds a secret, and FileLimit its file, which armour makes a third larger.
	SizeLimit = 16 << 20
	FileLimit = 24 << 20

	binaryStart = "age-encryption.org/"
	// listStanza is the type of the stanza that holds the recipients' hash.
	listStanza = "holdfast-recipients"
)

// ErrForeign marks a file that is sound, as far as can be seen, and is encrypted to someone else.
var ErrForeign = errors.New("none of the identities opens it")

// Sealed is an encrypted value with its file, as the record and the journal keep it.
type Sealed struct {
	Key  string `json:"key"`
	File []byte `json:"file"`
}

// Same reports whether two lists hold the same values in the same files.
func Same(a, b []Sealed) bool {
	return slices.EqualFunc(a, b, func(a, b Sealed) bool { return a.Key == b.Key && bytes.Equal(a.File, b.File) })
}

// isArmoured also takes the text as an editor or a checkout on Windows leaves it.
func isArmoured(data []byte) bool {
	return bytes.HasPrefix(bytes.TrimSpace(textfile.TrimBOM(data)), []byte(armor.Header))
}

func isEncrypted(data []byte) bool {
	return bytes.HasPrefix(data, []byte(binaryStart)) || isArmoured(data)
}

// unarmoured returns the file in binary form.
func unarmoured(data []byte) ([]byte, error) {
	if !isArmoured(data) {
		return data, nil
	}
	var tidy bytes.Buffer
	for line := range bytes.Lines(textfile.TrimBOM(data)) {
		line = bytes.TrimSpace(line)
		if len(line) > 0 {
			tidy.Write(line)
			tidy.WriteByte('\n')
		}
	}
	return io.ReadAll(armor.NewReader(&tidy))
}

// Decrypt returns the plain text of the file called name.
func Decrypt(name string, data []byte, identities Identities) ([]byte, error) {
	if _, err := inspect(name, data); err != nil {
		return nil, err
	}
	binary, _ := unarmoured(data) // inspect has done this once
	r, err := age.Decrypt(bytes.NewReader(binary), identities.keys...)
	if _, noMatch := errors.AsType[*age.NoIdentityMatchError](err); noMatch || len(identities.keys) == 0 {
		return nil, fmt.Errorf("%s: %w", name, ErrForeign)
	}
	if err != nil {
		return nil, damaged(name)
	}
	plain, err := io.ReadAll(durable.Limit(r, name+", decrypted,", SizeLimit))
	if _, tooLarge := errors.AsType[*durable.LimitError](err); tooLarge {
		return nil, err
	}
	if err != nil {
		return nil, damaged(name)
	}
	return plain, nil
}

func damaged(name string) error {
	err := fmt.Errorf("%s is damaged or cut short", name)
	return report.Hint(err, "restore it, or write it again with: holdfast secret set %s", report.Quote(name))
}

// Check finds what is wrong with a file without an identity. Damage to the encrypted text itself cannot be seen.
func Check(name string, data []byte) error {
	_, err := inspect(name, data)
	return err
}

// header poses as an identity, so that the library shows it a file's stanzas. It opens nothing.
type header struct {
	stanzas []*age.Stanza
}

func (h *header) Unwrap(stanzas []*age.Stanza) ([]byte, error) {
	h.stanzas = stanzas
	return nil, age.ErrIncorrectIdentity
}

// inspect checks a file's header, and returns the hash of its recipients if it has one.
func inspect(name string, data []byte) (listHash string, err error) {
	if !isEncrypted(data) {
		const hint = "if it is the secret itself, encrypt it with: holdfast secret set %s"
		return "", report.Hint(fmt.Errorf("%s is not in age's format", name), hint, report.Quote(name))
	}
	binary, err := unarmoured(data)
	if err != nil {
		return "", damaged(name)
	}
	var h header
	_, _ = age.Decrypt(bytes.NewReader(binary), &h) // it always fails, but a sound file's stanzas reach h first
	if h.stanzas == nil {
		return "", damaged(name)
	}
	for _, stanza := range h.stanzas {
		if stanza.Type == "scrypt" {
			err := fmt.Errorf("%s is encrypted with a passphrase, which a host cannot type", name)
			return "", report.Hint(err, "encrypt it to recipients with: holdfast secret set %s", report.Quote(name))
		}
		if stanza.Type == listStanza && len(stanza.Args) == 1 {
			listHash = stanza.Args[0]
		}
	}
	return listHash, nil
}

// Encrypt returns a file that each of the recipients can open.
func Encrypt(plain []byte, to Recipients, armoured bool) ([]byte, error) {
	var binary bytes.Buffer
	recipients := slices.Clone(to.keys)
	recipients[0] = stamped{recipients[0], to.hash}
	w, err := age.Encrypt(&binary, recipients...)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", to.Path, err)
	}
	if err := writeAndClose(w, plain); err != nil {
		return nil, err
	}
	if !armoured {
		return binary.Bytes(), nil
	}
	var text bytes.Buffer
	if err := writeAndClose(armor.NewWriter(&text), binary.Bytes()); err != nil {
		return nil, err
	}
	return text.Bytes(), nil
}

// writeAndClose is for a writer that holds nothing but memory, and so needs no closing after a failure.
func writeAndClose(w io.WriteCloser, data []byte) error {
	if _, err := w.Write(data); err != nil {
		return err
	}
	return w.Close()
}

// stamped is a recipient that also writes the hash of the whole list.
type stamped struct {
	age.Recipient
	listHash string
}

// WrapWithLabels keeps the recipient's labels, by which age refuses to mix post-quantum keys with others.
func (s stamped) WrapWithLabels(fileKey []byte) (stanzas []*age.Stanza, labels []string, err error) {
	if labelled, ok := s.Recipient.(age.RecipientWithLabels); ok {
		stanzas, labels, err = labelled.WrapWithLabels(fileKey)
	} else {
		stanzas, err = s.Wrap(fileKey)
	}
	return append(stanzas, &age.Stanza{Type: listStanza, Args: []string{s.listHash}}), labels, err
}
