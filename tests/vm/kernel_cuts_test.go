//go:build integration

package vm

import (
	"cmp"
	"math/rand/v2"
	"os"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"holdfast/internal/testkit"
)

// testPowerCutsInAKernelUpgrade cuts the power at seeded moments between the delivery and the end, reboot included.
// All cuts are taken from one upgrade, which spares an emulated processor half of the work.
func testPowerCutsInAKernelUpgrade(ready grubHost) {
	cuts := testkit.Must(strconv.Atoi(cmp.Or(os.Getenv("VM_KERNEL_CUTS"), "20")))
	ready.put(ready.source(newKernel, ""), "/root/2")
	ready.down("poweroff")
	onDisk := func(t *testing.T, disk string) grubHost {
		h := grubHost{withDisk(t, disk), ready.image}
		h.uefi = ready.uefi
		return h
	}

	takes := onDisk(ready.T, ready.dir+"/disk").upgradeKernel(func(time.Duration) {})
	random := rand.New(rand.NewPCG(26, uint64(len(ready.Name()))))
	moments := make([]time.Duration, cuts)
	for cut := range moments {
		// Each cut has its own share of the upgrade.
		share := (float64(cut) + random.Float64()) / float64(cuts)
		moments[cut] = time.Duration(share * float64(takes))
	}

	var disks []string
	upgraded := onDisk(ready.T, ready.dir+"/disk")
	upgraded.upgradeKernel(func(spent time.Duration) {
		if len(disks) < cuts && spent >= moments[len(disks)] {
			disks = append(disks, upgraded.diskAfterACut())
		}
	})
	// If this upgrade was the quicker one, the last moments fall after its end.
	for len(disks) < cuts {
		disks = append(disks, upgraded.diskAfterACut())
	}

	for cut, disk := range disks {
		ready.Run(strconv.Itoa(cut+1), func(t *testing.T) {
			h := onDisk(t, disk)
			h.endsAllOldOrAllNew()
			t.Logf("cut at %s of %s: GRUB booted %s, and the host runs %s",
				moments[cut].Round(time.Second), takes.Round(time.Second), h.entries(), h.must("uname -r"))
		})
	}
}

func (h grubHost) endsAllOldOrAllNew() {
	h.boot()
	allOld := "[ -s /var/lib/holdfast/failed/2 ] && " + rests("1", h.image.old)
	h.await("{ " + rests("2", h.image.new) + "; } || { " + allOld + "; }")
	if h.must("uname -r") == h.image.new {
		h.wantKernels(h.image.old, h.image.new)
	} else {
		h.wantKernels(h.image.old)
	}
}

// upgradeKernel takes a machine that is off through the upgrade to version 2, and then cuts its power.
// It keeps telling watch how much of the processor's time the upgrade has taken, and returns the total.
func (h grubHost) upgradeKernel(watch func(spent time.Duration)) (spent time.Duration) {
	h.boot()
	h.await(rests("1", h.image.old))
	h.must("holdfast deliver /root/2 --version 2; sync")
	follow := func(done <-chan struct{}, earlier time.Duration) {
		for {
			spent = earlier + h.worked()
			watch(spent)
			select {
			case <-done:
				return
			case <-time.After(5 * time.Millisecond):
			}
		}
	}
	passed := rests("2", h.image.new)
	follow(h.awaitInBackground(passed, false), -h.worked())
	h.powerOn()
	follow(h.awaitInBackground(passed, true), spent)
	h.must(passed)
	h.cutPower()
	return spent
}

// diskAfterACut returns a copy of the disk as a kill of QEMU would leave it now. The machine then goes on.
func (m *machine) diskAfterACut() string {
	m.Helper()
	if m.qemu != nil {
		pid := m.qemu.Process.Pid
		m.check(unix.Kill(pid, unix.SIGSTOP))
		m.check(unix.Waitid(unix.P_PID, pid, &unix.Siginfo{}, unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT, nil))
		defer func() { m.check(unix.Kill(pid, unix.SIGCONT)) }()
	}
	disk := m.TempDir() + "/disk"
	testkit.Shell(m, `cp --sparse=always "$1/disk" "$2"`, m.dir, disk)
	return disk
}

// awaitInBackground returns a channel that is closed once a condition holds, or the machine has gone down.
func (h grubHost) awaitInBackground(condition string, booting bool) <-chan struct{} {
	done := make(chan struct{})
	h.check(h.shell.SetDeadline(time.Now().Add(patience)))
	go func() {
		defer close(done)
		if booting {
			_, _ = h.answers.ReadString('\n') // if the machine goes down, the command fails too
		}
		_, _, _ = h.try("until " + condition + "; do sleep 2; done")
	}()
	return done
}
