package bundle

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"aead.dev/minisign"
)

// SealOrder returns an order for a host in the form of an index: the four lines of its signature, then content.
func (k SecretKey) SealOrder(content []byte) []byte {
	return append(k.sign(bytes.NewReader(content), orderComment), content...)
}

// OpenOrder returns the content of a file that SealOrder made with one of the keys, and that key's id.
func (k Keys) OpenOrder(file []byte) (content []byte, signer string, err error) {
	content, err = IndexContent(file)
	if err != nil {
		return nil, "", errors.New("it has no signature")
	}
	signature := file[:len(file)-len(content)]
	if err := k.verify(bytes.NewReader(content), signature, orderComment); err != nil {
		return nil, "", err
	}
	var parsed minisign.Signature
	err = parsed.UnmarshalText(tidy(signature))
	return content, keyID(parsed.KeyID), err
}

// Accepts reports whether the key with that id is among these.
func (k Keys) Accepts(id string) bool {
	return slices.ContainsFunc(k.keys, func(key minisign.PublicKey) bool { return keyID(key.ID()) == id })
}

// ParseKeys undoes Current.
func ParseKeys(lines []string) (k Keys, err error) {
	for _, line := range lines {
		var key minisign.PublicKey
		if err := key.UnmarshalText([]byte(line)); err != nil {
			return Keys{}, fmt.Errorf("%q is not a minisign public key", line)
		}
		k.keys = append(k.keys, key)
	}
	return k, nil
}
