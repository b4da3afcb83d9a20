package rehearse

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/host/apt/archive"
	"holdfast/internal/release"
	"holdfast/internal/release/lockfile"
	"holdfast/supervisor/internal/rehearse/box"
)

// answerLife is how long apt's choice of packages is used again. Debian's archive changes four times a day.
const answerLife = 6 * time.Hour

// fetchPackages makes the hosts' one repository, with what each release needs beyond the base.
func (r *rehearsal) fetchPackages(ctx context.Context) error {
	var all []archive.Package
	var locked []lockfile.Package
	cache := archive.Cache(filepath.Join(r.place.Cache, "debs"))
	for _, s := range r.sources() {
		lock := r.lockOf(s)
		if lock != nil {
			more, err := r.fetchLocked(ctx, s, lock, cache)
			if err != nil {
				return err
			}
			locked = append(locked, more...)
		}
		if s.isCoveredBy(lock) {
			continue
		}
		packages, err := r.packagesOf(report.During(ctx, "asking the mirrors for the packages"), s)
		if err != nil {
			return report.Hint(err, "this machine fetches the hosts' packages, so it must reach their sources")
		}
		all = append(all, packages...)
	}
	all = withoutLocked(all, locked)
	if err := cache.Fetch(report.During(ctx, "downloading the packages"), all); err != nil {
		return err
	}
	dir := filepath.Join(r.common, "packages")
	if err := durable.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	slices.SortFunc(all, func(a, b archive.Package) int { return strings.Compare(a.SHA256, b.SHA256) })
	all = slices.CompactFunc(all, func(a, b archive.Package) bool { return a.SHA256 == b.SHA256 })
	entries := make([]string, len(all))
	group, ctx := errgroup.WithContext(report.During(ctx, "unpacking the packages"))
	group.SetLimit(runtime.NumCPU())
	for i, p := range all {
		group.Go(func() (err error) {
			entries[i], err = r.offer(ctx, cache.Path(p.SHA256), p, dir)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	ofLocks, err := offerLocked(locked, cache, dir)
	if err != nil {
		return err
	}
	list := strings.Join(slices.Concat(entries, ofLocks), "")
	return durable.WriteFile(filepath.Join(dir, "Packages"), []byte(list), 0o644)
}

// packagesOf returns what apt would fetch to install a release's packages on the base.
func (r *rehearsal) packagesOf(ctx context.Context, s *source) ([]archive.Package, error) {
	if len(s.needs.Packages) == 0 {
		return nil, nil
	}
	config := archive.Config{Arch: debianArch(), Files: aptFilesOf(r.base.Dir)}
	maps.Copy(config.Files, s.needs.AptFiles)
	config.Dir = filepath.Join(r.place.Cache, "apt", hashOf(config))
	status := box.Inside(r.base.Dir, "/var/lib/dpkg/status")

	// The answer stands for a while, unless the vendor's own sources go into it, which may change at any moment.
	question := []any{s.needs.Packages}
	for _, path := range append(s.debs(), status) {
		sum, _ := release.HashFile(path) // apt reports a file that it cannot read
		question = append(question, sum)
	}
	answer := filepath.Join(config.Dir, "answers", hashOf(question))
	if packages, ok := readAnswer(answer); ok && len(s.needs.AptFiles) == 0 && r.base.Built {
		return packages, nil
	}

	apt, err := archive.Open(ctx, config)
	if err != nil {
		return nil, err
	}
	defer apt.Close()
	packages, complete, err := s.resolve(ctx, apt, status)
	if err != nil || !complete {
		return packages, err
	}
	text, _ := json.Marshal(packages) // it holds only strings and numbers
	return packages, durable.WriteWithDirs(answer, text, 0o600)
}

func hashOf(v any) string {
	text, _ := json.Marshal(v) // it is given only plain data
	return release.Hash(text)[:16]
}

func readAnswer(path string) (packages []archive.Package, ok bool) {
	info, err := os.Stat(path)
	if err != nil || time.Since(info.ModTime()).Abs() > answerLife {
		return nil, false
	}
	text, err := durable.ReadFile(path, release.ListLimit)
	return packages, err == nil && json.Unmarshal(text, &packages) == nil
}

// aptFilesOf returns the sources, keys and pins of a root.
func aptFilesOf(root string) map[string][]byte {
	files := map[string][]byte{}
	for _, top := range []string{"etc/apt", "usr/share/keyrings"} {
		_ = fs.WalkDir(os.DirFS(root), top, func(name string, _ fs.DirEntry, _ error) error {
			content, err := durable.ReadFile(box.Inside(root, "/"+name), aptFileLimit)
			if err == nil && archive.Takes("/"+name) {
				files["/"+name] = content
			}
			return nil // apt names what it lacks
		})
	}
	return files
}

func (s *source) debs() (paths []string) {
	for _, need := range s.needs.Packages {
		for _, name := range need.Debs {
			paths = append(paths, filepath.Join(s.dir, name))
		}
	}
	return paths
}

// resolve asks for the surfaces that always apply together, and then with each of the others.
// What apt cannot do at once, it is asked in halves: the host's own apt then names what is wrong with the release.
func (s *source) resolve(
	ctx context.Context, apt *archive.Apt, status string,
) (all []archive.Package, complete bool, err error) {
	always := archive.Request{Status: status}
	with := func(r archive.Request, need PackageNeed) archive.Request {
		r.Install = slices.Concat(r.Install, need.Install)
		r.Remove = slices.Concat(r.Remove, need.Remove)
		for _, name := range need.Debs {
			r.Install = append(r.Install, filepath.Join(s.dir, name))
		}
		return r
	}
	for _, need := range s.needs.Packages {
		if !need.Maybe {
			always = with(always, need)
		}
	}
	requests := []archive.Request{always}
	for _, need := range s.needs.Packages {
		if need.Maybe {
			requests = append(requests, with(always, need))
		}
	}
	complete = true
	for len(requests) > 0 {
		request := requests[0]
		requests = requests[1:]
		packages, err := apt.Resolve(ctx, request)
		if err != nil && !errors.Is(err, archive.ErrUnresolved) {
			return nil, false, fmt.Errorf("the packages of %s: %w", s.label, err)
		}
		all = append(all, packages...)
		complete = complete && err == nil
		if half := len(request.Install) / 2; err != nil && half > 0 {
			requests = append(requests, archive.Request{Install: request.Install[:half], Status: status},
				archive.Request{Install: request.Install[half:], Status: status})
		}
	}
	return all, complete, nil
}
