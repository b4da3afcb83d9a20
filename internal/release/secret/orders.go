package secret

import (
	"context"
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"strings"

	"filippo.io/age"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
)

// OneRecipient reads a recipient that comes from elsewhere than a file.
func OneRecipient(text string) (Recipients, error) {
	if strings.ContainsAny(text, "# \t\r\n") {
		text = "" // the library would skip a comment, and take the first of several lines
	}
	key, err := parseRecipient(strings.ToLower(text))
	if err != nil {
		return Recipients{}, err
	}
	return Recipients{Path: "the recipient", keys: []age.Recipient{key}, hash: shortHash(text)}, nil
}

func shortHash(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text)))[:12] }

// Grant gives a host a file of identities, and returns their recipients. The same file again adds nothing.
func Grant(host layout.Layout, file []byte) (recipients []string, err error) {
	var ids Identities
	if err := ids.Parse("the granted file", file); err != nil {
		return nil, err
	}
	dir := host.Path(IdentitiesDir)
	if err := durable.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	name := "granted-" + shortHash(strings.Join(ids.Recipients, "\n")) + ".key"
	return ids.Recipients, durable.WriteFile(filepath.Join(dir, name), file, 0o600)
}

// Readable lists the encrypted files below dir that the identities open, by their paths in it.
func Readable(ctx context.Context, dir string, identities Identities) (names []string) {
	paths, _ := EncryptedFiles(ctx, dir) // a version may be deleted meanwhile
	for _, path := range paths {
		data, err := durable.ReadFile(path, FileLimit)
		if err != nil {
			continue
		}
		if _, err := Decrypt(path, data, identities); err == nil {
			names = append(names, strings.TrimPrefix(path, filepath.Clean(dir)+"/"))
		}
	}
	return names
}
