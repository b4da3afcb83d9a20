package interfaces

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"filippo.io/age"

	"holdfast/internal/testkit"
)

// These are the usual sizes.
const (
	templates  = 100
	treeFiles  = 1000
	components = 3
	values     = 20
	overrides  = 10
	secrets    = 10
	recipients = 50
	releases   = 20
	commits    = 20
	events     = 200
	dataFiles  = 1000
	packages   = 20
)

// workshop is a directory with release sources, feeds and the roots of hosts, at some multiple of the usual sizes.
// Commands act on the host in root/ unless they name another.
type workshop struct {
	t     *testing.T
	dir   string
	scale int
	// calls counts the timed calls, which gives each a number for a new version, value or directory.
	calls      int
	round      int
	supervisor *exec.Cmd
}

func newWorkshop(t *testing.T, scale int) *workshop {
	w := &workshop{t: t, dir: t.TempDir(), scale: scale}
	t.Cleanup(w.stop)
	w.installPrograms()
	w.writeSource()
	w.writeTree("source/site", treeFiles*scale)
	w.shell(`holdfast release keygen --no-password
		holdfast identity --root seed >source/.age-recipients
		mkdir seed/etc/holdfast/keys
		cp release.pub seed/etc/holdfast/keys
		cp -a seed root`)
	for i := range secrets * scale {
		w.shell(fmt.Sprintf("echo hidden-%d | holdfast secret set source/secrets/S%d.age", i, i))
	}
	return w
}

// installPrograms lays the programs out as a build does, which is where service install looks for them.
func (w *workshop) installPrograms() {
	const script = `mkdir "$1"; cp "$2" "$1/holdfast"; cp "$3" "$1/holdfast-launcher"; cp "$4" "$1/rollback.sh"`
	program := testkit.Build(w.t, "holdfast/supervisor")
	launcher := testkit.Build(w.t, "holdfast/launcher")
	testkit.Shell(w.t, script, w.path("bin"), program, launcher, testkit.Source("scripts", "rollback.sh"))
}

func (w *workshop) path(name string) string { return filepath.Join(w.dir, name) }

func (w *workshop) write(name, text string) {
	testkit.WriteTree(w.t, w.dir, map[string]string{name: text})
}

// begin starts a round of a row.
func (w *workshop) begin(round int) {
	w.calls++
	w.round = round
}

// expand fills in $N, which is new in each call, and $ROUND and $DIR.
func (w *workshop) expand(text string) string {
	return strings.NewReplacer("$N", fmt.Sprint(w.calls), "$ROUND", fmt.Sprint(w.round), "$DIR", w.dir).Replace(text)
}

func (w *workshop) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = w.dir
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	cmd.Env = []string{
		"PATH=" + w.path("bin") + ":" + os.Getenv("PATH"),
		"HOLDFAST_ROOT=" + w.path("root"),
		"HOME=" + w.dir,
		"EDITOR=sed -i 1iedited",
	}
	return cmd
}

func (w *workshop) try(script string) error {
	_, err := Run(w.command("sh", "-ec", w.expand(script)), 0, "")
	return err
}

func (w *workshop) shell(script string) {
	w.t.Helper()
	testkit.Check(w.t, w.try(script))
}

const manifestHead = `manifest_version: 1
health: {settle: 0s}
actions:
  judge: {run: 'if grep broken "$HOLDFAST_ROOT/etc/switch"; then exit 1; fi'}
surfaces:
  - {id: switch, out: /etc/switch, content: "{{SWITCH}}", notify: [judge]}
  - {id: site, kind: sync_verified, source: site/, out: /srv/site/}
`

const component = `manifest_version: 1
vars: {name: , port: 9000}
surfaces:
  - {id: home, kind: directory, out: "/srv/{{ name }}"}
  - {id: conf, template: worker.j2, syntax: jinja, out: "/etc/workers/{{ name }}.conf"}
`

// writeSource writes all of the release but its tree and its secrets, and the host's values and overrides.
func (w *workshop) writeSource() {
	var manifest, state strings.Builder
	manifest.WriteString(manifestHead)
	for i := range templates * w.scale {
		fmt.Fprintf(&manifest, "  - {id: t%d, template: templates/t%[1]d.tpl, out: /etc/app/t%[1]d.conf}\n", i)
		text := w.template(i)
		w.write(fmt.Sprintf("source/templates/t%d.tpl", i), text)
		if i < overrides*w.scale {
			w.write(fmt.Sprintf("seed/etc/holdfast/overrides/templates/t%d.tpl", i), "overridden\n"+text)
		}
	}
	for i := range secrets * w.scale {
		const surface = "  - {id: s%d, content: '{{S%[1]d}}', out: /etc/keys/s%[1]d, secret_surface: true}\n"
		fmt.Fprintf(&manifest, surface, i)
	}
	manifest.WriteString("values:\n  SWITCH: {default: first}\n")
	for i := range secrets * w.scale {
		fmt.Fprintf(&manifest, "  S%d: {encrypted: secrets/S%[1]d.age}\n", i)
	}
	manifest.WriteString("use:\n")
	for i := range components * w.scale {
		fmt.Fprintf(&manifest, "  - {id: c%d, from: worker, vars: {name: worker%[1]d}}\n", i)
	}
	for i := range values * w.scale {
		fmt.Fprintf(&state, "V%d=value-%[1]d\n", i)
	}
	w.write("source/manifest.yaml", manifest.String())
	w.write("source/worker/manifest.yaml", component)
	w.write("source/worker/worker.j2", "{{ name }} listens on {{ port }}\n")
	w.write("seed/etc/holdfast/state.env", state.String())
	w.write("seed/etc/holdfast/config.yaml", "settle: 0s\n")
}

// template returns about 2 KiB with six placeholders.
func (w *workshop) template(number int) string {
	var text strings.Builder
	for key := range 6 {
		fmt.Fprintf(&text, "key_%d = {{V%d}}\n", key, (number+key)%(values*w.scale))
		for line := range 6 {
			fmt.Fprintf(&text, "option_%d_%d_%d = a fixed value that pads the file\n", number, key, line)
		}
	}
	return text.String()
}

// writeTree writes files of 2 KiB, a hundred to a directory. Like text, they compress to about half.
func (w *workshop) writeTree(dir string, files int) {
	random := rand.NewChaCha8([32]byte{})
	content := make([]byte, 1<<10)
	for i := range files {
		_, _ = random.Read(content) // It never fails.
		w.write(fmt.Sprintf("%s/d%d/f%d", dir, i/100, i%100), fmt.Sprintf("%x", content))
	}
}

func (w *workshop) writeRecipients() {
	var list strings.Builder
	for range recipients * w.scale {
		fmt.Fprintln(&list, testkit.Must(age.GenerateX25519Identity()).Recipient())
	}
	w.write("many/.age-recipients", list.String())
}

// writeHistory replaces the history. The host cuts it down to the usual length at its next event.
func (w *workshop) writeHistory() {
	type event struct {
		ID      int       `json:"id"`
		Time    time.Time `json:"time"`
		Kind    string    `json:"kind"`
		Message string    `json:"message"`
	}
	var history struct {
		LastID int     `json:"last_id"`
		Events []event `json:"events"`
	}
	for range events * w.scale {
		history.LastID++
		e := event{ID: history.LastID, Time: time.Now(), Kind: "failure", Message: "the printer did not answer"}
		history.Events = append(history.Events, e)
	}
	w.write("root/var/lib/holdfast/events.json", string(testkit.Must(json.Marshal(history))))
}

// writeData gives the host in dbhost/ a data directory of schema 1.
func (w *workshop) writeData() {
	w.write("db.yaml", "manifest_version: 1\nsurfaces: [{id: db, kind: data, out: /srv/db, schema: 1, migrate: ':'}]\n")
	w.shell("mkdir db dbhost; cp db.yaml db/manifest.yaml; holdfast converge --from db --root dbhost")
	w.writeTree("dbhost/srv/db", dataFiles*w.scale)
}

// writeFeed publishes many small releases in feed/. None goes to all hosts, since an index keeps only ten of those.
func (w *workshop) writeFeed() {
	w.write("small/manifest.yaml", "manifest_version: 1\nsurfaces: [{id: page, content: hello, out: /srv/page}]\n")
	for i := range releases * w.scale {
		w.shell(fmt.Sprintf(`holdfast release build small --version 0.%d --key release.key
			holdfast release publish 0.%[1]d.tar.gz --feed feed --key release.key --deltas 0 --rollout 99`, i))
	}
}

// writeCheckout makes a git repository of the templates, in which each commit after the first changes one.
func (w *workshop) writeCheckout() {
	w.shell(fmt.Sprintf(`git init -q checkout
		cd checkout
		cp -r ../source/templates .
		echo 'manifest_version: 1' >manifest.yaml
		for i in $(seq %d); do
			echo changed >>templates/t$i.tpl
			git add .
			git -c user.name=tests -c user.email=tests@example.org -c maintenance.auto=false commit -qm change
		done`, commits*w.scale))
}

// writeRepository makes Debian packages in debian/, and a release in locked/ that needs them all.
func (w *workshop) writeRepository() {
	repository := testkit.NewRepository(w.t)
	repository.Add("bookworm", "base-files", "1", "Priority: required", "Essential: yes")
	var names []string
	for i := range packages * w.scale {
		name := fmt.Sprint("package", i)
		repository.Add("bookworm", name, "1")
		names = append(names, name)
	}
	const manifest = "manifest_version: 1\nsurfaces: [{id: all, kind: package, packages: [%s]}]\n"
	w.write("locked/manifest.yaml", fmt.Sprintf(manifest, strings.Join(names, ", ")))
	testkit.Check(w.t, os.Rename(repository.Dir, w.path("debian")))
}
