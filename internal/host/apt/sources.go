package apt

import (
	"archive/tar"
	"context"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
)

func refreshLists(ctx context.Context) error {
	return aptGet(downloadTimeout, options("APT::Update::Error-Mode=any", "quiet=2"), []string{"update"}).Run(ctx)
}

// sourcesPath returns the file that holds what sourcesDigest gave when holdfast last refreshed apt's lists.
func (h *Host) sourcesPath() string { return filepath.Join(h.Store, "sources") }

// sourcesDigest stands for the sources and keys that the release manages. It is "" if there are none.
func (h *Host) sourcesDigest() string {
	var parts []string
	for _, path := range slices.Sorted(maps.Keys(h.Managed())) {
		if layout.IsPackageSource(path) {
			text, _ := readText(path) // a directory has none
			parts = append(parts, path, text)
		}
	}
	if len(parts) == 0 {
		return ""
	}
	return shortHash(parts...)
}

// repository is one that apt's sources name.
type repository struct {
	// namedIn is the file of sources that has it, and read says that apt has a list of it.
	namedIn string
	read    bool
}

// repositories returns them by their address and suite.
func repositories(ctx context.Context) (map[string]repository, error) {
	// Without --no-release-info, apt would read all its lists, and leave out those that it lacks.
	const format = "$(SOURCESENTRY)\t$(REPO_URI) $(RELEASE)\t$(FILENAME)"
	args := []string{"apt-get", "indextargets", "--no-release-info", "--format", format, "Created-By: Packages"}
	out, err := command(queryTimeout, args...).Output(ctx)
	all := map[string]repository{}
	for line := range strings.Lines(string(out)) {
		entry, rest, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "\t")
		name, list, _ := strings.Cut(rest, "\t")
		file, _, _ := strings.Cut(entry, ":")
		all[name] = repository{namedIn: file, read: all[name].read || hasList(list)}
	}
	return all, err
}

func hasNoSources(ctx context.Context) bool {
	all, err := repositories(ctx)
	return err == nil && len(all) == 0
}

// unreadSources returns the files that name a repository of which apt has no list.
func unreadSources(ctx context.Context) (files []string, err error) {
	all, err := repositories(ctx)
	for _, r := range all {
		if !r.read {
			files = append(files, r.namedIn)
		}
	}
	slices.Sort(files)
	return files, err
}

// hasList reports whether apt keeps a list, with any of its compressions.
func hasList(path string) bool {
	endings := []string{"", ".lz4", ".gz", ".xz", ".zst", ".bz2", ".lzma"}
	return slices.ContainsFunc(endings, func(ending string) bool { return durable.Exists(path + ending) })
}

// sourcesChanged reports whether apt's lists were made from other sources than it has now.
func (h *Host) sourcesChanged(ctx context.Context) bool {
	refreshedWith, _ := readText(h.sourcesPath()) // without it, the lists are refreshed
	if digest := h.sourcesDigest(); digest != "" && digest != refreshedWith {
		return true
	}
	unread, err := unreadSources(ctx)
	return err != nil || len(unread) > 0
}

// refresh refreshes apt's lists.
// A mirror that the release does not need may be down, so trouble is not yet the end.
// But without a list of the release's own repository, apt might take a package of the same name from another.
func (h *Host) refresh(ctx context.Context) (trouble, err error) {
	trouble = refreshLists(ctx)
	if trouble == nil {
		if digest := h.sourcesDigest(); digest != "" {
			return nil, durable.WriteWithDirs(h.sourcesPath(), []byte(digest), 0o600)
		}
		return nil, nil
	}
	unread, _ := unreadSources(ctx) // if apt cannot read its sources, planning says so
	managed := h.Managed()
	for _, file := range unread {
		if _, ours := managed[file]; ours {
			err = fmt.Errorf("apt's lists could not be refreshed from %s: %w", file, trouble)
			return trouble, report.BlameHost(err)
		}
	}
	return trouble, nil
}

// BringsSources reports whether a .deb that a surface has yet to install holds a list of repositories.
func (r *Release) BringsSources(ctx context.Context, id string) (brings bool) {
	for _, w := range r.wants[id] {
		if w.file == "" || r.was.fulfils(r.found, w) {
			continue
		}
		// apt reports a .deb that cannot be read.
		_ = eachMember(ctx, w.file, dataPart, func(path string, _ *tar.Header, _ io.Reader) {
			brings = brings || filepath.Dir(path) == "/etc/apt/sources.list.d"
		})
	}
	return brings
}
