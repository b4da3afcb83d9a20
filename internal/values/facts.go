package values

import (
	"cmp"
	"encoding/binary"
	"net"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"holdfast/internal/durable"
	"holdfast/internal/envfile"
	"holdfast/internal/jinja"
	"holdfast/internal/layout"
)

// factNames lists every fact. A dot stands for a mapping.
var factNames = []string{"hostname", "fqdn", "arch", "cpus", "memory_mb", "os.id", "os.version_id", "os.codename", "ipv4.address", "ipv4.interface"}

// newFacts returns a function for each fact, which reads it once and gives nil if
// the host has none. Facts come from files and the kernel: no program runs, and no packet is sent.
func newFacts(host layout.Layout) map[string]func() jinja.Value {
	read := func(path string) string {
		data, _ := durable.ReadFile(path, envfile.SizeLimit) // the fact is then undefined
		return string(data)
	}
	onHost := func(path string) string {
		real, _ := host.Resolve(path)
		return read(real)
	}
	uname := sync.OnceValue(func() (u unix.Utsname) {
		_ = unix.Uname(&u) // it cannot fail
		return u
	})
	name := sync.OnceValue(func() string {
		// Under a root, the running kernel's name is another host's.
		if words := strings.Fields(onHost("/etc/hostname")); host.Rooted() && len(words) > 0 {
			return words[0]
		}
		u := uname()
		return unix.ByteSliceToString(u.Nodename[:])
	})
	system := sync.OnceValue(func() map[string]string {
		fields, _ := envfile.Parse("os-release", []byte(cmp.Or(onHost("/etc/os-release"), onHost("/usr/lib/os-release"), read("/etc/os-release"))))
		return fields
	})
	route := sync.OnceValues(func() (string, net.IP) { return defaultRoute(read("/proc/net/route")) })

	return map[string]func() jinja.Value{
		"hostname":       textFact(func() string { short, _, _ := strings.Cut(name(), "."); return short }),
		"fqdn":           textFact(func() string { return fullName(name(), cmp.Or(onHost("/etc/hosts"), read("/etc/hosts"))) }),
		"arch":           textFact(func() string { u := uname(); return unix.ByteSliceToString(u.Machine[:]) }),
		"cpus":           numberFact(func() int { return countRanges(read("/sys/devices/system/cpu/online")) }),
		"memory_mb":      numberFact(func() int { return memoryMiB(read("/proc/meminfo")) }),
		"os.id":          textFact(func() string { return system()["ID"] }),
		"os.version_id":  textFact(func() string { return system()["VERSION_ID"] }),
		"os.codename":    textFact(func() string { return system()["VERSION_CODENAME"] }),
		"ipv4.address":   textFact(func() string { return addressOn(route()) }),
		"ipv4.interface": textFact(func() string { device, _ := route(); return device }),
	}
}

func textFact(read func() string) func() jinja.Value {
	return sync.OnceValue(func() jinja.Value {
		if text := read(); text != "" {
			return jinja.Str(text)
		}
		return nil
	})
}

func numberFact(read func() int) func() jinja.Value {
	return sync.OnceValue(func() jinja.Value {
		if n := read(); n > 0 {
			return jinja.Int(n)
		}
		return nil
	})
}

// fullName returns the host's name with its domain, if /etc/hosts has that.
func fullName(name, hosts string) string {
	if strings.Contains(name, ".") {
		return name
	}
	for line := range strings.Lines(hosts) {
		line, _, _ = strings.Cut(line, "#")
		words := strings.Fields(line)
		for _, alias := range words[min(1, len(words)):] {
			short, _, dotted := strings.Cut(alias, ".")
			if !strings.EqualFold(short, name) {
				continue
			} else if dotted {
				return alias
			} else if strings.Contains(words[1], ".") && !strings.HasPrefix(words[1], "localhost") {
				return words[1]
			}
		}
	}
	return name
}

// countRanges counts the numbers in a list such as "0-3,6". The processors that
// this process may use will not do: the service and a login can differ in those.
func countRanges(list string) (n int) {
	for span := range strings.SplitSeq(strings.TrimSpace(list), ",") {
		from, to, _ := strings.Cut(span, "-")
		first, err := strconv.Atoi(from)
		if last, _ := strconv.Atoi(cmp.Or(to, from)); err == nil {
			n += last - first + 1
		}
	}
	return n
}

func memoryMiB(meminfo string) int {
	_, rest, _ := strings.Cut(meminfo, "MemTotal:")
	number, _, _ := strings.Cut(rest, "kB")
	kib, _ := strconv.ParseInt(strings.TrimSpace(number), 10, 64)
	return int(kib / 1024)
}

// defaultRoute returns the device and the gateway of the default route with the lowest metric.
func defaultRoute(table string) (device string, gateway net.IP) {
	var lowest uint64
	for line := range strings.Lines(table) {
		// Iface Destination Gateway Flags RefCnt Use Metric Mask ...
		f := strings.Fields(line)
		if len(f) < 8 || f[0] == "*" || f[1] != "00000000" || f[7] != "00000000" {
			continue
		}
		if metric, _ := strconv.ParseUint(f[6], 10, 32); device == "" || metric < lowest {
			word, _ := strconv.ParseUint(f[2], 16, 32)
			device, gateway, lowest = f[0], binary.NativeEndian.AppendUint32(nil, uint32(word)), metric
		}
	}
	return device, gateway
}

// addressOn returns a device's IPv4 address on the gateway's network, or else its first.
func addressOn(device string, gateway net.IP) (first string) {
	link, err := net.InterfaceByName(device)
	if err != nil {
		return ""
	}
	addresses, _ := link.Addrs()
	for _, address := range addresses {
		if network, ok := address.(*net.IPNet); ok && network.IP.To4() != nil {
			if network.Contains(gateway) {
				return network.IP.String()
			}
			first = cmp.Or(first, network.IP.String())
		}
	}
	return first
}
