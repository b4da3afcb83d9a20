//go:build integration

package integration

import (
	"fmt"
	"math/rand/v2"
	"strings"

	"holdfast/internal/testkit"
)

// flaw is what is wrong with a release.
type flaw string

const (
	noFlaw       flaw = "sound"
	badCheck     flaw = "fails a check"
	badAction    flaw = "fails an action"
	badMigration flaw = "fails its migration"
	badScript    flaw = "fails a package's script"
	// A release that waits stays on trial until the test breaks it, or delivers another.
	waits flaw = "waits on trial"
)

// highestSchema is that of the last mix-app in mixrepo.
const highestSchema = 4

// mixedRelease is a release with every kind of surface.
type mixedRelease struct {
	name, dir string
	flaw      flaw
	// program is the version of mix-app, and schema that of its data. A release may have neither.
	program string
	schema  int
}

// mixer makes up the releases of one seed.
type mixer struct {
	*rand.Rand
	seed  uint64
	count int
	// flat keeps the surfaces out of components.
	flat bool
	// readableBy holds what every release with a schema says of it.
	readableBy [highestSchema + 1]int
	made       map[string]mixedRelease
}

func newMixer(seed uint64) *mixer {
	m := &mixer{Rand: rand.New(rand.NewPCG(seed, 20)), seed: seed, made: map[string]mixedRelease{}}
	for schema := range m.readableBy {
		m.readableBy[schema] = []int{schema, schema, 1}[m.IntN(3)]
	}
	return m
}

func (m *mixer) oneIn(n int) bool { return m.IntN(n) == 0 }

// next writes a release into dir. With schema 0 it has no application.
func (m *mixer) next(h *Host, schema int, f flaw) mixedRelease {
	m.count++
	made := mixedRelease{name: fmt.Sprint("r", m.count), dir: h.t.TempDir(), flaw: f, schema: schema}
	r := &randomRelease{Rand: m.Rand, files: map[string]string{}}
	kinds := []func(*randomRelease){mixedTools, mixedCopies, randomAccounts, randomPaths, randomFiles, randomUnits, randomTables, randomSettings}
	if schema > 0 {
		made.program = fmt.Sprintf("%d.%d", schema, m.IntN(2))
		kinds = append(kinds, func(r *randomRelease) { m.addApplication(r, made) })
	}
	m.Shuffle(len(kinds), func(i, j int) { kinds[i], kinds[j] = kinds[j], kinds[i] })
	for _, kind := range kinds {
		kind(r)
	}
	r.add("name", "kind: render_from_state, out: /srv/name, notify: [last]", made.name)
	action, check, settle := "true", "test ! -e /run/mix/broken-"+made.name, "0s"
	switch f {
	case badAction:
		action = "! grep -qx " + made.name + " /srv/name"
	case badCheck:
		check = "false"
	case waits:
		settle = "1h"
	}
	r.files["manifest.yaml"] = fmt.Sprintf(`manifest_version: 1
surfaces:
%s
vars: {extras: %s}
actions: {last: {run: '%s'}}
health: {timeout: 300ms, settle: %s, checks: [{id: %s, command: '%s'}, {id: upstream, command: 'test ! -e /run/mix/sick'}]}
`, strings.Join(r.surfaces, "\n"), r.oneOf("[]", "[a]", "[b, a]"), action, settle, made.name, check)
	addFields(r.files, m.seed<<8+uint64(m.count))
	if !m.flat {
		r.files = intoComponents(r.files, m.seed<<8+uint64(m.count), false)
	}
	testkit.WriteTree(h.t, made.dir, r.files)
	m.made[made.name] = made
	return made
}

func (m *mixer) addApplication(r *randomRelease, made mixedRelease) {
	migrate := fmt.Sprintf("cd $HOLDFAST_DATA; echo %d >form.new", made.schema)
	if made.flaw == badMigration {
		migrate += "; rm -f form; false"
	}
	migrate += " && mv form.new form && rm -f converting"
	r.add("app", "kind: package, packages: [mix-app="+made.program+"]", "")
	r.add("release", "kind: render_from_state, out: /etc/mix/release, restart_unit: mix-app", made.name+"\n")
	r.add("again", "kind: render_from_state, out: /etc/mix/release.d/again, restart_unit: mix-app", made.name+"\n")
	r.maybe("conffile", "kind: render_from_state, out: /etc/mix/app.conf", r.oneOf("ours = 1\n", "ours = 2\n"))
	r.add("db", fmt.Sprintf("kind: data, out: /var/lib/mix, schema: %d, readable_by: %d, keep: 1, stop: [mix-app.service], migrate: '%s'",
		made.schema, m.readableBy[made.schema], migrate), "")
}

func mixedTools(r *randomRelease) {
	r.maybe("tool", "kind: package, packages: [mix-tool="+r.oneOf("1", "2")+"]", "")
	r.add("extra", `kind: package, for_each: extras, packages: ["mix-{{ item }}"]`, "")
}

func mixedCopies(r *randomRelease) {
	if r.maybe("tree", "kind: sync_verified, source: tree/, out: /opt/mix/", "") {
		r.files["tree/always"] = r.oneOf("one", "two")
		r.files["tree/"+r.oneOf("a", "deep/b", "deep/er/c")] = "sometimes"
	}
	r.maybe("secret", "kind: render_from_state, secret_surface: true, out: /etc/mix-secret-"+r.oneOf("a", "b"), r.oneOf("one", "two"))
	r.add("stack", `kind: persist_rendered, secret_surface: true, out: /opt/stack.yml, images: {app/web: "`+r.oneOf("1", "2")+`"}`,
		"services: {web: {image: 'app/web:0'}}\n")
}
