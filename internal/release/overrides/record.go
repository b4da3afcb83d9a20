package overrides

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"syscall"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/release"
)

const (
	recordName = "overrides.json"
	basesName  = "override-bases"
	// recordLimit bounds the record and the import's.
	recordLimit = 64 << 20
	// unknownBase is the base of an import that was made from some earlier version of its file.
	unknownBase = "unknown"
)

// record is overrides.json, with the copies of the bases beside it.
type record struct {
	Format    int              `json:"format"`
	Overrides map[string]entry `json:"overrides"`

	host    layout.Layout
	damaged bool
	// blocked says that what lies at the record's path cannot be replaced by a file.
	blocked  bool
	findings []report.Finding
}

type entry struct {
	Hash string `json:"hash"`
	// Base is empty if the release had no such file. It changes only with Hash,
	// so staleness is a comparison, and no upgrade or rollback can set or clear it.
	Base string `json:"base"`
	// Surfaces used the override in the last converge, and Gates are those of them that are gates.
	Surfaces []string `json:"surfaces"`
	Gates    []string `json:"gates"`
}

// readRecord fails only for a user to whom the record does not belong.
func readRecord(host layout.Layout) (record, error) {
	r := record{host: host}
	name := host.State(recordName)
	data, err := durable.ReadFile(name, recordLimit)
	if errors.Is(err, fs.ErrNotExist) {
		return r, nil
	}
	if err == nil {
		if err := json.Unmarshal(data, &r); err == nil && r.sound() {
			return r, nil
		}
	}
	info, statErr := os.Lstat(name)
	isOurs := statErr == nil && int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid()
	if errors.Is(err, fs.ErrPermission) && !isOurs {
		return r, err
	}
	blocked := statErr != nil || !info.Mode().IsRegular()
	finding := report.Warnf("overrides-record-damaged", "%s is damaged; every override is still used", name)
	if blocked {
		finding = finding.Then("remove it, and the next converge writes a new one")
	} else {
		finding = finding.Then("a converge writes it anew; then look over: holdfast overrides list")
	}
	return record{host: host, damaged: true, blocked: blocked, findings: []report.Finding{finding}}, nil
}

func (r *record) sound() bool {
	for name, e := range r.Overrides {
		if !fs.ValidPath(name) || e.Hash == "" {
			return false
		}
	}
	return r.Overrides != nil
}

// base returns the hash of the file that the override, as it now is, was made
// from. There is none on record for one that is new or has been edited.
func (r *record) base(name, hash string) (base string, ok bool) {
	if e, ok := r.Overrides[name]; ok {
		return e.Base, e.Hash == hash
	}
	if !r.damaged {
		return "", false
	}
	// The copy outlives a damaged record, and so keeps a stale flag.
	base, err := release.HashFile(r.basePath(name))
	return base, err == nil
}

// basePath is made from the name, since a base's hash may be the override's too.
func (r *record) basePath(name string) string {
	return r.host.State(basesName, release.Hash([]byte(name)))
}

// readBase returns the copy of name's base, if it is there and has that hash.
func (r *record) readBase(name, base string) (data []byte, ok bool) {
	if base == "" {
		return nil, true
	}
	data, err := durable.ReadFile(r.basePath(name), SizeLimit)
	return data, err == nil && release.Hash(data) == base
}

// keepBase returns the write, if one is needed, that makes data the copy of name's base.
func (r *record) keepBase(name string, data []byte) []Write {
	if _, ok := r.readBase(name, release.Hash(data)); ok {
		return nil
	}
	return []Write{{Path: r.basePath(name), Data: data, Mode: 0o600}}
}

// writes returns what makes next the record, and drops the copies that it no longer needs.
func (r *record) writes(next map[string]entry) []Write {
	if r.blocked || r.alreadySays(next) {
		return nil
	}
	needed := map[string]bool{}
	for name, e := range next {
		if e.Base != "" {
			needed[r.basePath(name)] = true
		}
	}
	var writes []Write
	copies, _ := os.ReadDir(r.host.State(basesName)) // what cannot be listed is only left behind
	for _, c := range copies {
		file := r.host.State(basesName, c.Name())
		if c.Type().IsRegular() && c.Name()[0] != '.' && !needed[file] {
			writes = append(writes, Write{Path: file, Remove: true})
		}
	}
	data := encode(record{Format: 1, Overrides: next})
	return append(writes, Write{Path: r.host.State(recordName), Data: data, Mode: 0o600})
}

// alreadySays compares like with like, which leaves alone the fields that a later program added.
func (r *record) alreadySays(next map[string]entry) bool {
	if r.damaged {
		return false
	}
	bothEmpty := len(next) == 0 && len(r.Overrides) == 0
	return bothEmpty || bytes.Equal(encode(next), encode(r.Overrides))
}

func encode(v any) []byte {
	data, _ := json.MarshalIndent(v, "", "  ") // strings, and maps and lists of them, cannot fail
	return append(data, '\n')
}

// shippedHash returns the hash of the release's file at name, or "" if it has none.
func (s *Set) shippedHash(name string) (string, error) {
	sum, err := release.HashFile(s.rel.Path(name))
	if release.Absent(err) || errors.Is(err, durable.ErrNotRegular) {
		return "", nil
	}
	return sum, err
}
