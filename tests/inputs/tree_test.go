package inputs

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

const copiesApp = "surfaces:\n  - {id: app, kind: sync_verified, source: app/, out: /opt/app/}\n"

// shape runs a script in the release's source.
func (h *host) shape(script string) {
	h.t.Helper()
	testkit.Shell(h.t, `cd "$1"; `+script, h.release)
}

// listing describes the entries of a directory, with what each link points at.
func listing(t *testing.T, dir string) string {
	t.Helper()
	cmd := exec.Command("sh", "-c", `find . -printf '%y %p %l\n' | LC_ALL=C sort`)
	cmd.Dir = dir
	return string(testkit.Must(cmd.Output()))
}

func (h *host) wantSameTree() {
	h.t.Helper()
	if got, want := listing(h.t, h.root+"/opt/app"), listing(h.t, h.release+"/app"); got != want {
		h.t.Fatalf("the host has\n%s\nand the release has\n%s", got, want)
	}
}

// publish builds the release, and puts it in a feed that the host follows.
func (h *host) publish(version string) (bundle string) {
	h.t.Helper()
	key, bundle := h.root+"/etc/holdfast/keys/release", h.root+"/"+version+".tar.gz"
	if version == "1" {
		h.write("etc/holdfast/config.yaml", "feed: {url: 'file://"+h.root+"/feed'}\n")
		h.write("etc/holdfast/keys/.keep", "")
		h.run(0, "", "release", "keygen", "--no-password", key)
	}
	h.run(0, "", "release", "build", ".", "--version", version, "--key", key+".key", "-o", bundle)
	h.run(0, "", "release", "publish", bundle, "--feed", h.root+"/feed", "--key", key+".key")
	return bundle
}

const everySortOfLink = `mkdir -p app/lib/v1 app/bin app/var/empty
	echo one >app/lib/v1/cli
	ln -s ../lib/v1/cli app/bin/cli; ln -s v1 app/lib/current; ln -s . app/self; ln -s loop app/loop
	ln -s /etc/passwd app/absolute; ln -s gone app/dangling; ln -s ../../../assets/uploads app/uploads
	ln -s 'a "b"' "app/two
lines"`

func TestLinksAndEmptyDirectoriesArriveAsTheyAre(t *testing.T) {
	t.Parallel()
	for way, send := range map[string]func(h *host, version string){
		"source": func(h *host, _ string) { h.converge() },
		"feed": func(h *host, version string) {
			h.publish(version)
			if version != "1" { // only the delta is left
				testkit.Shell(h.t, `mv "$1/feed/bundles" "$1/aside"`, h.root)
				defer testkit.Shell(h.t, `mv "$1/aside" "$1/feed/bundles"`, h.root)
			}
			h.run(0, "", "update")
			h.run(0, "", "converge")
		},
		"deliver": func(h *host, version string) {
			h.run(0, "", "deliver", ".", "--version", version)
			h.run(0, "", "converge")
			wantIn(h.t, h.converge(), "nothing to change") // the source does not differ from its release
		},
	} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			h := newHost(t, copiesApp, nil)
			h.shape(everySortOfLink + "; seq 100000 >large")
			h.run(0, "", "lint", ".", "--strict")
			send(h, "1")
			h.wantSameTree()

			testkit.Shell(t, `cd "$1/opt/app"; ln -sfn elsewhere dangling; rm bin/cli; rmdir var/empty`, h.root)
			h.converge()
			h.wantSameTree()

			// Each sort of entry becomes each other sort.
			h.shape(`cd app; rm -r lib/current lib/v1 bin/cli dangling self var/empty absolute
				mkdir lib/current dangling; echo two >lib/current/cli; ln -s current lib/v1; echo file >absolute; ln -s ../bin var/empty`)
			send(h, "2")
			h.wantSameTree()
			h.shape(`rm -r app; ` + everySortOfLink)
			send(h, "3")
			h.wantSameTree()
			h.shape(`rm -r app; mkdir app`)
			send(h, "4")
			h.wantSameTree()
		})
	}
}

func TestALinkToWhatTheHostLacksSharesIt(t *testing.T) {
	t.Parallel()
	h := newHost(t, copiesApp+"  - {id: lib, kind: sync_verified, source: lib/, out: /opt/lib/}\n", map[string]string{"lib/cli": "cli", "assets/d/logo": "logo"})
	h.shape(`mkdir app; ln -s ../lib/cli app/cli; ln -s ../assets/d app/d; ln -s logo assets/d/icon; ln -s ../../lib/cli assets/d/far`)
	h.run(0, "", "deliver", ".", "--version", "1")
	h.run(0, "", "converge")
	wantIn(t, listing(t, h.root+"/opt/app"), "l ./cli ../lib/cli", "d ./d", "f ./d/logo", "l ./d/icon logo")
	h.want("opt/app/d/far", "cli")
}

func TestALinkLeadsNoReadOrWriteOutside(t *testing.T) {
	t.Parallel()
	outside := t.TempDir()
	testkit.WriteTree(t, outside, map[string]string{"f": "not the release's"})
	before := testkit.Describe(t, outside)
	const writesF = "  - {id: f, kind: render_from_state, template: t, out: /opt/app/out/f}\n"
	for _, c := range []struct{ more, script, says string }{
		{writesF, `echo x >t`, "through it"},
		{"  - {id: d, kind: sync_verified, source: d/, out: /opt/}\n", `mkdir -p d/app/out; echo x >d/app/out/f`, "through /opt/app/out"},
		{"  - {id: f, kind: render_from_state, template: app/out/f, out: /etc/f}\n", ``, "leaves the release"},
		{"  - {id: f, kind: render_from_state, template: t, out: /etc/f}\n", `ln -s OUT/f t`, "leaves the release"},
		{"  - {id: f, kind: sync_verified, source: t, out: /etc/f}\n", `ln -s OUT/f t`, "leaves the release"},
		{"  - {id: f, kind: render_from_state, syntax: jinja, template: t, out: /etc/f}\n", `echo "{% include 'app/out/f' %}" >t`, "leaves the release"},
		{"", `ln -sr OUT/f app/f`, "leaves the release"},
		{"", `echo '"../x" "y"' >app/.holdfast-links-and-empty-directories-need-a-newer-program`, "expected the name and the target"},
		{"", `mkdir -p app/d/e; echo '"d" "/"' >app/.holdfast-links-and-empty-directories-need-a-newer-program`, "a link and a directory"},
	} {
		h := newHost(t, copiesApp+c.more, nil)
		h.shape(strings.ReplaceAll("mkdir app; ln -s OUT app/out; "+c.script, "OUT", outside))
		h.wantBlame("release", c.says)
		if _, err := os.Lstat(h.root + "/opt"); err == nil {
			t.Errorf("%s: the host has changed", c.says)
		}
	}

	// A later release has a directory where the link was.
	h := newHost(t, copiesApp, nil)
	h.write("elsewhere/f", "the host's")
	h.shape(`mkdir app; ln -s ../../elsewhere app/out`)
	h.converge()
	h.want("opt/app/out/f", "the host's")
	h.shape(`rm app/out; mkdir app/out; echo x >app/out/f`)
	h.converge()
	h.wantSameTree()
	h.want("elsewhere/f", "the host's")
	if testkit.Describe(t, outside) != before {
		t.Error("something outside has changed")
	}
}

func TestAProgramThatKnowsNoLinksRefusesThem(t *testing.T) {
	t.Parallel()
	h := newHost(t, copiesApp, map[string]string{"app/f": ""})
	h.shape(`ln -s f app/link`)
	bundle := h.publish("1")
	current := h.program
	h.program = testkit.FirstFleet(t, "holdfast")
	wantIn(t, h.run(1, "", "deliver", bundle), "need-a-newer-program", "nothing was delivered")

	// What that program has sealed has a copy, and still converges.
	h.run(0, "", "deliver", h.release, "--version", "2")
	h.program = current
	h.run(0, "", "converge")
	wantIn(t, listing(t, h.root+"/opt/app"), "f ./link")
}

func TestAFailedReleaseLeavesLinksAndPermissionsAsTheyWere(t *testing.T) {
	t.Parallel()
	h := newHost(t, copiesApp, map[string]string{"t": "line\n"})
	h.write("etc/f", "the host's\n")
	h.shape(everySortOfLink)
	h.converge()
	before := listing(t, h.root+"/opt")
	h.shape(`cd app; rm -r lib bin/cli var/empty; ln -s bin lib; mkdir bin/cli; echo x >var/empty; cd ..
		echo '  - {id: b, kind: block, template: t, out: /etc/f, secret_surface: true, notify: [fail]}' >>manifest.yaml
		echo 'actions: {fail: {run: "false"}}' >>manifest.yaml`)
	h.run(1, "", "converge", "--from", ".")
	if after := listing(t, h.root+"/opt"); after != before {
		t.Errorf("before:\n%s\nafter:\n%s", before, after)
	}
	h.want("opt/app/bin/cli", "one\n")
	h.want("etc/f", "the host's\n")
	h.wantPermissions("644")
}
