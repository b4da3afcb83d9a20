package inputs

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

// age runs a program of Debian's age package in the release's directory, and returns what it printed.
func (h *host) age(stdin string, args ...string) (string, error) {
	testkit.Need(h.t, args[0])
	cmd := exec.CommandContext(h.t.Context(), args[0], args[1:]...)
	cmd.Dir, cmd.Stdin = h.release, strings.NewReader(stdin)
	out, err := cmd.Output()
	return string(out), err
}

// adminKey makes an identity outside the release, as a vendor would.
func (h *host) adminKey() (path, recipient string) {
	path = filepath.Join(h.t.TempDir(), "admin.key")
	_, _ = h.age("", "age-keygen", "-o", path)
	recipient, err := h.age("", "age-keygen", "-y", path)
	if err != nil {
		h.t.Fatal(err)
	}
	return path, recipient
}

func (h *host) hostKey() string { return h.root + "/etc/holdfast/identities/host.key" }

// ship writes a file of the release.
func (h *host) ship(name, content string) {
	testkit.WriteTree(h.t, h.release, map[string]string{name: content})
}

func (h *host) opens(key, file, want string) {
	h.t.Helper()
	if got, err := h.age("", "age", "-d", "-i", key, file); got != want || (err == nil) != (want != "") {
		h.t.Errorf("age reads %q from %s, want %q (%v)", got, file, want, err)
	}
}

func wantIn(t *testing.T, printed string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(printed, part) {
			t.Errorf("no %q in:\n%.2000s", part, printed)
		}
	}
}

func TestAHostsIdentityIsMadeOnceAndIsPrivate(t *testing.T) {
	t.Parallel()
	h := newHost(t, "", nil)
	recipient := h.run(0, "", "identity")
	if byAge, _ := h.age("", "age-keygen", "-y", h.hostKey()); recipient != byAge || recipient != h.run(0, "", "identity") {
		t.Errorf("holdfast gives %q, and age %q", recipient, byAge)
	}
	if info, err := os.Stat(h.hostKey()); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the identity is %v (%v)", info, err)
	}
	h.write("etc/holdfast/identities/host.key", "damaged")
	wantIn(t, h.run(1, "", "identity"), "host.key:1")
	h.want("etc/holdfast/identities/host.key", "damaged")
}

func TestSecretSetUsesTheNearestRecipientsAsPeopleSaveThem(t *testing.T) {
	t.Parallel()
	h := newHost(t, "", nil)
	admin, adminRecipient := h.adminKey()
	wantIn(t, h.run(1, "x", "secret", "set", "a.age"), "no .age-recipients")
	h.ship(".age-recipients", adminRecipient)
	h.ship("shop/.age-recipients", "\ufeff# the shop\r\n\r\n  "+strings.TrimSpace(h.run(0, "", "identity"))+" \t# till 1\r\n")
	h.run(0, "top\n", "secret", "set", "a.age")
	h.run(0, "low\x00\xff", "secret", "set", "shop/deep/b.age")
	h.opens(admin, "a.age", "top\n")
	h.opens(h.hostKey(), "a.age", "")
	h.opens(h.hostKey(), "shop/deep/b.age", "low\x00\xff")
	h.opens(admin, "shop/deep/b.age", "")

	identity, _ := os.ReadFile(admin)
	h.ship("typo/.age-recipients", adminRecipient+"age1nope\n")
	h.ship("key/.age-recipients", string(identity))
	before := testkit.ReadTree(t, h.release)
	wantIn(t, h.run(1, "", "secret", "set", "a.age"), "is empty")
	wantIn(t, h.run(1, "x", "secret", "set", "manifest.yaml"), "is not an encrypted file")
	wantIn(t, h.run(1, "x", "secret", "set", "typo/a.age"), ".age-recipients:2")
	if printed := h.run(1, "x", "secret", "set", "key/a.age"); !strings.Contains(printed, "is an identity") || strings.Contains(printed, "AGE-SECRET-KEY-1") {
		t.Error(printed)
	}
	if !maps.Equal(before, testkit.ReadTree(t, h.release)) {
		t.Error("a refusal changed the source")
	}
}

func TestRekeyRewritesOnlyWhatIsStaleAndAllOrNone(t *testing.T) {
	t.Parallel()
	h := newHost(t, "", nil)
	admin, adminRecipient := h.adminKey()
	both := adminRecipient + h.run(0, "", "identity")
	h.ship(".age-recipients", both)
	h.ship("kept/.age-recipients", both)
	h.run(0, "ours", "secret", "set", "ours.age")
	h.run(0, "kept", "secret", "set", "kept/k.age")
	_, _ = h.age("theirs", "age", "-R", ".age-recipients", "-o", "theirs.age")
	h.ship(".age-recipients", adminRecipient)

	h.ship("z.age", testkit.ReadTree(t, h.release)["ours.age"][:200])
	before := testkit.ReadTree(t, h.release)
	wantIn(t, h.run(1, "", "secret", "rekey", ".", "--identity", admin), "z.age is damaged")
	if !maps.Equal(before, testkit.ReadTree(t, h.release)) {
		t.Error("a refusal changed the source")
	}
	_ = os.Remove(h.release + "/z.age")

	wantIn(t, h.run(0, "", "secret", "rekey", ".", "--identity", admin), "2 rekeyed, 1 unchanged")
	wantIn(t, h.run(0, "", "secret", "rekey", ".", "--identity", admin), "0 rekeyed, 3 unchanged")
	for _, name := range []string{"ours", "theirs"} {
		h.opens(admin, name+".age", name)
		h.opens(h.hostKey(), name+".age", "")
	}
	h.opens(h.hostKey(), "kept/k.age", "kept")
}

func TestReleaseBuildRefusesAnIdentityAnywhereInTheSource(t *testing.T) {
	t.Parallel()
	h := newHost(t, "", map[string]string{"README": "An identity starts with AGE-SECRET-KEY-1.\n"})
	keys := t.TempDir()
	h.run(0, "", "release", "keygen", "--no-password", keys+"/release")
	build := []string{"release", "build", ".", "--version", "1", "--key", keys + "/release.key", "-o", keys + "/1.tar.gz"}
	h.run(0, "", build...)
	admin, _ := h.adminKey()
	identity, _ := os.ReadFile(admin)
	key := string(identity[strings.Index(string(identity), "AGE-"):])
	// The last one lies across the end of the first block that is read.
	for _, content := range []string{string(identity), `{"key": "` + strings.TrimSpace(key) + `"}`, strings.Repeat("x", 64<<10-30) + key} {
		h.ship("notes/old.txt", content)
		wantIn(t, h.run(1, "", build...), "age identity", "notes/old.txt")
	}
}
