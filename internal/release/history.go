package release

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/base/textfile"
	"holdfast/internal/release/manifest"
)

// History maps each path that a release has had to the hashes of its versions.
type History map[string][]string

type historyFile struct {
	Format int     `json:"format"`
	Files  History `json:"files"`
}

// Has reports whether sum is a version of the file at name.
func (h History) Has(name, sum string) bool { return slices.Contains(h[name], sum) }

// add leaves out the files that describe a release, which change with every
// commit, and names that JSON cannot spell.
func (h History) add(name, sum string) bool {
	if Describes(name) || !utf8.ValidString(name) || h.Has(name, sum) {
		return false
	}
	h[name] = append(h[name], sum)
	return true
}

// ReadHistory reads the history in dir. If there is none, the error is fs.ErrNotExist.
func ReadHistory(dir string) (History, error) {
	name := filepath.Join(dir, HistoryName)
	data, err := durable.ReadFile(name, ListLimit)
	if err != nil {
		return nil, err
	}
	h, ok := parseHistory(data)
	if !ok {
		const next = "in the release source, remove %s and run: holdfast release history"
		return nil, report.Hint(fmt.Errorf("%s is malformed", name), next, HistoryName)
	}
	return h, nil
}

// parseHistory does not pass on the decoder's own message, which can quote the file.
func parseHistory(data []byte) (h History, ok bool) {
	var file historyFile
	if err := json.Unmarshal(textfile.TrimBOM(data), &file); err != nil || file.Files == nil {
		return nil, false
	}
	for _, sums := range file.Files {
		for i := range sums {
			sums[i] = strings.ToLower(sums[i])
			if !isHash(sums[i]) {
				return nil, false
			}
		}
	}
	return file.Files, true
}

// UpdateHistory adds to the history in source each version that git or the
// working tree has, and returns the paths that gained one. Nothing is ever
// dropped, so a shallow clone or a rewritten branch cannot shorten it.
func UpdateHistory(ctx context.Context, source string) (added []string, err error) {
	if _, err := ReadManifest(source); err != nil {
		return nil, err
	}
	h, err := ReadHistory(source)
	if errors.Is(err, fs.ErrNotExist) {
		h = History{}
	} else if err != nil {
		return nil, err
	}
	versions, err := sourceVersions(ctx, source)
	if err != nil {
		return nil, err
	}
	added = h.merge(versions)
	if len(added) == 0 {
		return added, nil
	}
	for _, sums := range h {
		slices.Sort(sums)
	}
	data, err := json.MarshalIndent(historyFile{1, h}, "", "  ")
	if err != nil {
		return nil, err
	}
	return added, durable.WriteFile(filepath.Join(source, HistoryName), append(data, '\n'), 0o644)
}

// CheckHistory refuses a history that lacks a version. A source may go without one.
func CheckHistory(ctx context.Context, source string) error {
	h, err := ReadHistory(source)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	versions, err := sourceVersions(ctx, source)
	if errors.Is(err, ErrNoGit) || errors.Is(err, exec.ErrNotFound) {
		// An exported tree can still be held to the files that it lists, but
		// for the manifest, whose tag may have been filled in.
		delete(h, manifest.FileName)
		versions = History{}
		err = versions.addFiles(source, slices.Collect(maps.Keys(h)))
	}
	if err != nil {
		return err
	}
	if missing := h.merge(versions); len(missing) > 0 {
		name := filepath.Join(source, HistoryName)
		err := fmt.Errorf("%s is out of date: it lacks a version of %s", name, List(missing))
		return report.Hint(err, "update it, and commit the result: holdfast release history %s", report.Quote(source))
	}
	return nil
}

// sourceVersions includes the working tree, so that an edit and its history can go in one commit.
func sourceVersions(ctx context.Context, source string) (History, error) {
	h, err := gitHistory(ctx, source)
	if err != nil {
		return nil, err
	}
	names, err := gitOutput(ctx, source, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
	if err != nil {
		return nil, err
	}
	return h, h.addFiles(source, strings.Split(string(names), "\x00"))
}

func (h History) addFiles(source string, names []string) error {
	for _, name := range names {
		if !filepath.IsLocal(name) {
			continue
		}
		sum, err := HashFile(filepath.Join(source, name))
		if err == nil {
			h.add(name, sum)
		} else if !Absent(err) && !errors.Is(err, durable.ErrNotRegular) {
			return err
		}
	}
	return nil
}

// merge adds other to h, and returns the paths that gained a version.
func (h History) merge(other History) []string {
	gained := []string{}
	for name, sums := range other {
		for _, sum := range sums {
			if h.add(name, sum) {
				gained = append(gained, name)
			}
		}
	}
	slices.Sort(gained)
	return slices.Compact(gained)
}
