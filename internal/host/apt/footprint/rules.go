package footprint

import (
	"path/filepath"
	"slices"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
)

// Rules say which parts of a host are compared, and how.
type Rules struct {
	// Trees are compared whole, and their files are copied.
	// The first is the host's configuration, and the others are the helpers' records.
	Trees []string
	// Programs is the directory below which the neighbours of a package's paths are compared
	// too, and new directories whole.
	Programs string
	// Local is the administrator's own part of Programs. Its files are never copied.
	Local string
	// Common holds the directories in Programs to which scripts add, whether or not their package has anything there.
	Common []string
	// Data holds the directories in which only a package's links are compared.
	Data []string
	// Ignored holds patterns of paths that are never looked at, with all below them.
	Ignored []string
	// Rewritten holds files that the running system rewrites at any time.
	// A run changes them only by making them something else.
	Rewritten []string
	// Caches holds patterns of paths that are made from others.
	// They go back where they can, and are never reported or saved.
	Caches []string
	// Links returns further paths to compare: the links that a helper keeps outside the trees.
	Links func() []string
	// Services says that the running units and programs are compared too.
	Services bool
	// Tables holds the files that have a record for each of many packages, with the function that reads each.
	Tables map[string]func(text string) []row
}

// The files in which dpkg keeps what dpkg-statoverride, dpkg-divert and update-alternatives were told.
const (
	StatOverrides = "/var/lib/dpkg/statoverride"
	Diversions    = "/var/lib/dpkg/diversions"
	alternatives  = "/var/lib/dpkg/alternatives"
)

// Debian holds the rules for a real host.
var Debian = &Rules{
	Trees: []string{
		"/etc",
		StatOverrides, StatOverrides + "-old", Diversions, Diversions + "-old", alternatives,
		"/var/lib/systemd/deb-systemd-helper-enabled", "/var/lib/systemd/deb-systemd-helper-masked",
		"/var/lib/systemd/deb-systemd-user-helper-enabled", "/var/lib/systemd/deb-systemd-user-helper-masked",
		"/var/lib/ucf", "/var/cache/debconf", "/var/lib/update-rc.d", "/var/lib/pam", "/var/lib/shells.state",
		"/var/lib/sgml-base", "/var/lib/xml-core", "/var/lib/emacsen-common/state",
		// These say which modules, sites and settings have been enabled once, and so are not enabled again.
		"/var/lib/apache2/module", "/var/lib/apache2/conf", "/var/lib/apache2/site", "/var/lib/php/modules",
	},
	Programs: "/usr",
	Local:    "/usr/local",
	Common: []string{
		"/usr", "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/libexec", "/usr/share",
		"/usr/lib/systemd/system", "/usr/lib/udev/rules.d",
		"/usr/lib/tmpfiles.d", "/usr/lib/sysusers.d", "/usr/lib/sysctl.d",
		"/usr/share/keyrings", "/usr/share/applications",
		"/usr/local", "/usr/local/bin", "/usr/local/sbin", "/usr/local/lib", "/usr/local/share", "/usr/local/etc",
	},
	Data: []string{"/var", "/srv", "/home", "/root", "/run", "/tmp"},
	Ignored: []string{
		// Accounts stay, since files may carry their numbers.
		"/etc/passwd", "/etc/group", "/etc/shadow", "/etc/gshadow", "/etc/subuid", "/etc/subgid",
		"/etc/passwd[+.\\-]*", "/etc/group[+.\\-]*", "/etc/shadow[+.\\-]*",
		"/etc/gshadow[+.\\-]*", "/etc/sub[ug]id[+.\\-]*",
		"/etc/.pwd.lock",
		// etckeeper commits from a hook of apt, and its history is not to be rewritten.
		"/etc/.git", "/etc/.etckeeper",
		layout.EtcDir, layout.LibexecDir, "/etc/systemd/system.control",
		"/proc", "/sys", "/dev",
	},
	Rewritten: []string{"/etc/resolv.conf", "/etc/adjtime", "/etc/machine-id"},
	Caches: []string{
		"/etc/ld.so.cache", "/etc/mailcap", "/etc/ssl/certs/ca-certificates.crt", "/etc/ssl/certs/java/cacerts",
		"/var/lib/dpkg/*-old", "/var/cache/debconf/*-old", "/var/lib/ucf/hashfile.*", "/var/lib/ucf/registry.*",
		"/usr/share/info/dir*", "/usr/share/*/*.cache", "/usr/share/icons/*/*.cache", "/usr/lib/udev/hwdb.bin",
	},
	Links:    linksOfAlternatives,
	Services: true,
	Tables: map[string]func(string) []row{
		StatOverrides:                      linesBy(3),
		Diversions:                         threeLines,
		"/var/lib/ucf/hashfile":            linesBy(1),
		"/var/lib/ucf/registry":            linesBy(1),
		"/var/cache/debconf/config.dat":    paragraphs,
		"/var/cache/debconf/passwords.dat": paragraphs,
		"/var/cache/debconf/templates.dat": paragraphs,
	},
}

// linksOfAlternatives returns the links of each group, which its file lists before its first empty line.
func linksOfAlternatives() (links []string) {
	resolver := Resolver{}
	for _, group := range children(alternatives) {
		data, _ := durable.ReadFile(group, fileLimit) // a group that cannot be read has no links
		head, _, _ := strings.Cut(string(data), "\n\n")
		for line := range strings.SplitSeq(head, "\n") {
			if filepath.IsAbs(line) {
				links = append(links, resolver.Path(line))
			}
		}
	}
	return links
}

// isSibling reports whether a name is one that holdfast gives the files of a change that is under way.
func isSibling(name string) bool {
	return strings.HasPrefix(name, ".holdfast-") && strings.HasSuffix(name, "~")
}

func (r *Rules) isConfiguration(path string) bool { return layout.Within(path, r.Trees[0]) }
func (r *Rules) isHelpers(path string) bool       { return within(path, r.Trees[1:]) }

// Compares reports whether a package's file is among what a run compares.
func (r *Rules) Compares(file string) bool {
	file = Resolver{}.Path(file)
	return within(file, r.Trees) || !within(file, r.Data)
}

// isRewrite reports whether a change is one that the running system makes by itself.
func (r *Rules) isRewrite(path string, s step) bool {
	return s.Before.isFile() && s.After.isFile() && slices.Contains(r.Rewritten, path)
}

func (r *Rules) ignores(path string) bool {
	return isSibling(filepath.Base(path)) || matches(r.Ignored, path)
}

func (r *Rules) isCache(path string) bool {
	return isBytecode(path) || matches(r.Caches, path)
}

// isBytecode reports whether a path is where Python keeps compiled code, which any run of a program may write.
func isBytecode(path string) bool { return strings.Contains(path+"/", "/__pycache__/") }

func matches(patterns []string, path string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		found, _ := filepath.Match(pattern, path) // the patterns are sound
		return found
	})
}

func within(path string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return layout.Within(path, dir) })
}
