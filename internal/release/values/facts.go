package values

import (
	"cmp"
	"encoding/binary"
	"net"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/envfile"
	"holdfast/internal/base/layout"
	"holdfast/internal/release/debname"
	"holdfast/internal/release/jinja"
)

// factNames lists every fact. A dot stands for a mapping.
var factNames = []string{
	"hostname", "fqdn", "arch", "deb_arch", "cpus", "memory_mb",
	"os.id", "os.version_id", "os.codename",
	"ipv4.address", "ipv4.interface",
}

// newFacts returns a function for each fact, which reads it once and gives nil if
// the host has none. Facts come from files and the kernel: no program runs, and no packet is sent.
func newFacts(host layout.Layout) map[string]func() jinja.Value {
	name := sync.OnceValue(func() string { return nameOf(host) })
	system := sync.OnceValue(func() map[string]string { return OSRelease(host) })
	route := sync.OnceValues(func() (string, net.IP) { return defaultRoute(readFact("/proc/net/route")) })
	shortName := func() string {
		short, _, _ := strings.Cut(name(), ".")
		return short
	}
	device := func() string {
		device, _ := route()
		return device
	}
	return map[string]func() jinja.Value{
		"hostname":       textFact(shortName),
		"fqdn":           textFact(func() string { return fullName(name(), hostsFile(host)) }),
		"arch":           textFact(architecture),
		"deb_arch":       textFact(func() string { return debArchitecture(host) }),
		"cpus":           numberFact(func() int { return countRanges(readFact("/sys/devices/system/cpu/online")) }),
		"memory_mb":      numberFact(func() int { return memoryMiB(readFact("/proc/meminfo")) }),
		"os.id":          textFact(func() string { return system()["ID"] }),
		"os.version_id":  textFact(func() string { return system()["VERSION_ID"] }),
		"os.codename":    textFact(func() string { return system()["VERSION_CODENAME"] }),
		"ipv4.address":   textFact(func() string { return addressOn(route()) }),
		"ipv4.interface": textFact(device),
	}
}

// readFact returns a file of the running machine, or "". A fact whose file cannot be read is undefined.
func readFact(path string) string {
	data, _ := durable.ReadFile(path, envfile.SizeLimit)
	return string(data)
}

// readHostFact is readFact for a file under the root.
func readHostFact(host layout.Layout, path string) string {
	real, _ := host.Resolve(path)
	return readFact(real)
}

func nameOf(host layout.Layout) string {
	// Under a root, the running kernel's name is another host's.
	if host.Rooted() {
		if words := strings.Fields(readHostFact(host, "/etc/hostname")); len(words) > 0 {
			return words[0]
		}
	}
	return unix.ByteSliceToString(uname().Nodename[:])
}

func architecture() string { return unix.ByteSliceToString(uname().Machine[:]) }

// debArchitecture returns the architecture of the package dpkg, which is the one that dpkg calls its own.
// The kernel's differs from it where a 64-bit kernel runs a 32-bit system.
func debArchitecture(host layout.Layout) string {
	const (
		database      = "/var/lib/dpkg/status"
		databaseLimit = 256 << 20
	)
	path, _ := host.Resolve(database)
	if !durable.Exists(path) {
		path = database
	}
	status, _ := durable.ReadFile(path, databaseLimit)
	for text := range strings.SplitSeq(string(status), "\n\n") {
		stanza := debname.Stanza(text)
		if stanza.Field("Package") == "dpkg" && !strings.HasPrefix(stanza.Field("Status"), "deinstall ") {
			return stanza.Field("Architecture")
		}
	}
	return ""
}

func uname() *unix.Utsname {
	var u unix.Utsname
	_ = unix.Uname(&u) // it cannot fail
	return &u
}

// OSRelease returns the fields of the host's os-release file.
func OSRelease(host layout.Layout) map[string]string {
	text := readHostFact(host, "/etc/os-release")
	if text == "" {
		text = readHostFact(host, "/usr/lib/os-release")
	}
	if text == "" {
		text = readFact("/etc/os-release")
	}
	fields, _ := envfile.Parse("os-release", []byte(text))
	return fields
}

func hostsFile(host layout.Layout) string {
	if text := readHostFact(host, "/etc/hosts"); text != "" {
		return text
	}
	return readFact("/etc/hosts")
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
		// ADDRESS CANONICAL-NAME ALIAS...
		words := strings.Fields(line)
		if len(words) < 2 {
			continue
		}
		canonical := words[1]
		for _, alias := range words[1:] {
			short, _, dotted := strings.Cut(alias, ".")
			if !strings.EqualFold(short, name) {
				continue
			}
			if dotted {
				return alias
			}
			if strings.Contains(canonical, ".") && !strings.HasPrefix(canonical, "localhost") {
				return canonical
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
		if err != nil {
			continue
		}
		last, _ := strconv.Atoi(cmp.Or(to, from))
		n += last - first + 1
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
		metric, _ := strconv.ParseUint(f[6], 10, 32)
		if device == "" || metric < lowest {
			word, _ := strconv.ParseUint(f[2], 16, 32)
			device = f[0]
			gateway = binary.NativeEndian.AppendUint32(nil, uint32(word))
			lowest = metric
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
			if first == "" {
				first = network.IP.String()
			}
		}
	}
	return first
}
