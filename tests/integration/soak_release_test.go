//go:build integration

package integration

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"holdfast/internal/release/manifest"
)

// soakRelease is all that sets one release of the soak apart: its name, and a draw for each of soakParts.
type soakRelease struct {
	version string
	draws   map[string]soakDraw
}

// soakDraw decides what one part declares. It lasts from release to release, until the part is drawn again.
type soakDraw struct {
	seed uint64
	// count is how often the part has been drawn again, and in is the release that last did so.
	count int
	in    string
	// doomed is set if that release is a bad one.
	doomed bool
}

func firstSoakRelease() soakRelease {
	r := soakRelease{"first", map[string]soakDraw{}}
	for _, part := range soakParts {
		r.draws[part.name] = soakDraw{in: r.version}
	}
	return r
}

// next returns a release that differs from r in a few parts, and in the one that is named.
func (r soakRelease) next(random *rand.Rand, version string, doomed bool, named string) soakRelease {
	next := soakRelease{version, maps.Clone(r.draws)}
	for _, part := range soakParts {
		if random.IntN(part.oneIn) == 0 || part.name == named {
			next.draws[part.name] = soakDraw{random.Uint64(), r.draws[part.name].count + 1, version, doomed}
		}
	}
	return next
}

// soakDraft is a release written out: its source, and beside it the model of a host that runs it.
type soakDraft struct {
	// randomRelease holds the source. Its Rand, and the draw, are those of the part that is being written.
	randomRelease
	soakDraw
	version       string
	vars, checks  []string
	uses          []string
	token         string
	settle, grace string
	// locked is the version of demo-locked that the release's lock is to have.
	locked int

	// wants are the lines that the script soaklook must print.
	wants   []string
	damages []soakDamage
}

// soakDamage is a script that moves the host away from a surface of the kind.
type soakDamage struct {
	kind, script string
	costly       bool
}

func (r soakRelease) draft() *soakDraft {
	// A healthy release has all the time that a loaded machine may need.
	d := &soakDraft{version: r.version, settle: "0s", grace: "5m"}
	d.files = map[string]string{}
	for _, part := range soakParts {
		d.soakDraw = r.draws[part.name]
		d.Rand = rand.New(rand.NewPCG(d.seed, 0))
		part.write(d)
	}
	return d
}

func (d *soakDraft) manifest() string {
	return fmt.Sprintf(`manifest_version: 1
release_tag: "@RELEASE_TAG@"
compose_file: /srv/soak/stack/compose.yml
vars: {%s}
use: [%s]
values:
  TOKEN: {encrypted: TOKEN.age}
actions:
  nginx: {verify: nginx -t, reload_unit: nginx.service}
health: {settle: %s, timeout: %s, checks: [%s]}
surfaces:
%s
`, strings.Join(d.vars, ", "), strings.Join(d.uses, ", "), d.settle, d.grace, strings.Join(d.checks, ", "), strings.Join(d.surfaces, "\n"))
}

func (d *soakDraft) check(id, form, target string) {
	d.checks = append(d.checks, fmt.Sprintf("{id: %s, %s: %q, timeout: 1m}", id, form, target))
}

// some returns each of the names two times in three.
func (d *soakDraft) some(names ...string) []string {
	return slices.DeleteFunc(names, func(string) bool { return d.IntN(3) == 0 })
}

func (d *soakDraft) want(format string, args ...any) {
	d.wants = append(d.wants, fmt.Sprintf(format, args...))
}

// wantFile takes a mode and an owner, as "644 root:root".
func (d *soakDraft) wantFile(path, access, content string) {
	d.want("path %s f %s", path, access)
	d.want("%x  %s", sha256.Sum256([]byte(content)), path)
}

func (d *soakDraft) wantDirectory(path, access string) { d.want("path %s d %s", path, access) }
func (d *soakDraft) wantLink(path, target string)      { d.want("path %s l 777 root:root%s", path, target) }

func (d *soakDraft) damage(kind, script string) {
	d.damages = append(d.damages, soakDamage{kind: kind, script: script})
}

func (d *soakDraft) costlyDamage(kind, script string) {
	d.damages = append(d.damages, soakDamage{kind, script, true})
}

// TestSoakCoversEveryKind needs no host, so that a new kind cannot stay out of the soak unnoticed.
func TestSoakCoversEveryKind(t *testing.T) {
	t.Parallel()
	random, release := rand.New(rand.NewPCG(1, 0)), firstSoakRelease()
	for range 100 {
		d := release.draft()
		for _, kind := range manifest.Kinds {
			if !strings.Contains(d.manifest(), "kind: "+kind.Name+",") {
				t.Fatalf("a release of the soak declares no %s: add it to soakParts", kind.Name)
			}
			// Data belongs to its service, and so is never repaired.
			if kind.Name != "data" && !slices.ContainsFunc(d.damages, func(d soakDamage) bool { return d.kind == kind.Name }) {
				t.Fatalf("the soak never has a %s repaired: add a damage to its part", kind.Name)
			}
		}
		release = release.next(random, "next", false, "")
	}
}
