package values

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/envfile"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/base/textfile"
)

// SecretsDir is where the host keeps its secrets, one file for each.
const SecretsDir = layout.EtcDir + "/secrets"

// SecretEdit is new content for a secret's file.
type SecretEdit struct {
	Path string
	Data []byte
}

// SecretEdits returns the files that must be written to make Edits.Secrets last.
func (s *Set) SecretEdits() []SecretEdit { return s.secretEdits }

// readSecrets takes the edits, then reads secrets/ and then the unit's
// credentials, which the command line finds where systemd puts them.
func (s *Set) readSecrets(ctx context.Context, edits map[string][]byte) (map[string]string, error) {
	secrets := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(edits)) {
		if err := s.editSecret(key, edits[key]); err != nil {
			return nil, err
		}
		text, err := secretText("the new "+key, edits[key])
		if err != nil {
			return nil, err
		}
		secrets[key] = text
	}
	credentials := os.Getenv("CREDENTIALS_DIRECTORY")
	if credentials == "" {
		credentials = s.host.Path("/run/credentials/holdfast.service")
	}
	for _, dir := range []string{s.host.Path(SecretsDir), credentials} {
		if err := addSecretsIn(ctx, dir, secrets); err != nil {
			return nil, err
		}
	}
	return secrets, nil
}

// addSecretsIn reads the files of a directory, for the keys that have no secret yet.
func addSecretsIn(ctx context.Context, dir string, secrets map[string]string) error {
	files, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, file := range files {
		key := strings.ToUpper(file.Name())
		if _, seen := secrets[key]; seen || !envfile.ValidKey(key) || file.IsDir() {
			continue
		}
		path := filepath.Join(dir, file.Name())
		data, err := durable.ReadSettled(ctx, path, envfile.SizeLimit)
		if err != nil {
			return err
		}
		secrets[key], err = secretText(path, data)
		if err != nil {
			return err
		}
	}
	return nil
}

// editSecret aims an edit at the file that the key is read from, in whatever letter case that is.
func (s *Set) editSecret(key string, data []byte) error {
	if err := s.settable(key); err != nil {
		return err
	}
	name := key
	files, _ := os.ReadDir(s.host.Path(SecretsDir)) // reading the other secrets reports a failure
	for _, file := range files {
		if strings.ToUpper(file.Name()) == key && !file.IsDir() {
			name = file.Name()
			break
		}
	}
	path, err := s.host.Resolve(SecretsDir + "/" + name)
	s.secretEdits = append(s.secretEdits, SecretEdit{path, data})
	return err
}

// secretText drops what an editor or echo adds, which is not part of the secret.
func secretText(name string, data []byte) (string, error) {
	if textfile.IsUTF16LE(data) && bytes.HasSuffix(data, []byte{0}) {
		return "", report.Hint(fmt.Errorf("%s is UTF-16", name), "save it as UTF-8")
	}
	text := strings.ReplaceAll(string(textfile.TrimBOM(data)), "\r\n", "\n")
	return strings.TrimRight(text, "\r\n"), nil
}
