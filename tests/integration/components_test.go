//go:build integration

package integration

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"strconv"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

// intoComponents moves runs of a mixed release's surfaces into components, some of them nested. The order stays.
// It has a source of chance of its own, so that the rest of a seed's story is the same with and without it.
func intoComponents(files map[string]string, seed uint64, all bool) map[string]string {
	chance := rand.New(rand.NewPCG(seed, 24))
	var surfaces []string
	var rest strings.Builder
	for line := range strings.Lines(files["manifest.yaml"]) {
		if strings.HasPrefix(line, "- {id:") {
			surfaces = append(surfaces, line)
		} else if line != "surfaces:\n" {
			rest.WriteString(line)
		}
	}
	moved := maps.Clone(files)
	const vars = `vars: {extras: "{{ extras }}"}`
	var uses []string
	for len(surfaces) > 0 && (all || chance.IntN(4) > 0) {
		count := 1 + chance.IntN(len(surfaces))
		id := fmt.Sprint("c", len(uses))
		uses = append(uses, fmt.Sprintf("{id: %s, from: %[1]s, %s}", id, vars))
		dir := id
		if chance.IntN(2) == 0 {
			moved[dir+"/manifest.yaml"] = "vars: {extras: }\nuse: [{id: inner, from: inner, " + vars + "}]\n"
			dir += "/inner"
		}
		for name, text := range files {
			moved[path.Join(dir, name)] = text
		}
		moved[dir+"/manifest.yaml"] = "vars: {extras: }\nsurfaces:\n" + strings.Join(surfaces[:count], "")
		surfaces = surfaces[count:]
	}
	moved["manifest.yaml"] = fmt.Sprintf("%suse: [%s]\nsurfaces:\n%s", &rest, strings.Join(uses, ", "), strings.Join(surfaces, ""))
	return moved
}

// untouched prints what any write or restart would change, even one that left the same bytes.
const untouched = `find /etc /opt /srv /usr/local /var/lib/mix /var/lib/dpkg -xdev ! -type d ! -name rows ! -name 'lock*' \
		! -path '/etc/holdfast/*' -printf '%p %i %C@\n' | sort
	systemctl show --property Id,InvocationID '*.service' | grep . | paste - - | grep -v holdfast.service | sort
	nft --handle list ruleset; cat /run/mix/starts /run/mix/scripts`

func TestMovingSurfacesIntoComponentsChangesNothing(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "root")
	repository := t.TempDir()
	testkit.Shell(t, `chmod 755 "$2"; "$1" "$2"`, testkit.Source("tests", "integration", "mixrepo"), repository)
	seeds := 1
	if os.Getenv("HOLDFAST_LONG") != "" {
		seeds = 10
	}
	for seed := range uint64(seeds) {
		t.Run(strconv.Itoa(int(seed)), func(t *testing.T) {
			h := bootMix(t, repository)
			m := newMixer(seed)
			m.flat = true
			flat := testkit.ReadTree(t, m.next(h.Host, 1, noFlaw).dir)
			// This surface and its package are in place, and then skipped.
			flat["manifest.yaml"] = strings.Replace(flat["manifest.yaml"], "{id: app,", "{id: app, when: {exists: /run/mix/wanted},", 1)
			flat["manifest.yaml"] = strings.Replace(flat["manifest.yaml"], "run: 'true'", "run: 'echo acted >>/run/mix/starts'", 1)
			deliver := func(name string, files map[string]string) {
				r := mixedRelease{name: name, dir: t.TempDir()}
				testkit.WriteTree(t, r.dir, files)
				h.deliver(r)
				h.awaitGood(name)
			}
			h.Must(`touch /run/mix/wanted`)
			deliver("flat", flat)
			h.Wait(`test -s /run/mix/acknowledged && test -e /var/lib/mix/.holdfast.label`)
			before := h.Must(untouched)
			step := func(name string, files map[string]string) {
				deliver(name, files)
				if differing := differingLines(before, h.Must(untouched)); differing != "" {
					t.Fatalf("on %s, the host has (+) and lacks (-):\n%s", name, differing)
				}
			}
			step("moved", intoComponents(flat, seed, true))
			step("back", flat)
			h.Must(`rm /run/mix/wanted`)
			step("moved-while-skipped", intoComponents(flat, seed+1, true))
			step("back-while-skipped", flat)
		})
	}
}
