package values

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/envfile"
	"holdfast/internal/base/layout"
)

// state is state.env: as it was read, and with the values that it is to hold.
type state struct {
	path   string
	data   []byte
	read   map[string]string
	values map[string]string
}

func readState(ctx context.Context, host layout.Layout) (*state, error) {
	path, err := host.Resolve(layout.EtcDir + "/state.env")
	if err != nil {
		return nil, err
	}
	s := &state{path: path, values: map[string]string{}}
	s.data, err = durable.ReadSettled(ctx, path, envfile.SizeLimit)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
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
	changed := map[string]string{}
	for key, text := range s.state.values {
		if was, ok := s.state.read[key]; !ok || was != text {
			changed[key] = text
		}
	}
	data, err := envfile.Set(s.state.path, s.state.data, changed)
	return StateEdit{Path: s.state.path, Old: s.state.data, New: data, Keys: slices.Sorted(maps.Keys(changed))}, err
}
