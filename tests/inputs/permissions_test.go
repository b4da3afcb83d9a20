package inputs

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"syscall"
	"testing"

	"holdfast/internal/testkit"
)

func (h *host) setSurfaces(surfaces string) {
	testkit.WriteTree(h.t, h.release, map[string]string{"manifest.yaml": "manifest_version: 1\nsurfaces: [" + surfaces + "]\n"})
}

// wantAfter converges to some surfaces, and checks the permissions of /etc/f, as "MODE" or "MODE UID:GID".
func (h *host) wantAfter(surfaces, want string) {
	h.t.Helper()
	h.setSurfaces(surfaces)
	h.converge()
	wantIn(h.t, h.converge(), "nothing to change")
	h.wantPermissions(want)
}

func (h *host) wantPermissions(want string) {
	h.t.Helper()
	st := testkit.Must(os.Stat(h.root + "/etc/f")).Sys().(*syscall.Stat_t)
	if got := fmt.Sprintf("%o %d:%d", st.Mode&0o7777, st.Uid, st.Gid); !strings.HasPrefix(got, want) {
		h.t.Fatalf("/etc/f has %s, want %s", got, want)
	}
}

func TestOtherUsersLoseAccessToASecret(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{
		"render_from_state, template: FILE", "render_from_state, in_place: true, template: FILE",
		"sync_verified, source: FILE", "block, template: FILE",
	} {
		surface := func(file, more string) string {
			return "{id: f, out: /etc/f, kind: " + strings.Replace(kind, "FILE", file, 1) + more + "}"
		}
		secret := surface("secret", ", secret_surface: true")
		h := newHost(t, "", map[string]string{"secret": "hunter2\n", "open": "open\n"})
		h.write("etc/f", "the host's\n")
		h.wantAfter(secret, "640")
		testkit.Check(t, os.Chmod(h.root+"/etc/f", 0o644))
		h.wantAfter(secret, "640")
		h.wantAfter(surface("open", ""), "644")
		h.wantAfter(surface("secret", ", secret_surface: true, mode: 604"), "604")
		h.wantAfter(secret, "600")
	}
}

// A service may have been reading the file as another user.
func TestAnUpgradeOfTheProgramAloneClosesNoFile(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"render_from_state", "block"} {
		h := newHost(t, "", map[string]string{"t": "{{TOKEN}}\n"})
		h.write("etc/f", "the host's\n")
		h.write("etc/holdfast/secrets/TOKEN", "first")
		secret, current := "{id: f, out: /etc/f, template: t, secret_surface: true, kind: "+kind+"}", h.program
		h.program = testkit.FirstFleet(t, "holdfast")
		h.wantAfter(secret, "644")
		h.program = current
		h.wantAfter(secret, "644")
		wantIn(t, h.converge(), "every user can read it")
		h.write("etc/holdfast/secrets/TOKEN", "second")
		h.wantAfter(secret, "640")
	}
}

func TestABlockGivesItsFileAModeAndAnOwner(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "root")
	block := func(id, more string) string {
		return "{id: " + id + ", kind: block, template: t, out: /etc/f" + more + "}, "
	}
	owned := block("a", ", mode: 600, owner: 1500, group: 1501")
	h := newHost(t, "", map[string]string{"t": "line\n"})
	h.wantAfter(owned, "600 1500:1501")
	h.setSurfaces("")
	h.converge()

	h.write("etc/f", "the host's\n")
	h.wantAfter(block("a", ""), "644 0:0")
	h.wantAfter(owned+block("b", ""), "600 1500:1501")
	testkit.Check(t, os.Chown(h.root+"/etc/f", 7, 7))
	h.wantAfter(owned+block("b", ", owner: 1500"), "600 1500:1501")
	h.wantAfter(block("b", ", owner: 1500"), "644 1500:0")
	h.wantAfter("", "644 0:0")
	h.want("etc/f", "the host's\n")

	h.setSurfaces(owned + block("b", ", mode: 644"))
	h.wantBlame("release", "different modes")
	h.setSurfaces(block("a", ", secret_surface: true") + block("b", ", mode: 644"))
	h.wantBlame("release", "puts a secret into it")
	h.wantPermissions("644 0:0")
}

func TestABlockNeverMixesEncodings(t *testing.T) {
	t.Parallel()
	const manifest = "surfaces: [{id: b, kind: block, template: t, out: /etc/f}]"
	for _, c := range []struct{ host, template, want string }{
		{"a\n", "\ufeffb\r\n\ufeffc\r\n", "a\n# BEGIN holdfast b\nb\nc\n# END holdfast b\n"},
		{"\ufeffa\r\n", "é\n", "\ufeffa\r\n# BEGIN holdfast b\r\né\r\n# END holdfast b\r\n"},
		{"\xe9\n", "\xe8\n", "\xe9\n# BEGIN holdfast b\n\xe8\n# END holdfast b\n"},
	} {
		h := newHost(t, manifest, map[string]string{"t": c.template})
		h.write("etc/f", c.host)
		h.converge()
		h.want("etc/f", c.want)
		wantIn(t, h.converge(), "nothing to change")
	}
	for _, c := range []struct{ host, template, blame, says string }{
		{"\xff\xfea\x00\n\x00", "b\n", "host", "/etc/f is UTF-16"},
		{"\x00a\x00\n", "b\n", "host", "/etc/f is UTF-16"},
		{"\xe9\n", "é\n", "host", "/etc/f is in Latin-1"},
		{"a\n", "\xff\xfeb\x00\n\x00", "release", "t: the block is not UTF-8, but UTF-16"},
		{"a\n", "\xe9\n", "release", "t: the block is not UTF-8, but Latin-1"},
	} {
		h := newHost(t, manifest, map[string]string{"t": c.template})
		h.write("etc/f", c.host)
		h.wantBlame(c.blame, c.says)
		h.want("etc/f", c.host)
	}
}

func TestAReleaseCannotInstallSettingsThatHoldfastCannotRead(t *testing.T) {
	t.Parallel()
	for says, text := range map[string]string{
		"config.yaml:1: not valid YAML: not UTF-8": "# caf\xe9\nsettle: 1s\n",
		"config.yaml:2: not valid YAML: not UTF-8": "settle: 1s\n\x00",
		"limit of 1 MiB": strings.Repeat("# a comment\n", 100_000),
	} {
		for _, kind := range []string{"render_from_state, template: t", "sync_verified, source: t"} {
			h := newHost(t, "surfaces: [{id: c, out: /etc/holdfast/config.yaml, kind: "+kind+"}]", map[string]string{"t": text})
			h.write("etc/holdfast/config.yaml", "settle: 2s\n")
			h.wantBlame("release", says)
			h.want("etc/holdfast/config.yaml", "settle: 2s\n")
		}
	}
}

func TestDownloadedSettingsAreCheckedToo(t *testing.T) {
	t.Parallel()
	const text = "# caf\xe9\n"
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, text) }))
	defer server.Close()
	manifest := "surfaces: [{id: c, out: /etc/holdfast/config.yaml, kind: sync_verified, checksum_source: sums, source: '" + server.URL + "/c'}]"
	h := newHost(t, manifest, map[string]string{"sums": fmt.Sprintf("%x  c\n", sha256.Sum256([]byte(text)))})
	h.wantBlame("release", "not UTF-8")
}

func TestARollbackGivesAFileItsModeBack(t *testing.T) {
	t.Parallel()
	h := newHost(t, oneFile(""), map[string]string{"t": "text"})
	h.run(0, "", "deliver", ".", "--version", "1")
	h.run(0, "", "converge")
	h.setSurfaces("{id: f, kind: render_from_state, template: t, out: /etc/f, mode: 600}")
	h.run(0, "", "deliver", ".", "--version", "2")
	h.run(0, "", "converge")
	h.wantPermissions("600")
	h.write("var/lib/holdfast/known-good", "1\n")
	h.write("var/lib/holdfast/failed/2", "it crashed\n")
	h.run(0, "", "converge")
	h.wantPermissions("644")
}
