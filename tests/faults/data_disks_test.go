package faults

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

// diskHost runs scripts in a root, where converge SCHEMA [FIELDS [OUT]] converges a release whose migration notes each run, and then does $HOW.
type diskHost struct {
	*testing.T
	root string
}

const diskFunctions = `cd "$1"; shift
converge() {
	mkdir -p "$SITE"
	cat >"$SITE/manifest.yaml" <<-END
		manifest_version: 1
		surfaces:
		- {id: db, kind: data, out: ${3:-/srv/db}, schema: $1, $2 migrate: 'cd \$HOLDFAST_DATA; echo \$HOLDFAST_FROM_SCHEMA-\$HOLDFAST_TO_SCHEMA >>log; eval "\$HOW"'}
	END
	"$PROGRAM" --root . converge --from "$SITE"
}
refused() { words=$1; shift; ! said=$("$@" 2>&1) && echo "$said" | grep -F "$words" || { echo "it said: $said"; false; }; }
holds() { [ "$(xargs <"$1")" = "$2" ] || { echo "$1 holds: $(xargs <"$1")"; false; }; }
`

func (h diskHost) sh(script string, args ...string) {
	h.Helper()
	variables := fmt.Sprintf("PROGRAM=%q SITE=%q; export HOW=true\n", testkit.Build(h, "holdfast/supervisor", "faults"), h.TempDir())
	testkit.Shell(h, variables+diskFunctions+"set -x\n"+script, append([]string{h.root}, args...)...)
}

// newDiskHost returns a root on a filesystem of its own, so that whatever a test mounts in it goes with that.
func newDiskHost(t *testing.T, filesystem string) diskHost {
	root := disk(t, filesystem)
	t.Cleanup(func() { testkit.Shell(t, `findmnt -Rlno TARGET "$1" | tail -n +2 | sort -r | xargs -r umount`, root) })
	return diskHost{t, root}
}

func disk(t *testing.T, filesystem string) string {
	mount, _ := testkit.Disk(t, filesystem, map[string]string{"ext4": "32M", "xfs": "300M", "btrfs": "128M"}[filesystem])
	return mount
}

func TestDataOnRealDisks(t *testing.T) {
	testkit.Need(t, "mkfs.ext4", "mkfs.xfs", "mkfs.btrfs", "xfs_io", "chattr", "findmnt", "python3")
	if !testkit.InOwnMounts(t) {
		return
	}
	for _, at := range []string{"srv/db", "srv"} {
		t.Run("a migration waits for the disk at "+at, func(t *testing.T) {
			data := disk(t, "ext4")
			newDiskHost(t, "ext4").sh(`mkdir -p srv/db; converge 1
				# The data moves to a disk of its own, and an old copy stays under that.
				cp -a "$2/." "$1"; mount --bind "$1" "$2"; converge 1
				umount "$2"; refused "which is not mounted" converge 2; holds srv/db/log 0-1
				rm -r srv/db; mkdir srv/db; refused "which is not mounted" converge 2
				echo new >srv/db/rows; refused "which is not mounted" converge 2
				converge 1 | grep "which is not mounted"; [ "$(ls -A srv/db)" = rows ]
				mount --bind "$1" "$2"; converge 2; holds srv/db/log "0-1 1-2"
				# It leaves the disk for good.
				mkdir moving; cp -a srv/db/log srv/db/.holdfast.label moving; umount "$2"; rm -r srv/db; mv moving srv/db
				converge 3; holds srv/db/log "0-1 1-2 2-3"`, data, at)
		})
	}
	t.Run("the earlier program's record shows the disk", func(t *testing.T) {
		data := disk(t, "ext4")
		newDiskHost(t, "ext4").sh(`mkdir -p srv/db; mount --bind "$1" srv/db; (PROGRAM=$2; converge 1)
			umount srv/db; converge 1; refused "which is not mounted" converge 2
			mount --bind "$1" srv/db; converge 2; holds srv/db/log "0-1 1-2"`, data, testkit.FirstFleet(t, "holdfast"))
	})
	t.Run("a bind mount is a second name", func(t *testing.T) {
		newDiskHost(t, "ext4").sh(`converge 1; mkdir data; mount --bind srv/db data
			converge 1 "" /data; HOW=false; refused "from schema 1 to 2 failed" converge 2 "" /data; holds data/log 0-1
			HOW=true; converge 2 "" /data; converge 2; holds srv/db/log "0-1 1-2"
			umount data; refused "is now empty" converge 3 "" /data`)
	})
	t.Run("one snapshot spans three filesystems", func(t *testing.T) {
		fast, wal := disk(t, "xfs"), disk(t, "btrfs")
		h := newDiskHost(t, "ext4")
		const also = `also="also: [/fast/space, /srv/db/wal],"; `
		h.sh(also+`mkdir -p fast srv/db/wal; mount --bind "$1" fast; mount --bind "$2" srv/db/wal
			mkdir fast/space; echo row >fast/space/table; echo row >srv/db/wal/segment; ln -s /fast/space srv/db/space
			refused "another filesystem is mounted there" converge 1 "also: [/fast/space],"
			converge 1 "$also"`, fast, wal)
		look := func() string {
			return testkit.Describe(t, filepath.Join(h.root, "fast/space")) + testkit.Describe(t, filepath.Join(h.root, "srv/db"), "wal/.holdfast-data")
		}
		before := look()
		h.sh(also + `HOW='find . ../../fast/space -type f -delete; touch wal/new; false'; refused "to 2 failed" converge 2 "$also"`)
		if after := look(); after != before {
			t.Fatalf("after the undo:\n%s\nbefore:\n%s", after, before)
		}
		h.sh(also+`umount fast; refused "/fast/space belongs on the filesystem at /fast" converge 2 "$also"; [ -z "$(ls fast)" ]
			converge 1 "$also"; refused "which is not mounted" converge 2 "$also"; mount --bind "$1" fast
			HOW='echo migrated | tee wal/segment ../../fast/space/table'; converge 2 "$also"
			"$PROGRAM" --root . data restore db; holds fast/space/table row; holds srv/db/wal/segment row; holds srv/db/log 0-1`, fast)
	})
	for name, projects := range map[string]string{
		"the data":              `project 7 srv/db`,
		"holdfast's directory":  `project 8 var/lib/holdfast`,
		"both, and one inside":  `project 7 srv/db; project 8 var/lib/holdfast; project 9 srv/db/tables`,
		"all that is above too": `project 7 srv; project 7 srv/db`,
	} {
		t.Run("an XFS project on "+name, func(t *testing.T) {
			newDiskHost(t, "xfs").sh(`project() { xfs_io -c "chproj $1" -c 'chattr +P' "$2"; }
				projects() { for f in srv/db srv/db/tables srv/db/tables/rows; do xfs_io -r -c lsproj -c lsattr $f; done; }
				mkdir -p srv/db/tables var/lib/holdfast; ` + projects + `; echo row >srv/db/tables/rows; converge 1; before=$(projects)
				HOW='rm -r tables; false'; refused "the change was undone" converge 2
				holds srv/db/tables/rows row; [ "$(projects)" = "$before" ]
				HOW=true; converge 2; "$PROGRAM" --root . data restore db; holds srv/db/log 0-1; [ "$(projects)" = "$before" ]`)
		})
	}
	t.Run("a file that no restore could move", func(t *testing.T) {
		newDiskHost(t, "ext4").sh(`converge 1; chattr +a srv/db/log; refused "could not be restored" converge 2; holds srv/db/log 0-1
			chattr -a srv/db/log; converge 2`)
	})
	for _, filesystem := range []string{"ext4", "xfs", "btrfs"} {
		t.Run("a writer through a memory map on "+filesystem, func(t *testing.T) {
			h := newDiskHost(t, filesystem)
			h.sh(`converge 1; truncate -s 4096 srv/db/table`)
			end := mapFile(t, filepath.Join(h.root, "srv/db/table"))
			h.sh(`refused "has it open for writing" converge 2; holds srv/db/log 0-1`)
			end()
			h.sh(`converge 2; holds srv/db/log "0-1 1-2"`)
		})
	}
}

// mapFile starts a process that has a file mapped, and not open. The function ends it.
func mapFile(t *testing.T, path string) (end func()) {
	holder := exec.CommandContext(t.Context(), "python3", "-c", strings.Join([]string{
		`import mmap, os, sys`,
		`m = mmap.mmap(os.open(sys.argv[1], os.O_RDWR), 0)`,
		`os.closerange(3, 20)`,
		`print(flush=True)`,
		`import time; time.sleep(600)`,
	}, "\n"), path)
	holder.Stderr = os.Stderr
	ready, err := holder.StdoutPipe()
	if err == nil {
		err = holder.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	end = func() {
		_ = holder.Process.Kill() // it may have ended already
		_ = holder.Wait()
	}
	t.Cleanup(end)
	if _, err := ready.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	return end
}
