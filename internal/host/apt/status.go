package apt

import (
	"crypto/md5"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/release/debname"
)

// databaseLimit bounds each file of dpkg's and apt's databases, and the ledger.
const databaseLimit = 256 << 20

// stanza is one paragraph of a Debian control file.
type stanza string

func (s stanza) field(name string) string { return debname.Stanza(s).Field(name) }

// dpkgEntry is a package's entry in dpkg's database. The zero value is a package that dpkg does not know.
type dpkgEntry struct {
	stanza
	arch, version string
	// These are the three words of the Status field, such as "install ok installed".
	selection, flag, phase string
}

// installed returns the version whose files are on the disk, in whole or in part.
func (r dpkgEntry) installed() string {
	if r.phase == "not-installed" || r.phase == "config-files" {
		return ""
	}
	return r.version
}

// broken reports whether dpkg began to install or remove the package, and did not finish.
func (r dpkgEntry) broken() bool {
	return r.torn() || r.phase == "unpacked" || r.phase == "half-configured"
}

// torn reports whether only some of the package's files may be on the disk.
func (r dpkgEntry) torn() bool { return r.flag == "reinstreq" || r.phase == "half-installed" }

// hasFilesOf reports whether the version is wholly unpacked, configured or not.
// No version means that the files are gone.
func (r dpkgEntry) hasFilesOf(version string) bool { return r.installed() == version && !r.torn() }

func (r dpkgEntry) unknown() bool { return r.phase == "" || r.phase == "not-installed" }

// is reports whether the package is wholly at the version, or wholly removed if that is empty.
func (r dpkgEntry) is(version string) bool { return r.installed() == version && !r.broken() }

// exact names the package for dpkg, which may know the name in several architectures.
func (r dpkgEntry) exact() string { return r.field("Package") + ":" + r.arch }

// info returns the path of one of the package's control files, such as "prerm".
func (r dpkgEntry) info(file string) string {
	name := r.field("Package")
	if r.field("Multi-Arch") == "same" {
		name = r.exact()
	}
	return filepath.Join(dpkgDir, "info", name+"."+file)
}

// files counts the paths that the package owns.
func (r dpkgEntry) files() int {
	list, _ := readText(r.info("list")) // a package without a list owns nothing
	return strings.Count(list, "\n")
}

// paths returns the paths that the package owns, as dpkg spells them.
func (r dpkgEntry) paths() (paths []string) {
	list, _ := readText(r.info("list")) // a package without a list owns nothing
	for path := range strings.SplitSeq(list, "\n") {
		if path != "" && path != "/." {
			paths = append(paths, path)
		}
	}
	return paths
}

// sums returns the MD5 sum of each of the package's files that dpkg has one for.
func (r dpkgEntry) sums() map[string]string {
	sums := map[string]string{}
	list, _ := readText(r.info("md5sums")) // a package need not have any
	for line := range strings.SplitSeq(list, "\n") {
		if sum, path, found := strings.Cut(line, "  "); found {
			sums[filepath.Join("/", path)] = sum
		}
	}
	return sums
}

// conffile is a configuration file, and the MD5 sum that it has in its package.
type conffile struct {
	path, sum string
	// obsolete says that the installed version no longer ships it.
	obsolete bool
}

func (r dpkgEntry) conffiles() (all []conffile) {
	for line := range strings.Lines(r.field("Conffiles")) {
		line, removed := strings.CutSuffix(strings.TrimSpace(line), " remove-on-upgrade")
		line, obsolete := strings.CutSuffix(line, " obsolete")
		if i := strings.LastIndexByte(line, ' '); i > 0 {
			all = append(all, conffile{line[:i], line[i+1:], obsolete || removed})
		}
	}
	return all
}

// changed reports whether something other than the package's own bytes is at the path.
func (c conffile) changed() bool {
	info, err := os.Lstat(c.path)
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	f, err := durable.Open(c.path, info.Size())
	if err != nil {
		return true
	}
	defer f.Close()
	sum := md5.New()
	_, err = io.Copy(sum, f)
	return err != nil || !info.Mode().IsRegular() || hex.EncodeToString(sum.Sum(nil)) != c.sum
}

// database is dpkg's database at one moment.
type database struct {
	// native is the host's own architecture.
	native   string
	packages map[string]dpkgEntry
	// interrupted says that dpkg is running, or was killed.
	interrupted bool
	// text is the status file.
	text string
}

// readStatus reads dpkg's database. It starts no program and takes no lock.
func readStatus(dir string) (*database, error) {
	// dpkg logs each step in updates/, and merges them into status when it ends.
	// Reading them first means that a merge in between loses nothing.
	entries, err := os.ReadDir(filepath.Join(dir, "updates"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	texts := []string{""}
	for _, entry := range entries {
		if strings.Trim(entry.Name(), "0123456789") == "" {
			text, err := readText(filepath.Join(dir, "updates", entry.Name()))
			if err != nil {
				return nil, err
			}
			texts = append(texts, text)
		}
	}
	if texts[0], err = readText(filepath.Join(dir, "status")); err != nil {
		return nil, err
	}
	s := parseStatus(texts...)
	if s.native == "" {
		err := fmt.Errorf("%s/status does not list dpkg, so holdfast cannot manage packages here", dir)
		return nil, report.Hint(err,
			"the kind package needs a host with apt and dpkg; use `when` to leave the surface out on others")
	}
	return s, nil
}

// parseStatus reads the status file, and then each update to it.
func parseStatus(texts ...string) *database {
	s := &database{interrupted: len(texts) > 1, packages: make(map[string]dpkgEntry, len(texts[0])/768)}
	s.text = texts[0]
	for _, text := range texts {
		rest, found := strings.CutPrefix(text, "Package: dpkg\n")
		if !found {
			_, rest, found = strings.Cut(text, "\nPackage: dpkg\n")
		}
		if found {
			s.native = stanza(rest).field("Architecture")
			break
		}
	}
	for _, text := range texts {
		for paragraph := range strings.SplitSeq(text, "\n\n") {
			r := dpkgEntry{stanza: stanza(paragraph)}
			r.arch = r.field("Architecture")
			r.version = r.field("Version")
			selection, rest, _ := strings.Cut(r.field("Status"), " ")
			r.selection = selection
			r.flag, r.phase, _ = strings.Cut(rest, " ")
			if name := r.field("Package"); name != "" {
				s.packages[s.key(name, r.arch)] = r
			}
		}
	}
	return s
}

// key names a package as apt does: with its architecture only if that is a foreign one.
func (s *database) key(name, arch string) string {
	if arch == "" || arch == "all" || arch == s.native {
		return name
	}
	return name + ":" + arch
}

// canonical drops the architecture from a name if it is the host's own.
func (s *database) canonical(name string) string {
	base, arch, _ := strings.Cut(name, ":")
	return s.key(base, arch)
}

// version returns the installed version of a package, or "".
func (s *database) version(name string) string { return s.packages[name].installed() }

// qualified names a package for apt. With an architecture at its end, a last
// "+" or "-" of the name cannot be taken for an order to install or remove.
func (s *database) qualified(name string) string {
	if strings.Contains(name, ":") {
		return name
	}
	return name + ":" + s.native
}

// broken returns the packages that are half installed, sorted.
func (s *database) broken() (names []string) {
	for name, r := range s.packages {
		if r.broken() {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// automatic returns the packages that apt has marked as automatically installed.
func (s *database) automatic() (map[string]bool, error) {
	text, err := readText("/var/lib/apt/extended_states")
	auto := map[string]bool{}
	for paragraph := range strings.SplitSeq(text, "\n\n") {
		if p := stanza(paragraph); p.field("Auto-Installed") == "1" {
			auto[s.key(p.field("Package"), p.field("Architecture"))] = true
		}
	}
	return auto, err
}

// readText returns a file's content, which is empty if the file is not there.
func readText(path string) (string, error) {
	text, err := durable.ReadText(path, databaseLimit)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return text, err
}
