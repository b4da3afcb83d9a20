package footprint

import (
	"archive/zip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/base/stored"
)

const (
	// fileLimit bounds one copied file, and copiesLimit those of one footprint together.
	fileLimit   = 32 << 20
	copiesLimit = 256 << 20
	// neighbourLimit bounds one that only lies beside the files of the packages.
	neighbourLimit = 8 << 20
	// indexLimit bounds the index.
	indexLimit = 256 << 20

	indexName = "index.json"
)

// archive is an opened footprint file. It stays readable when the file is replaced.
type archive struct {
	*zip.ReadCloser
	members map[string]*zip.File
}

func openArchive(path string) (*archive, error) {
	reader, err := zip.OpenReader(path)
	if err != nil {
		return nil, err
	}
	a := &archive{reader, map[string]*zip.File{}}
	for _, member := range reader.File {
		a.members[member.Name] = member
	}
	return a, nil
}

func (a *archive) read(name string, limit int64) ([]byte, error) {
	member := a.members[name]
	if member == nil {
		return nil, fs.ErrNotExist
	}
	content, err := member.Open()
	if err != nil {
		return nil, err
	}
	defer content.Close()
	return io.ReadAll(durable.Limit(content, name, limit))
}

// Load reads the footprint in a file. After an error, it returns the footprint of no run.
func Load(path string) (*Footprint, error) {
	a, err := openArchive(path)
	if err != nil {
		return &Footprint{}, err
	}
	f := &Footprint{archives: []*archive{a}}
	index, err := a.read(indexName, indexLimit)
	if err == nil {
		err = stored.Unmarshal(index, f)
	}
	if err != nil {
		f.Close()
		return &Footprint{}, fmt.Errorf("%s is damaged: %s", path, err.Error())
	}
	return f, nil
}

// Close closes the files that hold the footprint's copies.
func (f *Footprint) Close() {
	for _, a := range f.archives {
		_ = a.Close() // it was only read
	}
}

// content returns the bytes that a file had in a state, or false if there is no copy of them.
func (f *Footprint) content(e entry) ([]byte, bool) {
	if e.Size == 0 {
		return nil, true
	}
	for _, a := range f.archives {
		if data, err := a.read(e.Sum, fileLimit); err == nil {
			return data, true
		}
	}
	return nil, false
}

// needed returns the states whose bytes a later run may have to write or to read.
func (f *Footprint) needed(rules *Rules) (states []entry) {
	for _, path := range slices.Sorted(maps.Keys(f.Steps)) {
		for _, s := range f.Steps[path] {
			states = append(states, s.Before)
			if rules.Tables[path] != nil {
				states = append(states, s.After)
			}
		}
	}
	return states
}

// Store writes the footprint to a file, with the copies that it needs.
func (f *Footprint) Store(ctx context.Context, rules *Rules, path string) error {
	return f.store(ctx, rules, path, nil, nil)
}

// store is Store that also copies the given paths of the host, whose states are in seen.
func (f *Footprint) store(ctx context.Context, rules *Rules, path string, live []string, seen image) error {
	if err := durable.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	reader, writer := io.Pipe()
	packed := make(chan struct{})
	go func() {
		defer close(packed)
		_ = writer.CloseWithError(f.pack(ctx, rules, writer, live, seen)) // it never fails
	}()
	err := durable.Replace(path, reader, 0o600)
	_ = reader.Close() // this ends a pack that still writes
	<-packed
	if err != nil {
		return fmt.Errorf("keep the way back from a change of packages: %w", err)
	}
	return nil
}

func (f *Footprint) pack(ctx context.Context, rules *Rules, to io.Writer, live []string, seen image) error {
	p := packer{Writer: zip.NewWriter(to), has: map[string]bool{"": true}}
	index, err := stored.Marshal(f)
	if err != nil {
		return err
	}
	p.add(indexName, index)
	for _, e := range f.needed(rules) {
		if p.wants(e) {
			data, _ := f.content(e)
			p.addCopy(e, data)
		}
	}
	for _, path := range live {
		if e := seen[path]; p.wants(e) {
			report.Step(ctx, "copying files", lookLimit)
			data, _ := durable.ReadFile(path, fileLimit) // a file with no copy is reported if it cannot go back
			p.addCopy(e, data)
		}
	}
	return errors.Join(p.err, p.Close())
}

// packer writes an archive, and remembers its first failure.
type packer struct {
	*zip.Writer
	has    map[string]bool
	copied int64
	err    error
}

func (p *packer) wants(e entry) bool {
	return p.err == nil && !p.has[e.Sum] && e.Size <= fileLimit && p.copied+e.Size <= copiesLimit
}

// addCopy adds the bytes of a state, unless the file has changed since it was looked at.
func (p *packer) addCopy(e entry, data []byte) {
	if sumOf(data) == e.Sum {
		p.has[e.Sum] = true
		p.copied += e.Size
		p.add(e.Sum, data)
	}
}

func (p *packer) add(name string, data []byte) {
	member, err := p.CreateHeader(&zip.FileHeader{Name: name, Method: zip.Store})
	if err == nil {
		_, err = member.Write(data)
	}
	p.err = errors.Join(p.err, err)
}
