//go:build integration

package integration

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"holdfast/internal/testkit"
)

// mixHost has its disk in memory, the packages of mixrepo, and a supervisor that logs each of its steps.
type mixHost struct {
	*Host
	// root leads to its files from outside, and base to those that it began with.
	root, base string
}

func bootMix(t *testing.T, repository string) mixHost {
	t.Helper()
	h := mixHost{Host: Boot(t, "--in-memory")}
	h.root, h.base = "/proc/"+h.PID()+"/root", h.control("root")
	h.Copy(repository, "/root/repo")
	h.Copy(testkit.Build(t, "holdfast/supervisor", "faults"), "/root/holdfast")
	h.Must(thingsOfTheHost + `
		mkdir -p /run/mix /run/systemd/system/holdfast.service.d /run/systemd/system-generators
		# No release here needs a generator, and running them at each reload takes a sixth of the time.
		for generator in /lib/systemd/system-generators/*; do ln -s /dev/null "/run/systemd/system-generators/${generator##*/}"; done
		printf '[Service]\nEnvironment=HOLDFAST_FAULT_LOG=/run/mix/steps\n' >/run/systemd/system/holdfast.service.d/steps.conf
		echo 'deb [trusted=yes] file:/root/repo ./' >/etc/apt/sources.list; apt-get -qq update 2>/dev/null`)
	h.Settle(0)
	h.Install()
	h.Must(`holdfast deliver --program /root/holdfast --version bare --wait; rm /root/holdfast /root/holdfast.deb
		echo 'interval: 1s' >/etc/holdfast/config.yaml`)
	return h
}

// await waits, inside the host, until a condition holds.
func (h mixHost) await(condition string, args ...string) {
	h.t.Helper()
	h.Must(`cd /var/lib/holdfast; end=$(($(date +%s) + 120))
		state() { grep -Eq "\"version\":\"$1\",.*\"state\":\"($2)\"" /run/holdfast/status.json; }
		until `+condition+`; do [ "$(date +%s)" -lt $end ] || { holdfast status; holdfast history; exit 1; }; sleep 0.1; done`, args...)
}

// deliver delivers a release, and tries again for as long as the disk is full.
func (h mixHost) deliver(r mixedRelease) {
	h.t.Helper()
	testkit.Check(h.t, os.CopyFS(h.root+"/run/mix/"+r.name, os.DirFS(r.dir)))
	h.Wait(`holdfast deliver "/run/mix/$1" --version "$1"`, r.name)
}

// awaitGood waits until a version is known-good, runs, and has nothing left to do.
func (h mixHost) awaitGood(name string) {
	h.t.Helper()
	h.await(`state "$1" good && grep -qx "$1" known-good && [ -z "$(ls journal 2>/dev/null)" ]`, name)
}

// mishap is something that happens to a host at some step of holdfast's, or in some script of a package.
type mishap struct {
	kills bool
	// log is the file that has to gain this many lines first.
	log   string
	lines int
}

func (m mishap) String() string {
	return fmt.Sprintf("%s after %d %s", map[bool]string{true: "a kill", false: "a full disk"}[m.kills], m.lines, m.log)
}

// lay has a mishap come at its moment. over ends the wait for that, and reports whether it came.
func (h mixHost) lay(m mishap) (over func() bool) {
	ctx, cancel := context.WithCancel(h.t.Context())
	log := h.root + "/run/mix/" + m.log
	_ = os.Truncate(log, 0) // it may not be there yet
	came := make(chan bool, 1)
	go func() {
		reached := awaitLines(ctx, log, m.lines)
		if reached && m.kills {
			// This ends the service's every process at once, dpkg included. It fails between two of its starts.
			_ = os.WriteFile(h.root+"/sys/fs/cgroup/system.slice/holdfast.service/cgroup.kill", []byte("1"), 0)
		} else if reached {
			h.fillDisk(ctx)
		}
		came <- reached
	}()
	return func() bool {
		cancel()
		return <-came
	}
}

func lineCount(path string) int {
	text, _ := os.ReadFile(path) // a file that is not there has none
	return bytes.Count(text, []byte("\n"))
}

func awaitLines(ctx context.Context, path string, lines int) bool {
	for ctx.Err() == nil && lineCount(path) < lines {
		time.Sleep(3 * time.Millisecond)
	}
	return ctx.Err() == nil
}

// fillDisk keeps the disk full until holdfast has tried many further steps, or has evidently given up.
func (h mixHost) fillDisk(ctx context.Context) {
	path := h.root + "/run/testhost-disk/filler"
	filler, err := os.Create(path)
	if err != nil {
		h.t.Error(err)
		return
	}
	defer os.Remove(path)
	defer filler.Close()
	var size int64
	for piece := int64(64 << 20); piece >= 4096; {
		if syscall.Fallocate(int(filler.Fd()), 0, size, piece) == nil {
			size += piece
		} else {
			piece /= 2
		}
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	awaitLines(ctx, h.root+"/run/mix/steps", lineCount(h.root+"/run/mix/steps")+150)
}

// notCompared matches what two hosts on one release may differ in: logs, caches, holdfast's own files and the data.
// The account files are among them, since numbers stay taken. The accounts are compared by name.
var notCompared = regexp.MustCompile(`^/(root|tmp|var/(tmp|log|cache/(apt|ldconfig)|lib/(holdfast|mix|apt/lists|systemd/(random-seed|catalog))))(/|$)` +
	`|^/usr/lib/holdfast/versions(/|$)|^/etc/(holdfast/|hostname$|machine-id$|\.pwd\.lock$|(passwd|group|g?shadow|sub.id)-?$)` +
	`|^/var/(lib/dpkg|cache/debconf)/.*-old$|^/var/lib/ucf/.*\.[0-9]$`)

// runningState prints what is not on the disk. systemd reports a service as started once it has forked, so first each must have come up.
const runningState = `
	until [ -z "$(systemctl list-jobs --no-legend)" ]; do sleep 0.05; done
	for pid in $(systemctl show -P MainPID 'p-*.service' mix-tool.service); do while grep -qsv '^sleep$' "/proc/$pid/comm"; do sleep 0.05; done; done
	for user in $(awk -F: '$8 != 1 && $1 ~ /^(p-|games)/ { print $1 }' /etc/shadow); do
		echo "$user: $(id -Gn "$user" | xargs -n1 | sort | xargs) $(getent passwd "$user" | cut -d: -f6-)"
	done
	dpkg --audit
	systemctl list-units --plain --no-legend 'p-*' 'mix-*' 'holdfast*' | awk '{print $1, $2, $3}'
	ps -eo args | grep -E '^(sleep 9|/bin/bash /usr/bin/mix)' | sort -u
	ss -Hltn | awk '{print $4}' | sort
	nft list tables | sort | while read -r table; do nft list $table; done
	cd /proc/sys/net; grep '' ipv4/tcp_fin_timeout ipv4/ip_local_port_range ipv4/ip_unprivileged_port_start ipv4/conf/*/accept_redirects ipv?/conf/*/forwarding`

// state describes every path of the disk that is not as in the base root, and what runs.
func (h mixHost) state() string {
	h.t.Helper()
	lines := []string{h.Must(runningState)}
	users, groups := namesIn(h.root+"/etc/passwd"), namesIn(h.root+"/etc/group")
	describe := func(root, path string) string {
		info, err := os.Lstat(root + path)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
			return "is gone"
		}
		testkit.Check(h.t, err)
		owner := info.Sys().(*syscall.Stat_t)
		text, _ := os.Readlink(root + path)
		if info.Mode().IsRegular() {
			text = h.summarise(path, string(testkit.Must(os.ReadFile(root+path))))
		}
		return fmt.Sprintf("%s %s:%s %s", info.Mode(), users[owner.Uid], groups[owner.Gid], text)
	}
	for _, path := range h.touched() {
		if now := describe(h.root, path); now != describe(h.base, path) {
			lines = append(lines, path+" "+strings.ReplaceAll(now, "\n", "\n"+path+": "))
		}
	}
	return strings.Join(lines, "\n")
}

// touched lists the compared paths that were ever written or removed, which the overlay's upper directory has.
func (h mixHost) touched() []string {
	h.t.Helper()
	var paths []string
	visit := func(name string, entry fs.DirEntry, err error) error {
		path := filepath.Join("/", name)
		switch {
		case notCompared.MatchString(path) && entry.IsDir():
			return fs.SkipDir
		case err != nil || notCompared.MatchString(path):
			return err
		}
		paths = append(paths, path)
		if entry.IsDir() {
			paths = append(paths, h.missingFrom(path)...)
		}
		return nil
	}
	testkit.Check(h.t, fs.WalkDir(os.DirFS(h.root+"/run/testhost-disk/upper"), ".", visit))
	slices.Sort(paths)
	return slices.Compact(paths)
}

// missingFrom lists what a directory has lost. If it was removed and made again, the overlay has no trace of that.
func (h mixHost) missingFrom(dir string) (paths []string) {
	names := func(root string) map[string]bool {
		found := map[string]bool{}
		entries, _ := os.ReadDir(root + dir) // the base may not have it
		for _, entry := range entries {
			found[entry.Name()] = true
		}
		return found
	}
	present := names(h.root)
	for name := range names(h.base) {
		path := filepath.Join(dir, name)
		if !present[name] && !notCompared.MatchString(path) {
			paths = append(paths, path)
		}
	}
	return paths
}

// summarise gives a file's content in a form that shows how two differ. The order of a database's records means nothing.
func (h mixHost) summarise(path, content string) string {
	content = strings.ReplaceAll(content, h.Name, "HOST")
	if !strings.HasPrefix(path, "/var/") && len(content) < 2000 {
		return strconv.Quote(content)
	}
	separator := "\n"
	if strings.Contains(content, "\n\n") {
		separator = "\n\n"
	}
	var ours []string
	rest := sha256.New()
	for _, record := range slices.Sorted(strings.SplitSeq(content, separator)) {
		if strings.Contains(record, "mix") {
			ours = append(ours, strconv.Quote(record))
		} else {
			rest.Write([]byte(record))
		}
	}
	return fmt.Sprintf("%x\n%s", rest.Sum(nil)[:8], strings.Join(ours, "\n"))
}

// namesIn returns the names in a file of accounts, by their numbers.
func namesIn(path string) map[uint32]string {
	names := map[uint32]string{}
	for line := range strings.Lines(string(testkit.Must(os.ReadFile(path)))) {
		fields := strings.Split(line, ":")
		names[uint32(testkit.Must(strconv.Atoi(fields[2])))] = fields[0]
	}
	return names
}
