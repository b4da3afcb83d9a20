package bundle

import (
	"archive/tar"
	"bytes"
	"os"
	"os/exec"
	"strings"
	"testing"

	"holdfast/internal/base/layout"
	"holdfast/internal/testkit"
)

func hostWith(t *testing.T, keyFiles map[string]string) Keys {
	host := testkit.Must(layout.New(t.TempDir()))
	testkit.WriteTree(t, host.Etc("keys"), keyFiles)
	return testkit.Must(TrustedKeys(host))
}

func TestOnlyTrustedKeysOpenABundle(t *testing.T) {
	key, name := newKey(t)
	_, other := newKey(t)
	public, otherPublic := string(testkit.Must(os.ReadFile(name+".pub"))), string(testkit.Must(os.ReadFile(other+".pub")))
	path := built(t, key, "", map[string]string{"a": ""})
	untrusted := "from key " + key.ID() + ", which is not trusted"
	for _, c := range []struct {
		files map[string]string
		want  string
	}{
		{map[string]string{"a.pub": otherPublic, "b.pub": "damaged", "c.pub": public}, ""},
		{nil, untrusted},
		{map[string]string{"a.pub": otherPublic}, untrusted},
		{map[string]string{"a.pub.old": public, ".holdfast-a.pub": public, "sub/a.pub": public}, untrusted},
		{map[string]string{"a.pub": public[:len(public)-9]}, "a.pub does not hold one minisign public key"},
		{map[string]string{"a.pub": otherPublic + public}, "a.pub does not hold one"},
		{map[string]string{"a.pub": string(testkit.Must(os.ReadFile(name + ".key")))}, "a.pub does not hold one"},
	} {
		if _, err := Open(t.Context(), path, hostWith(t, c.files)); c.want == "" {
			testkit.Check(t, err)
		} else {
			testkit.WantError(t, err, c.want)
		}
	}
	testkit.Check(t, os.WriteFile(path+SignatureSuffix, []byte("<html>"), 0o644))
	_, err := Open(t.Context(), path, key.Public())
	testkit.WantError(t, err, "not in minisign's format")
	testkit.Check(t, os.Remove(path+SignatureSuffix))
	_, err = Open(t.Context(), path, key.Public())
	testkit.WantError(t, err, "no signature")
}

func TestKeysAndSignaturesAsPeopleSaveThem(t *testing.T) {
	key, name := newKey(t)
	path := built(t, key, "", map[string]string{"a": ""})
	read := func(path string) string { return string(testkit.Must(os.ReadFile(path))) }
	public, secret, signature := read(name+".pub"), read(name+".key"), read(path+SignatureSuffix)
	for form, save := range map[string]func(string) string{
		"CRLF":            func(s string) string { return strings.ReplaceAll(s, "\n", "\r\n") },
		"BOM":             func(s string) string { return "\ufeff" + s },
		"no last newline": strings.TrimSpace,
		"blank lines":     func(s string) string { return "\n" + strings.ReplaceAll(s, "\n", "\n\n") },
		"indented":        func(s string) string { return " " + strings.ReplaceAll(s, "\n", "\n\t") },
		"spaces after":    func(s string) string { return strings.TrimSpace(s) + "  \n" },
	} {
		testkit.Check(t, os.WriteFile(name+".key", []byte(save(secret)), 0o600))
		testkit.Check(t, os.WriteFile(path+SignatureSuffix, []byte(save(signature)), 0o600))
		if loaded, err := LoadKey(name+".key", nil); err != nil || loaded.ID() != key.ID() {
			t.Errorf("%s: secret key: %v", form, err)
		}
		if _, err := Open(t.Context(), path, hostWith(t, map[string]string{"k.PUB": save(public)})); err != nil {
			t.Errorf("%s: %v", form, err)
		}
	}
	_, bare, _ := strings.Cut(public, "\n")
	testkit.Must(Open(t.Context(), path, hostWith(t, map[string]string{"k.pub": bare})))
}

func TestKeysAreNeverOverwrittenOrMistaken(t *testing.T) {
	_, name := newKey(t)
	secret := testkit.Must(os.ReadFile(name + ".key"))
	_, err := GenerateKey(name+".key", name+".other", noPassword)
	if testkit.WantError(t, err, "already exists"); !bytes.Equal(secret, testkit.Must(os.ReadFile(name+".key"))) {
		t.Error("the key changed")
	}
	if mode := testkit.Must(os.Stat(name + ".key")).Mode(); mode != 0o600 {
		t.Errorf("the secret key has mode %s", mode)
	}
	_, err = LoadKey(name+".pub", nil)
	testkit.WantError(t, err, "not a minisign secret key")
	at := bytes.IndexByte(secret, '\n') + 100 // inside the key proper
	copy(secret[at:], "AAAAAAAA")
	testkit.Check(t, os.WriteFile(name+".key", secret, 0o600))
	_, err = LoadKey(name+".key", nil)
	testkit.WantError(t, err, "not a minisign secret key")
}

func TestAnIndexIsNoBundleAndABundleNoIndex(t *testing.T) {
	key, _ := newKey(t)
	data := archive(tar.Header{Name: "VERSION"}, tar.Header{Name: "release/a"})
	index := key.SealIndex(data)
	if !bytes.Equal(testkit.Must(key.Public().OpenIndex(index)), data) {
		t.Fatal("the index did not come back")
	}
	path := signed(t, key, data)
	testkit.Must(Open(t.Context(), path, key.Public()))
	signature := testkit.Must(os.ReadFile(path + SignatureSuffix))
	_, err := key.Public().OpenIndex(append(bytes.Clone(signature), data...))
	testkit.WantError(t, err, "not made for a feed's index")
	_, err = key.Public().OpenIndex(append(bytes.Replace(signature, []byte("by hand"), []byte(indexComment), 1), data...))
	testkit.WantError(t, err, "bad signature")
	testkit.Check(t, os.WriteFile(path+SignatureSuffix, index[:len(index)-len(data)], 0o644))
	_, err = Open(t.Context(), path, key.Public())
	testkit.WantError(t, err, "not for a bundle")
}

func TestMinisignAndWeAcceptEachOther(t *testing.T) {
	testkit.Need(t, "minisign")
	minisign := func(args ...string) {
		t.Helper()
		if out, err := exec.Command("minisign", args...).CombinedOutput(); err != nil {
			t.Fatalf("minisign %q: %v\n%s", args, err, out)
		}
	}
	_, ours := newKey(t)
	theirs := t.TempDir() + "/k"
	minisign("-G", "-W", "-s", theirs+".key", "-p", theirs+".pub")
	for _, name := range []string{ours, theirs} {
		var keys Keys
		testkit.Check(t, keys.Add(name+".pub"))
		path := built(t, testkit.Must(LoadKey(name+".key", nil)), "", map[string]string{"a": ""})
		minisign("-V", "-H", "-p", name+".pub", "-m", path)
		minisign("-S", "-s", name+".key", "-m", path)
		testkit.Must(Open(t.Context(), path, keys))
		minisign("-S", "-l", "-s", name+".key", "-m", path)
		_, err := Open(t.Context(), path, keys)
		testkit.WantError(t, err, "legacy format")
	}
}
