package values

import (
	"maps"
	"slices"
	"strings"

	"holdfast/internal/release/jinja"
)

// A role often gives a fact a fallback, as in ansible_fqdn | default('localhost'). If only
// holdfast's own names for the facts were defined, such a role would silently get the fallback.

// An ansibleFact is one of Ansible's facts, made from one of ours.
type ansibleFact struct {
	from string
	// convert may be nil. A fact that it turns into nil is undefined.
	convert func(s *Set, text string) jinja.Value
}

var ansibleFacts = map[string]ansibleFact{
	"architecture":               {from: "arch"},
	"machine":                    {from: "arch"},
	"hostname":                   {from: "hostname"},
	"fqdn":                       {from: "fqdn"},
	"domain":                     {"fqdn", domainOf},
	"memtotal_mb":                {from: "memory_mb"},
	"processor_vcpus":            {from: "cpus"},
	"system":                     {"arch", func(*Set, string) jinja.Value { return jinja.Str("Linux") }},
	"distribution":               {"os.id", distributionOf},
	"os_family":                  {"os.id", onDebianFamily("Debian")},
	"pkg_mgr":                    {"os.id", onDebianFamily("apt")},
	"distribution_release":       {from: "os.codename"},
	"distribution_major_version": {"os.version_id", majorVersionOf},
	"distribution_version":       {"os.version_id", fullVersionOf},
}

// distributions maps the ID of os-release to Ansible's name, for the systems of Debian's family.
var distributions = map[string]string{"debian": "Debian", "raspbian": "Debian", "ubuntu": "Ubuntu"}

// ansibleName returns the fact that Ansible knows by a name, or nil.
func (sc *Scope) ansibleName(name string) jinja.Value {
	key, isFact := strings.CutPrefix(name, "ansible_")
	if !isFact {
		return nil
	}
	// A release that was sealed before these names existed must go on giving the same files.
	if sc.set.release != nil && sc.set.release.IsFirstFormat() {
		return nil
	}
	if key != "facts" {
		return sc.ansibleFact(key)
	}
	keys := append(slices.Sorted(maps.Keys(ansibleFacts)), "default_ipv4")
	get := func(key string) (jinja.Value, error) { return sc.ansibleFact(key), nil }
	return &jinja.Lazy{Keys: keys, Get: get}
}

func (sc *Scope) ansibleFact(key string) jinja.Value {
	if key == "default_ipv4" {
		return sc.facts("ipv4.")
	}
	fact, known := ansibleFacts[key]
	if !known {
		return nil
	}
	ours := sc.fact(fact.from)
	text, isText := ours.(jinja.Str)
	if fact.convert == nil || !isText || sc.set.guessing {
		return ours
	}
	converted := fact.convert(sc.set, string(text))
	sc.Host = sc.Host || converted == nil
	return converted
}

func domainOf(_ *Set, fqdn string) jinja.Value {
	_, domain, _ := strings.Cut(fqdn, ".")
	return jinja.Str(domain)
}

func distributionOf(_ *Set, id string) jinja.Value {
	if name, known := distributions[id]; known {
		return jinja.Str(name)
	}
	return nil
}

func onDebianFamily(answer string) func(*Set, string) jinja.Value {
	return func(_ *Set, id string) jinja.Value {
		if _, known := distributions[id]; known {
			return jinja.Str(answer)
		}
		return nil
	}
}

func majorVersionOf(_ *Set, version string) jinja.Value {
	major, _, _ := strings.Cut(version, ".")
	return jinja.Str(major)
}

// fullVersionOf adds Debian's point release, which its os-release leaves out.
func fullVersionOf(s *Set, version string) jinja.Value {
	if s.fact("os.id") != jinja.Str("debian") {
		return jinja.Str(version)
	}

	// Without this file, the version stays as it is.
	full := strings.TrimSpace(readHostFact(s.host, "/etc/debian_version"))
	if strings.HasPrefix(full, version+".") {
		return jinja.Str(full)
	}
	return jinja.Str(version)
}
