package values

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"holdfast/internal/durable"
	"holdfast/internal/envfile"
	"holdfast/internal/layout"
	"holdfast/internal/report"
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
		err := s.editSecret(key, edits[key])
		if err == nil {
			secrets[key], err = secretText("the new "+key, edits[key])
		}
		if err != nil {
			return nil, err
		}
	}
	for _, dir := range []string{s.host.Path(SecretsDir), cmp.Or(os.Getenv("CREDENTIALS_DIRECTORY"), s.host.Path("/run/credentials/holdfast.service"))} {
		files, err := os.ReadDir(dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, file := range files {
			key, path := strings.ToUpper(file.Name()), filepath.Join(dir, file.Name())
			if _, seen := secrets[key]; seen || !envfile.ValidKey(key) || file.IsDir() {
				continue
			}
			data, err := durable.ReadSettled(ctx, path, envfile.SizeLimit)
			if err == nil {
				secrets[key], err = secretText(path, data)
			}
			if err != nil {
				return nil, err
			}
		}
	}
	return secrets, nil
}

// editSecret aims an edit at the file that the key is read from, in whatever letter case that is.
func (s *Set) editSecret(key string, data []byte) error {
	if err := s.settable(key); err != nil {
		return err
	}
	name := key
	files, _ := os.ReadDir(s.host.Path(SecretsDir)) // reading the other secrets reports a failure
	if i := slices.IndexFunc(files, func(f fs.DirEntry) bool { return strings.ToUpper(f.Name()) == key && !f.IsDir() }); i >= 0 {
		name = files[i].Name()
	}
	path, err := s.host.Resolve(SecretsDir + "/" + name)
	s.secretEdits = append(s.secretEdits, SecretEdit{path, data})
	return err
}

// secretText drops what an editor or echo adds, which is not part of the secret.
func secretText(name string, data []byte) (string, error) {
	if bytes.HasPrefix(data, []byte("\xff\xfe")) && bytes.HasSuffix(data, []byte{0}) {
		return "", report.Hint(fmt.Errorf("%s is UTF-16", name), "save it as UTF-8")
	}
	text := strings.ReplaceAll(strings.TrimPrefix(string(data), "\ufeff"), "\r\n", "\n")
	return strings.TrimRight(text, "\r\n"), nil
}
