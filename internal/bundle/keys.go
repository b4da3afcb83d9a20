package bundle

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"aead.dev/minisign"

	"holdfast/internal/durable"
	"holdfast/internal/layout"
	"holdfast/internal/report"
)

const (
	keyLimit = 16 << 10
	// indexComment is the trusted comment of an index's signature, and of no bundle's.
	indexComment   = "holdfast feed index"
	signatureLines = 4
)

// Keys are the public keys whose signatures are accepted.
type Keys struct {
	keys []minisign.PublicKey
	// skipped explains key files that could not be used, in case one was needed.
	skipped []error
	// next is what to do about a signature from another key.
	next string
}

// TrustedKeys reads the host's keys/*.pub. A damaged file does not take the
// other keys with it; it is named when a signature finds no key.
func TrustedKeys(host layout.Layout) (Keys, error) {
	dir := host.Etc("keys")
	k := Keys{next: fmt.Sprintf("if you trust that key, copy its .pub file into %s", dir)}
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return k, err
	}
	for _, e := range entries {
		// A hidden name is an editor's, or a converge's staged or kept file.
		if name := e.Name(); strings.EqualFold(filepath.Ext(name), ".pub") && name[0] != '.' {
			if err := k.Add(filepath.Join(dir, name)); err != nil {
				k.skipped = append(k.skipped, err)
			}
		}
	}
	return k, nil
}

// Add trusts the public key in a file.
func (k *Keys) Add(path string) error {
	text, err := durable.ReadFile(path, keyLimit)
	if err != nil {
		return err
	}
	var key minisign.PublicKey
	if text = tidy(text); key.UnmarshalText(text) != nil || bytes.Count(text, []byte("untrusted comment:")) > 1 {
		return fmt.Errorf("%s does not hold one minisign public key", path)
	}
	k.keys = append(k.keys, key)
	return nil
}

// OpenIndex returns the content of a file that SealIndex made with one of the keys.
func (k Keys) OpenIndex(file []byte) ([]byte, error) {
	lines := bytes.SplitAfterN(file, []byte("\n"), signatureLines+1)
	if len(lines) <= signatureLines {
		return nil, errors.New("not a signed index")
	}
	content := lines[signatureLines]
	if err := k.verify(bytes.NewReader(content), file[:len(file)-len(content)], true); err != nil {
		return nil, err
	}
	return content, nil
}

func (k Keys) verify(content io.Reader, signature []byte, index bool) error {
	var s minisign.Signature
	signature = tidy(signature)
	switch {
	case s.UnmarshalText(signature) != nil:
		return errors.New("bad signature: it is not in minisign's format")
	case s.Algorithm != minisign.HashEdDSA:
		return report.Hint(errors.New("bad signature: it is in minisign's legacy format"), "sign again with: minisign -S -H")
	case index && s.TrustedComment != indexComment:
		return errors.New("bad signature: it was not made for a feed's index")
	case !index && s.TrustedComment == indexComment:
		return errors.New("bad signature: it was made for a feed's index, not for a bundle")
	}
	for _, key := range k.keys {
		if key.ID() != s.KeyID {
			continue
		}
		r := minisign.NewReader(content)
		if _, err := io.Copy(io.Discard, r); err != nil || r.Verify(key, signature) {
			return err
		}
		return errors.New("bad signature: the file was changed or cut short after it was signed")
	}
	unknown := report.Hint(fmt.Errorf("bad signature: it is from key %s, which is not trusted", keyID(s.KeyID)), "%s", k.next)
	return errors.Join(append([]error{unknown}, k.skipped...)...)
}

// tidy undoes what editors and pasting do to a key or a signature. Spaces that
// end a trusted comment are signed, and stay.
func tidy(text []byte) []byte {
	var clean []byte
	for line := range bytes.Lines(bytes.TrimPrefix(text, []byte("\ufeff"))) {
		line = bytes.TrimLeft(bytes.TrimRight(line, "\r\n"), " \t")
		if !bytes.Contains(line, []byte("trusted comment: ")) {
			line = bytes.TrimSpace(line)
		}
		if len(line) > 0 {
			clean = append(append(clean, line...), '\n')
		}
	}
	return clean
}

func keyID(id uint64) string { return fmt.Sprintf("%016X", id) }
