package manifest

import (
	"slices"
	"strings"
)

// NetworkApply is the kind for an nftables table, kernel settings, or a command that applies rules.
const NetworkApply = "network_apply"

// The appliers that are not commands.
const (
	Nftables = "nftables"
	Sysctl   = "sysctl"
)

// NetworkSpec holds the fields of a network_apply surface.
type NetworkSpec struct {
	Applier string `yaml:"applier"`
	// Scope is "FAMILY TABLE" for nftables, and a dotted prefix with no last dot for sysctl.
	Scope string `yaml:"scope"`
}

// Network returns the fields of a network_apply surface. They are empty for any other kind.
func (s *Surface) Network() NetworkSpec { return specOf[NetworkSpec](s) }

var networkKind = Kind{
	Name:       NetworkApply,
	Fields:     templateFields + "validate secret_surface gate",
	Spec:       func() any { return &NetworkSpec{} },
	knownToAll: true,
	check:      (*checker).network,
}

func (c *checker) network(at place, s *Surface) {
	spec := s.Spec.(*NetworkSpec)
	needTemplate(at, s)
	if !need(at, s, "applier", spec.Applier) {
		return
	}
	if spec.Applier != Nftables && spec.Applier != Sysctl {
		checkApplierCommand(at, s, spec.Applier)
		return
	}
	requireTemplate(at, s)
	if !need(at, s, "scope", spec.Scope) {
		return
	}
	if spec.Applier == Sysctl {
		spec.Scope = strings.TrimSuffix(spec.Scope, ".")
		if !madeOf(spec.Scope, "._-/") {
			at.Key("scope").Errorf("scope must be a prefix of keys, such as net.ipv4")
		}
		return
	}
	words := strings.Fields(spec.Scope)
	if len(words) != 2 || !isTable(words[0], words[1]) {
		at.Key("scope").Errorf("scope must be a family and a table, such as \"inet app\"")
		spec.Scope = "" // so that lint does not hold the rules to it
		return
	}
	spec.Scope = strings.Join(words, " ")
	c.claim(at, "scope", "table", spec.Scope, s.When)
}

func checkApplierCommand(at place, s *Surface, command string) {
	if lower := strings.ToLower(command); lower == Nftables || lower == Sysctl || lower == "nft" {
		at.Key("applier").Errorf("applier %q would be run as a command\n"+
			"the built-in ones are nftables and sysctl", command)
	}
	if !s.HasTemplate() && s.Validate != "" {
		at.Key("validate").Errorf("validate needs a template, to have something to judge")
	}
}

// isTable reports whether nftables would take a family and a name for those of a table.
func isTable(family, name string) bool {
	families := []string{"ip", "ip6", "inet", "arp", "bridge", "netdev"}
	return slices.Contains(families, family) && madeOf(name, "_.-") && !strings.ContainsAny(name[:1], "0123456789.-")
}
