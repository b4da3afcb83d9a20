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

var networkKind = Kind{
	Name: NetworkApply, check: (*checker).network,
	Fields: templateFields + "applier scope validate secret_surface gate",
}

func (c *checker) network(at place, s *Surface) {
	needTemplate(at, s)
	if !need(at, s, "applier", s.Applier) {
		return
	}
	if s.Applier != Nftables && s.Applier != Sysctl {
		if lower := strings.ToLower(s.Applier); lower == Nftables || lower == Sysctl || lower == "nft" {
			at.Key("applier").Errorf("applier %q would be run as a command\nthe built-in ones are nftables and sysctl", s.Applier)
		}
		if s.Template == "" && s.Validate != "" {
			at.Key("validate").Errorf("validate needs a template, to have something to judge")
		}
		return
	}
	need(at, s, "template", s.Template)
	if !need(at, s, "scope", s.Scope) {
		return
	}
	if s.Applier == Sysctl {
		if s.Scope = strings.TrimSuffix(s.Scope, "."); !madeOf(s.Scope, "._-/") {
			at.Key("scope").Errorf("scope must be a prefix of keys, such as net.ipv4")
		}
		return
	}
	words := strings.Fields(s.Scope)
	if len(words) != 2 || !slices.Contains([]string{"ip", "ip6", "inet", "arp", "bridge", "netdev"}, words[0]) ||
		!madeOf(words[1], "_.-") || strings.ContainsAny(words[1][:1], "0123456789.-") {
		at.Key("scope").Errorf("scope must be a family and a table, such as \"inet app\"")
		s.Scope = "" // so that lint does not hold the rules to it
		return
	}
	s.Scope = strings.Join(words, " ")
	c.claim(at, "scope", "table", s.Scope, s.When)
}
