package uplink

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/envfile"
	"holdfast/internal/base/layout"
)

// convergeWait is how long an enrolment waits for a converge, which may write state.env too.
const convergeWait = 10 * time.Second

// stateFile is a host's state.env.
type stateFile struct {
	path   string
	data   []byte
	values map[string]string
}

func readState(host layout.Layout) (s stateFile, err error) {
	if s.path, err = host.Resolve(layout.EtcDir + "/state.env"); err != nil {
		return s, err
	}
	s.data, err = durable.ReadFile(s.path, envfile.SizeLimit)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return s, err
	}
	s.values, err = envfile.Parse(s.path, s.data)
	return s, err
}

func (s stateFile) lacking(first map[string]string) map[string]string {
	lacking := maps.Clone(first)
	maps.DeleteFunc(lacking, func(key, _ string) bool {
		_, has := s.values[key]
		return has
	})
	return lacking
}

// addFirstValues gives a host those of an invitation's values for which it has none. It replaces
// no value, since nothing would undo that if it broke a service.
func addFirstValues(ctx context.Context, host layout.Layout, first map[string]string) error {
	if len(first) == 0 {
		return nil
	}
	s, err := readState(host)
	if err != nil || len(s.lacking(first)) == 0 {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, convergeWait)
	defer cancel()
	unlock, err := durable.Lock(ctx, host.ConvergeLock())
	if err != nil {
		return err
	}
	defer unlock()
	if s, err = readState(host); err != nil {
		return err
	}
	data, err := envfile.Set(s.path, s.data, s.lacking(first))
	if err != nil {
		return err
	}
	mode := fs.FileMode(0o600)
	if info, err := os.Stat(s.path); err == nil {
		mode = info.Mode().Perm()
	}
	return durable.WriteWithDirs(s.path, data, mode)
}

// KeptValues returns the keys for which the host has another value than an invitation gives.
func KeptValues(host layout.Layout, first map[string]string) (keys []string) {
	s, _ := readState(host) // the enrolment has just read it
	for _, key := range slices.Sorted(maps.Keys(first)) {
		if s.values[key] != first[key] {
			keys = append(keys, key)
		}
	}
	return keys
}
