package secret

import (
	"strings"
	"testing"

	"filippo.io/age"
)

// A file that has been tampered with opens to its own text or not at all, and no message quotes it.
func FuzzDecrypt(f *testing.F) {
	const plain = "zqxj"
	key, err := age.GenerateX25519Identity()
	if err != nil {
		f.Fatal(err)
	}
	for _, armoured := range []bool{false, true} {
		file, err := Encrypt([]byte(plain), Recipients{keys: []age.Recipient{key.Recipient()}, hash: "h"}, armoured)
		if err != nil {
			f.Fatal(err)
		}
		for end := len(file); end >= 0; end -= 7 {
			f.Add(file[:end])
			f.Add(append(file[:end:end], plain+"\n"...))
		}
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		got, err := Decrypt("f", file, Identities{keys: []age.Identity{key}})
		if err == nil && string(got) != plain || err != nil && strings.Contains(err.Error(), plain) {
			t.Errorf("got %q, %v", got, err)
		}
	})
}
