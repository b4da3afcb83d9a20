package values

import (
	"bytes"
	"cmp"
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

// state is state.env: as it was read, and with the values that it is to hold.
type state struct {
	path   string
	data   []byte
	read   map[string]string
	values map[string]string
}

func readState(host layout.Layout) (*state, error) {
	path, err := host.Resolve(layout.EtcDir + "/state.env")
	if err != nil {
		return nil, err
	}
	s := &state{path: path, values: map[string]string{}}
	if s.data, err = durable.ReadFile(path, envfile.SizeLimit); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	s.read, err = envfile.Parse(path, s.data)
	maps.Copy(s.values, s.read)
	return s, err
}

// StateEdit is a change to state.env.
type StateEdit struct {
	Path     string
	Old, New []byte
	Keys     []string
}

// StateEdit returns what state.env must become to hold the edits, the probed
// values and the derived ones. Keys is empty if it already does.
func (s *Set) StateEdit() (StateEdit, error) {
	changed := maps.Clone(s.state.values)
	maps.DeleteFunc(changed, func(key, text string) bool {
		was, ok := s.state.read[key]
		return ok && was == text
	})
	data, err := envfile.Set(s.state.path, s.state.data, changed)
	return StateEdit{Path: s.state.path, Old: s.state.data, New: data, Keys: slices.Sorted(maps.Keys(changed))}, err
}

// readSecrets reads secrets/ and then the unit's credentials, which the command
// line finds where systemd puts them.
func readSecrets(host layout.Layout) (map[string]string, error) {
	secrets := map[string]string{}
	for _, dir := range []string{host.Etc("secrets"), cmp.Or(os.Getenv("CREDENTIALS_DIRECTORY"), host.Path("/run/credentials/holdfast.service"))} {
		files, err := os.ReadDir(dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, file := range files {
			key := strings.ToUpper(file.Name())
			if _, seen := secrets[key]; seen || !envfile.ValidKey(key) || file.IsDir() {
				continue
			}
			data, err := durable.ReadFile(filepath.Join(dir, file.Name()), envfile.SizeLimit)
			if err != nil {
				return nil, err
			}
			if bytes.HasPrefix(data, []byte("\xff\xfe")) && bytes.HasSuffix(data, []byte{0}) {
				return nil, report.Hint(fmt.Errorf("%s is UTF-16", filepath.Join(dir, file.Name())), "save it as UTF-8")
			}
			// What an editor or echo adds is not part of the secret.
			text := strings.ReplaceAll(strings.TrimPrefix(string(data), "\ufeff"), "\r\n", "\n")
			secrets[key] = strings.TrimRight(text, "\r\n")
		}
	}
	return secrets, nil
}
