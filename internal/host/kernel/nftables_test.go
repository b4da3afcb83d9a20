package kernel

import (
	"strings"
	"testing"
)

func TestOnlyTheElementsOfDynamicSetsAreNoDrift(t *testing.T) {
	const listing = `table inet app {
	set seen {
		type ipv4_addr
		flags dynamic
		elements = { 192.0.2.1, 192.0.2.2,
			     192.0.2.3 }
	}
	set allowed {
		type ipv4_addr
		elements = { 192.0.2.4 }
	}
}
`
	for address, drift := range map[string]bool{"192.0.2.1": false, "192.0.2.3": false, "192.0.2.4": true} {
		rules, _ := SplitListing(listing)
		changed, _ := SplitListing(strings.Replace(listing, address, "192.0.2.9", 1))
		if differs := changed != rules; differs != drift {
			t.Errorf("changing %s is drift: %v", address, differs)
		}
	}
}
