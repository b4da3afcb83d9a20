package inventory

import (
	"cmp"
	"net"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/feed"
	"holdfast/internal/feed/fleet"
	"holdfast/internal/release/values"
)

// A PC's firmware describes it in the first directory, and that of a board such as a Raspberry Pi in the second.
const (
	dmi        = "/sys/class/dmi/id/"
	deviceTree = "/sys/firmware/devicetree/base/"
)

// firmwareLimit is the most that the kernel puts in such a file, on any size of page.
const firmwareLimit = 64 << 10

func machine(host layout.Layout) fleet.Facts {
	system := values.OSRelease(host)
	var kernel unix.Utsname
	_ = unix.Uname(&kernel) // it cannot fail
	return fleet.Facts{
		MachineID: feed.MachineID(host),
		SerialNumber: firmware(host,
			dmi+"product_serial", dmi+"chassis_serial", dmi+"board_serial", deviceTree+"serial-number"),
		Model:     model(host),
		Addresses: addresses(),
		OS:        cmp.Or(system["PRETTY_NAME"], system["NAME"]),
		OSID:      system["ID"],
		OSVersion: system["VERSION_ID"],
		Kernel:    unix.ByteSliceToString(kernel.Release[:]),
	}
}

func model(host layout.Layout) string {
	maker := firmware(host, dmi+"sys_vendor", dmi+"board_vendor")
	product := firmware(host, dmi+"product_name", dmi+"board_name", deviceTree+"model")
	if strings.HasPrefix(product, maker) {
		return product
	}
	return strings.TrimSpace(maker + " " + product)
}

// firmware returns the first of the files that says something.
func firmware(host layout.Layout, paths ...string) string {
	for _, path := range paths {
		data, _ := durable.ReadFile(host.Path(path), firmwareLimit) // only root may read a serial number
		text := strings.TrimSpace(strings.TrimRight(string(data), "\x00"))
		if !isPlaceholder(text) {
			return text
		}
	}
	return ""
}

// isPlaceholder recognises what makers leave in a field that they never filled in, and all their boxes share.
func isPlaceholder(text string) bool {
	switch strings.ToLower(text) {
	case "to be filled by o.e.m.", "default string", "not specified", "not applicable", "none", "n/a", "unknown",
		"system serial number", "chassis serial number", "system product name", "system manufacturer",
		"0123456789", "123456789", "1234567890":
		return true
	}
	return strings.Trim(text, "0.- ") == ""
}

// addresses lists those by which another machine might reach the host, IPv4 first.
func addresses() []string {
	var v4, v6 []string
	all, _ := net.InterfaceAddrs() // the other facts are worth telling without them
	for _, address := range all {
		network, ok := address.(*net.IPNet)
		switch {
		case !ok || !network.IP.IsGlobalUnicast():
		case network.IP.To4() != nil:
			v4 = append(v4, network.IP.String())
		default:
			v6 = append(v6, network.IP.String())
		}
	}
	return slices.Concat(v4, v6)
}
