package bundle

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"aead.dev/minisign"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/base/textfile"
)

const (
	keyLimit = 16 << 10
	// These are the trusted comments of the signatures of an index, a rotation and an order.
	// A bundle's has any other.
	indexComment    = "holdfast feed index"
	rotationComment = "holdfast key rotation"
	orderComment    = "holdfast order"
	signatureLines  = 4
)

// Keys are the public keys whose signatures are accepted.
type Keys struct {
	keys []minisign.PublicKey
	// chain holds the rotations that led to them.
	chain Chain
	// skipped explains key files that could not be used, in case one was needed.
	skipped []error
	// next is what to do about a signature from another key.
	next string
}

// Add trusts the public key in a file.
func (k *Keys) Add(path string) error {
	text, err := durable.ReadFile(path, keyLimit)
	if err != nil {
		return err
	}
	var key minisign.PublicKey
	text = tidy(text)
	err = key.UnmarshalText(text)
	if err != nil || bytes.Count(text, []byte("untrusted comment:")) > 1 {
		return fmt.Errorf("%s does not hold one minisign public key", path)
	}
	k.keys = append(k.keys, key)
	return nil
}

// OpenIndex returns the content of a file that SealIndex made with one of the keys.
func (k Keys) OpenIndex(file []byte) ([]byte, error) {
	content, err := IndexContent(file)
	if err != nil {
		return nil, err
	}
	signature := file[:len(file)-len(content)]
	if err := k.verify(bytes.NewReader(content), signature, indexComment); err != nil {
		return nil, err
	}
	return content, nil
}

// IndexContent returns the content of an index's file, and verifies nothing.
func IndexContent(file []byte) ([]byte, error) {
	lines := bytes.SplitAfterN(file, []byte("\n"), signatureLines+1)
	if len(lines) <= signatureLines {
		return nil, errors.New("not a signed index")
	}
	return lines[signatureLines], nil
}

// ErrUnknownKey marks a signature from a key that is neither trusted nor known to be retired.
var ErrUnknownKey = errors.New("not trusted")

// verify checks a signature that has the given trusted comment or, for "", is a bundle's.
func (k Keys) verify(content io.Reader, signature []byte, comment string) error {
	var s minisign.Signature
	signature = tidy(signature)
	if err := s.UnmarshalText(signature); err != nil {
		return errors.New("bad signature: it is not in minisign's format")
	}
	switch {
	case s.Algorithm != minisign.HashEdDSA:
		err := errors.New("bad signature: it is in minisign's legacy format")
		return report.Hint(err, "sign again with: minisign -S -H")
	case comment == orderComment && s.TrustedComment != comment:
		return errors.New("bad signature: it was not made for an order")
	case comment == "" && s.TrustedComment == orderComment:
		return errors.New("bad signature: it was made for an order, not for a bundle")
	case comment != "" && s.TrustedComment != comment:
		return errors.New("bad signature: it was not made for a feed's index")
	case comment == "" && (s.TrustedComment == indexComment || s.TrustedComment == rotationComment):
		return errors.New("bad signature: it was made for a feed's index, not for a bundle")
	}
	for _, key := range k.keys {
		if key.ID() != s.KeyID {
			continue
		}
		r := minisign.NewReader(content)
		if _, err := io.Copy(io.Discard, r); err != nil {
			return err
		}
		if !r.Verify(key, signature) {
			return errors.New("bad signature: the file was changed or cut short after it was signed")
		}
		return nil
	}
	return k.untrusted(s.KeyID)
}

// untrusted returns the error for a signature from a key that is not among these.
func (k Keys) untrusted(id uint64) error {
	for _, l := range k.chain.links {
		if l.From.ID() == id {
			const next = "sign with the new key; if you did, a cache is behind, or someone else has the old one"
			return report.Hint(fmt.Errorf("bad signature: %w", k.chain.retiredError(l.From)), next)
		}
	}
	unknown := fmt.Errorf("bad signature: it is from key %s, which is %w", keyID(id), ErrUnknownKey)
	unknown = report.Hint(unknown, "%s", k.next)
	return errors.Join(append([]error{unknown}, k.skipped...)...)
}

// tidy undoes what editors and pasting do to a key or a signature. Spaces that
// end a trusted comment are signed, and stay.
func tidy(text []byte) []byte {
	var clean []byte
	for line := range bytes.Lines(textfile.TrimBOM(text)) {
		line = bytes.TrimLeft(bytes.TrimRight(line, "\r\n"), " \t")
		if !bytes.Contains(line, []byte("trusted comment: ")) {
			line = bytes.TrimSpace(line)
		}
		if len(line) > 0 {
			clean = append(clean, line...)
			clean = append(clean, '\n')
		}
	}
	return clean
}

func keyID(id uint64) string { return fmt.Sprintf("%016X", id) }

func publicFile(key minisign.PublicKey) []byte {
	return fmt.Appendf(nil, "untrusted comment: minisign public key %s\n%s\n", keyID(key.ID()), key)
}
