package snapshot

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"holdfast/internal/base/durable"
)

// A restored PostgreSQL cluster would write its log under names that the set-aside one has used. An archive
// refuses those, and the log then piles up for good. PostgreSQL's own answer is a new timeline, which it
// begins at the end of every archive recovery. So a restored cluster that archives is set up for a
// recovery that fetches nothing: at its next start it finds its own log complete, and branches off there.

const (
	controlFile = "global/pg_control"
	signalFile  = "recovery.signal"
	// These are where pg_control has the cluster's state and the timeline of the last checkpoint, since PostgreSQL 11.
	stateOffset    = 16
	timelineOffset = 48
	// shutDown is the state after a clean shutdown.
	shutDown = 1
	// firstWithSignal is the first version that recovery.signal starts a recovery in.
	firstWithSignal = 12
	// clusterDepth is how far below a data directory a cluster is looked for. Debian has one at 15/main.
	clusterDepth = 3
	// timelineRoom is for the segment of the log that a new timeline begins with, and the next.
	timelineRoom = 32 << 20
	// timelineGap bounds how many timelines a cluster skips.
	timelineGap  = 1000
	includeLimit = 1000
	settingLimit = 1 << 20

	autoConf = "postgresql.auto.conf"
	// ownConf holds autoConf as it was, until the recovery has ended.
	ownConf = "postgresql.auto.conf.before-holdfast"
	// renameInitFiles takes back what spareUnlogged did. PostgreSQL turns %% into %.
	renameInitFiles = `for f in base/*/*_init.holdfast pg_tblspc/*/PG_*/*/*_init.holdfast; ` +
		`do [ ! -e "$f" ] || mv "$f" "${f%%.holdfast}"; done`
)

// branchClusters has each cluster that a swap has moved in go on with a new timeline, if it needs one.
func (d *Data) branchClusters(all []swapping) error {
	var dirs []string
	for _, s := range all {
		dirs = append(dirs, s.dir)
	}
	for i, s := range all {
		for _, cluster := range findClusters(s.dir, clusterDepth) {
			rel := strings.TrimPrefix(cluster, s.dir)
			last := controlField(s.aside+rel, timelineOffset)
			for _, c := range d.Copies {
				if paths := c.Paths(); i < len(paths) {
					last = max(last, controlField(d.host.Path(paths[i])+rel, timelineOffset))
				}
			}
			if err := unlessFull(keepConfiguration(cluster, s.aside+rel)); err != nil {
				return fmt.Errorf("cannot keep PostgreSQL's configuration: %w", err)
			}
			var err error
			if d.needsTimeline(cluster, s.aside+rel) {
				err = askForTimeline(cluster, last)
			}
			if err == nil {
				err = spareUnlogged(cluster, dirs)
			}
			// With no room for these small changes the server would not start either, and the swap must end.
			if err := unlessFull(err); err != nil {
				return fmt.Errorf("cannot give PostgreSQL a new timeline: %w", err)
			}
		}
	}
	return nil
}

// keepConfiguration gives a restored cluster the configuration files that only the set-aside one has.
// A rollback that removes PostgreSQL puts them there, since the next install adopts no cluster without them.
func keepConfiguration(cluster, aside string) error {
	for _, name := range []string{"postgresql.conf", "pg_hba.conf", "pg_ident.conf"} {
		path := filepath.Join(cluster, name)
		text, unreadable := readOwn(filepath.Join(aside, name), settingLimit)
		if unreadable != nil || durable.Present(path) {
			continue
		}
		if err := replaceOwned(path, filepath.Join(cluster, "PG_VERSION"), text, 0o640); err != nil {
			return err
		}
	}
	return nil
}

// spareUnlogged keeps the recovery from emptying the unlogged tables, which are whole after a clean shutdown.
// A recovery knows them by their _init files, so those have other names until it has ended.
func spareUnlogged(cluster string, dirs []string) error {
	ours := durable.Exists(filepath.Join(cluster, ownConf)) && durable.Exists(filepath.Join(cluster, signalFile))
	if !ours || controlField(cluster, stateOffset) != shutDown {
		return nil
	}
	for _, pattern := range []string{"base/*/*_init", "pg_tblspc/*/PG_*/*/*_init"} {
		names, _ := fs.Glob(os.DirFS(cluster), pattern) // the pattern is sound
		for _, name := range names {
			dir, err := filepath.EvalSymlinks(filepath.Join(cluster, filepath.Dir(name)))
			if err != nil || !withinAny(dir, dirs) {
				continue
			}
			path := filepath.Join(dir, filepath.Base(name))
			if err := durable.Rename(path, path+".holdfast"); err != nil {
				return err
			}
		}
	}
	return nil
}

func findClusters(dir string, depth int) (clusters []string) {
	if isDir(filepath.Join(dir, "global")) && durable.Exists(filepath.Join(dir, "PG_VERSION")) {
		return []string{dir}
	}
	if depth == 0 {
		return nil
	}
	inside, _ := os.ReadDir(dir)
	for _, entry := range inside {
		if entry.IsDir() && entry.Name() != storeName {
			clusters = append(clusters, findClusters(filepath.Join(dir, entry.Name()), depth-1)...)
		}
	}
	return clusters
}

func readSetting(dir, name string) []byte {
	text, _ := readOwn(filepath.Join(dir, name), settingLimit) // what cannot be read is absent
	return text
}

// controlField returns a 32-bit field of pg_control, or 0.
func controlField(cluster string, offset int) uint32 {
	control := readSetting(cluster, controlFile)
	if len(control) < offset+4 {
		return 0
	}
	return binary.NativeEndian.Uint32(control[offset:])
}

// needsTimeline reports whether a primary that archives its log has run on since the copy that is now in cluster.
func (d *Data) needsTimeline(cluster, aside string) bool {
	version, _ := strconv.Atoi(string(bytes.TrimSpace(readSetting(cluster, "PG_VERSION"))))
	recovering := durable.Exists(filepath.Join(cluster, "standby.signal")) ||
		durable.Exists(filepath.Join(cluster, signalFile))
	ranOn := !bytes.Equal(readSetting(cluster, controlFile), readSetting(aside, controlFile))
	// A server that runs with a stalled archive is better than one that cannot start.
	if free, err := durable.Free(filepath.Join(cluster, "pg_wal")); err == nil && free < timelineRoom {
		return false
	}
	return version >= firstWithSignal && !recovering && ranOn && d.archives(cluster)
}

// archives reports whether archive_mode is on, going by the options that the server last had and by its configuration.
func (d *Data) archives(cluster string) bool {
	options := string(readSetting(cluster, "postmaster.opts"))
	option := func(name string) string {
		matches := regexp.MustCompile(`"(?:--|-c ?)?`+name+`=([^"]*)"`).FindAllStringSubmatch(options, -1)
		if len(matches) == 0 {
			return ""
		}
		return matches[len(matches)-1][1]
	}
	conf := filepath.Join(cluster, "postgresql.conf")
	if path := option("config[_-]file"); path != "" {
		conf = d.host.Path(d.host.HostPath(path))
	}
	mode := option("archive[_-]mode")
	if mode == "" {
		seen := map[string]bool{}
		mode = d.archiveMode(mode, conf, seen)
		mode = d.archiveMode(mode, filepath.Join(cluster, autoConf), seen)
	}
	if mode == "" && !durable.Exists(conf) { // it is inside a container, so only the traces of archiving show
		traces, _ := someEntries(filepath.Join(cluster, "pg_wal", "archive_status"), 1)
		return len(traces) > 0
	}
	return slices.Contains([]string{"on", "always", "true", "yes", "1"}, strings.ToLower(mode))
}

// archiveMode returns the last archive_mode in a file of settings and in those that it includes, or else mode.
func (d *Data) archiveMode(mode, path string, seen map[string]bool) string {
	if seen[path] || len(seen) > includeLimit {
		return mode
	}
	seen[path] = true
	text, _ := durable.ReadFile(path, settingLimit) // one that cannot be read sets nothing
	setting := regexp.MustCompile(
		`(?im)^[ \t]*(archive_mode|include|include_if_exists|include_dir)[ \t=]+(?:'([^']*)'|([^\s#]+))`)
	for _, match := range setting.FindAllStringSubmatch(string(text), -1) {
		name := strings.ToLower(match[1])
		value := match[2] + match[3]
		if name == "archive_mode" {
			mode = value
			continue
		}
		for _, included := range d.included(path, value, name == "include_dir") {
			mode = d.archiveMode(mode, included, seen)
		}
	}
	return mode
}

// included returns the files that an include in the file at path names.
func (d *Data) included(path, name string, isDir bool) (files []string) {
	target := filepath.Join(filepath.Dir(path), name)
	if filepath.IsAbs(name) {
		target = d.host.Path(d.host.HostPath(name))
	}
	if !isDir {
		return []string{target}
	}
	names, _ := entries(target, nil)
	for _, name := range names {
		if strings.HasSuffix(name, ".conf") && name[0] != '.' {
			files = append(files, filepath.Join(target, name))
		}
	}
	return files
}

// askForTimeline sets up the recovery. last is the highest timeline that is in use. It can be repeated.
func askForTimeline(cluster string, last uint32) error {
	write := func(name string, text []byte) error {
		// The directory itself is root's during a swap.
		return replaceOwned(filepath.Join(cluster, name), filepath.Join(cluster, "PG_VERSION"), text, 0o600)
	}
	original, err := readOwn(filepath.Join(cluster, ownConf), settingLimit)
	if errors.Is(err, fs.ErrNotExist) {
		original, err = readOwn(filepath.Join(cluster, autoConf), settingLimit)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil //nolint:nilerr // settings that cannot be kept are not replaced, and the swap must end
	}
	if err := write(ownConf, original); err != nil {
		return err
	}
	// The server takes the first timeline for which it can fetch no history. It reads none of the later ones.
	taken := []string{"none"}
	own := controlField(cluster, timelineOffset)
	for timeline := own + 1; timeline <= last && timeline-own < timelineGap; timeline++ {
		taken = append(taken, fmt.Sprintf("%08X.history", timeline))
	}
	settings := fmt.Sprintf(`
# holdfast has restored this cluster. These lines begin a new timeline, and then remove themselves.
restore_command = 'case %%f in %s) : >%%p ;; *) false ;; esac'
recovery_target_timeline = 'current'
recovery_target = ''
recovery_target_lsn = ''
recovery_target_name = ''
recovery_target_time = ''
recovery_target_xid = ''
archive_cleanup_command = ''
recovery_end_command = '%s; mv %s %s'
`, strings.Join(taken, "|"), renameInitFiles, ownConf, autoConf)
	if err := write(autoConf, append(original, settings...)); err != nil {
		return err
	}
	return write(signalFile, nil)
}
