//go:build integration

// Package vm tests holdfast in a Debian virtual machine under QEMU, with Debian's
// kernel, a disk image and no route outside. It needs root, to build the image.
package vm

import (
	"bufio"
	"cmp"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"holdfast/internal/testkit"
)

// patience bounds one command or one boot. The processor is emulated, so both can be slow.
const patience = 20 * time.Minute

// outside is where the machine finds the test's own web server, which is all that it can reach.
const outside = "http://10.0.2.100"

// stockParameters are those in the image. They serve after a power cut too, when debugfs cannot read the disk.
const stockParameters = "root=/dev/nvme0n1 rw console=ttyS0 quiet mitigations=off"

var image = sync.OnceValues(func() ([]byte, error) {
	build := exec.Command(testkit.Source("tests", "vm", "image"))
	build.Stderr = os.Stderr
	return build.Output()
})

// machine is one virtual machine. Its methods fail the test that made it.
type machine struct {
	*testing.T
	// dir holds its disk, and served what its web server gives.
	dir, served string
	// kernel is started directly. If it is empty, the disk's own GRUB boots, under UEFI if uefi is set.
	kernel string
	uefi   bool
	// consoles holds what earlier boots through GRUB have printed.
	consoles string
	server   *httptest.Server
	// boots counts the times that its kernel has been started.
	boots int

	qemu    *exec.Cmd
	shell   net.Conn
	answers *bufio.Reader
}

// newMachine makes a machine with a fresh disk.
func newMachine(t *testing.T) *machine {
	testkit.Need(t, "root", "qemu-system-x86_64", "debugfs", "busybox")
	out, err := image()
	if err != nil {
		t.Fatal("building the image: ", err)
	}
	built := strings.TrimSpace(string(out))
	m := withDisk(t, built+"/disk.raw")
	m.kernel = built + "/vmlinuz"
	return m
}

// withDisk makes a machine with a copy of a disk.
func withDisk(t *testing.T, disk string) *machine {
	m := &machine{T: t, dir: t.TempDir(), served: t.TempDir()}
	testkit.Shell(t, `cp --sparse=always "$1" "$2/disk"`, disk, m.dir)
	m.server = httptest.NewServer(http.FileServer(http.Dir(m.served)))
	t.Cleanup(func() {
		if t.Failed() && m.qemu != nil {
			journal, _, _ := m.try(`journalctl --no-pager -o short-monotonic -n 80; grep -rs '' /var/lib/holdfast/failed`)
			console, _ := os.ReadFile(m.dir + "/console")
			t.Logf("console:\n%s%s\njournal:\n%s", m.consoles, console, journal)
		}
		m.cutPower()
		m.server.Close()
	})
	return m
}

// start runs QEMU, and connects to the machine's shell.
func (m *machine) start(parameters string, args ...string) {
	m.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	m.check(err)
	defer listener.Close()
	if m.kernel != "" {
		args = append(args, "-kernel", m.kernel, "-append", parameters, "-device", "nvme,serial=1,drive=disk")
	} else {
		args = append(args, "-device", "virtio-blk-pci,drive=disk,bootindex=0")
	}
	if m.uefi {
		args = append(args, "-bios", uefiFirmware)
	}
	m.qemu = exec.Command("qemu-system-x86_64", append([]string{
		"-accel", cmp.Or(os.Getenv("VM_ACCEL"), "tcg"), "-m", "512", "-nodefaults", "-display", "none", "-no-reboot",
		"-drive", "if=none,id=disk,format=raw,file=" + m.dir + "/disk",
		"-serial", "file:" + m.dir + "/console", "-serial", "tcp:" + listener.Addr().String(), "-device", "virtio-net-pci,netdev=net,romfile=",
		"-netdev", "user,id=net,restrict=on,guestfwd=tcp:10.0.2.100:80-cmd:busybox nc " + strings.Replace(m.server.Listener.Addr().String(), ":", " ", 1),
	}, args...)...)
	m.qemu.Stderr = os.Stderr
	m.check(m.qemu.Start())
	m.check(listener.(*net.TCPListener).SetDeadline(time.Now().Add(time.Minute)))
	m.shell, err = listener.Accept()
	m.check(err)
	m.answers = bufio.NewReader(m.shell)
}

// boot does what firmware would: it reads the kernel's parameters from the disk, and starts the kernel.
func (m *machine) boot() {
	m.Helper()
	if m.kernel == "" {
		m.bootThroughGRUB()
		return
	}
	parameters, err := exec.Command("debugfs", "-c", "-R", "cat /boot/cmdline.txt", m.dir+"/disk").Output()
	m.check(err)
	m.bootWith(strings.TrimSpace(string(parameters)))
}

func (m *machine) bootWith(parameters string) {
	m.Helper()
	m.boots++
	// On a busy host, the emulated kernel now and then hangs, or gets I/O errors from the emulated disk, before it
	// has mounted that. No program has run by then, so it is started again. A damaged disk fails every try.
	for try := 1; !m.comesUp(parameters); try++ {
		if m.cutPower(); try == 3 {
			m.Fatal("the kernel does not mount the disk")
		}
		m.Log("the kernel did not mount the disk, and is started again")
	}
}

// comesUp starts the kernel and waits for the machine's shell. It returns false if the kernel does not mount the disk.
func (m *machine) comesUp(parameters string) bool {
	m.Helper()
	written := func() time.Time {
		info, err := os.Stat(m.dir + "/disk")
		m.check(err)
		return info.ModTime()
	}
	before, said := written(), ""
	m.start(parameters)
	for began := time.Now(); !strings.HasSuffix(said, "ready\n"); {
		m.check(m.shell.SetDeadline(time.Now().Add(time.Second)))
		part, err := m.answers.ReadString('\n')
		if said += part; !os.IsTimeout(err) || time.Since(began) > patience {
			m.check(err)
		}
		console, _ := os.ReadFile(m.dir + "/console") // QEMU may not have made it yet
		if strings.Contains(string(console), "Unable to mount root fs") || time.Since(began) > patience/5 && !written().After(before) {
			return false
		}
	}
	return true
}

// worked returns how long the emulated processor has run in this boot. Unlike a clock, it does not depend on the host's load.
func (m *machine) worked() time.Duration {
	// The number is Linux's for the processor time of another process.
	var spent unix.Timespec
	m.check(unix.ClockGettime(int32(^m.qemu.Process.Pid<<3|2), &spent))
	return time.Duration(spent.Nano())
}

// cutPower kills QEMU. What the machine's kernel had not yet sent to its disk is lost.
func (m *machine) cutPower() {
	if m.qemu != nil {
		_ = m.qemu.Process.Kill() // it may have ended by itself
		_ = m.qemu.Wait()
		_ = m.shell.Close()
		m.qemu = nil
	}
}

// try runs a script by sh -e. The error says that the machine has gone down meanwhile.
func (m *machine) try(script string) (out string, status int, err error) {
	_ = m.shell.SetDeadline(time.Now().Add(patience)) // the read fails if this does
	_, _ = fmt.Fprintln(m.shell, base64.StdEncoding.EncodeToString([]byte(script)))
	line, err := m.answers.ReadString('\n')
	if err != nil {
		return "", 0, err
	}
	number, encoded, _ := strings.Cut(strings.TrimSpace(line), " ")
	printed, _ := base64.StdEncoding.DecodeString(encoded)
	status, err = strconv.Atoi(number)
	return strings.TrimSpace(string(printed)), status, err
}

// must runs a script that has to succeed, and returns what it printed.
func (m *machine) must(script string) string {
	m.Helper()
	out, status, err := m.try(script)
	if err != nil || status != 0 {
		m.Fatalf("%s: exit status %d, %v\n%s", script, status, err, out)
	}
	return out
}

func (m *machine) want(want, script string) {
	m.Helper()
	if got := m.must(script); got != want {
		m.Fatalf("%s:\n got: %s\nwant: %s", script, got, want)
	}
}

// await waits until a condition holds, and boots the machine each time that it reboots itself.
func (m *machine) await(condition string) {
	m.Helper()
	for range 6 {
		_, _, err := m.try("until " + condition + "; do sleep 2; done")
		if err == nil {
			return
		} else if os.IsTimeout(err) {
			m.Fatalf("gave up after %s waiting for: %s", patience, condition)
		}
		m.check(m.qemu.Wait())
		m.boot()
	}
	m.Fatal("the machine keeps rebooting")
}

// put copies a local directory's content into a directory of the machine.
func (m *machine) put(local, dir string) {
	m.Helper()
	testkit.Shell(m, `tar -C "$1" -cf "$2/files.tar" .`, local, m.served)
	m.must("mkdir -p " + dir + "; busybox wget -qO - " + outside + "/files.tar | tar -C " + dir + " --no-overwrite-dir -x")
}

// install installs the package, and waits until its version is known-good.
func (m *machine) install(config string) {
	m.Helper()
	files := m.TempDir()
	testkit.Shell(m, `cp "$1" "$2/holdfast.deb"`, testkit.Deb(m, "1.0.0"), files)
	testkit.WriteTree(m, files, map[string]string{"config.yaml": config})
	m.put(files, "/root")
	m.must(`mkdir -p /etc/holdfast; cp /root/config.yaml /etc/holdfast; dpkg -i /root/holdfast.deb`)
	m.await(`test -s /var/lib/holdfast/known-good`)
}

func (m *machine) check(err error) {
	m.Helper()
	if err != nil {
		m.Fatal(err)
	}
}
