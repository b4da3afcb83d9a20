package values

import (
	"testing"

	"holdfast/internal/base/layout"
	"holdfast/internal/testkit"
)

func TestTheFullNameComesFromTheLineThatNamesTheHost(t *testing.T) {
	for hosts, want := range map[string]string{
		"":                                       "edge",
		"127.0.1.1\tedge.example.org edge\r\n":   "edge.example.org",
		"10.0.0.1 box.example.org EDGE\n":        "box.example.org",
		"127.0.0.1 localhost.localdomain edge\n": "edge",
		"# 10.0.0.1 edge.old.org\n10.0.0.2 edge2.example.org\n": "edge",
	} {
		if got := fullName("edge", hosts); got != want {
			t.Errorf("%q gives %q, want %q", hosts, got, want)
		}
	}
}

func TestTheDefaultRouteIsTheOneWithTheLowestMetric(t *testing.T) {
	const table = `Iface	Destination	Gateway	Flags	RefCnt	Use	Metric	Mask
wlan0	00000000	0101A8C0	0003	0	0	600	00000000
tun0	00000000	0100080A	0003	0	0	0	00000080
eth0	00000000	0A00000A	0003	0	0	100	00000000
eth1	0000000A	00000000	0001	0	0	0	00FFFFFF
`
	if device, gateway := defaultRoute(table); device != "eth0" || gateway.String() != "10.0.0.10" {
		t.Errorf("got %s by %s", device, gateway)
	}
	if device, _ := defaultRoute(""); device != "" {
		t.Errorf("an empty table gives %s", device)
	}
}

func TestProcessorsAreCountedAcrossGaps(t *testing.T) {
	if got := countRanges("0-3,6,8-9\n"); got != 7 {
		t.Errorf("got %d", got)
	}
}

func TestTheDebianArchitectureIsThatOfDpkg(t *testing.T) {
	host := layout.Layout{Root: t.TempDir()}
	testkit.WriteTree(t, host.Root, map[string]string{"var/lib/dpkg/status": "" +
		"Package: dpkg-dev\nStatus: install ok installed\nArchitecture: all\n\n" +
		"Package: dpkg\nStatus: deinstall ok config-files\nArchitecture: arm64\n\n" +
		"Package: dpkg\nStatus: install ok installed\nArchitecture: armhf\nVersion: 1\n\n"})
	if got := debArchitecture(host); got != "armhf" {
		t.Errorf("got %q", got)
	}
}
