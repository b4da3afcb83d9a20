package inputs

import (
	"encoding/base64"
	"fmt"
	"os"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

const encryptedToken = "values: {TOKEN: {encrypted: token.age}}\n"

// newRecipient returns a host that is the one recipient of its release, in which each key's file holds the value.
func newRecipient(t *testing.T, manifest, template string, secrets map[string]string) *host {
	h := newHost(t, manifest, map[string]string{"t": template})
	h.ship(".age-recipients", h.run(0, "", "identity"))
	for name, text := range secrets {
		h.run(0, text, "secret", "set", name)
	}
	return h
}

func TestFilesThatAgeWroteOpenInEitherFormWithAnyIdentity(t *testing.T) {
	t.Parallel()
	h := newRecipient(t, oneFile(", secret_surface: true")+encryptedToken, "{{TOKEN}}", nil)
	shared, recipient := h.adminKey()
	key, _ := os.ReadFile(shared)
	h.write("etc/holdfast/identities/fleet", "\ufeff"+strings.ReplaceAll(string(key), "\n", " \r\n"))
	for text, flags := range map[string]string{"binary": "-R .age-recipients", "armoured": "-a -R .age-recipients", "shared": "-a -r " + recipient} {
		file, err := h.age(text+"\n", strings.Fields("age "+flags)...)
		if err != nil {
			t.Fatal(err)
		} else if text == "shared" {
			file = "\ufeff" + strings.ReplaceAll(file, "\n", "\r\n")
		}
		h.ship("token.age", file)
		h.converge()
		h.want("etc/f", text)
	}
}

func TestAnEncryptedValueRanksBelowTheHostAndAboveTheSite(t *testing.T) {
	t.Parallel()
	h := newRecipient(t, oneFile(", secret_surface: true")+`values: {TOKEN: {encrypted: "s/{{SITE}}/token.age"}}`, "{{TOKEN}}", map[string]string{"s/shop/token.age": "encrypted"})
	h.ship("sites/shop.env", "TOKEN=site")
	h.wantBlame("host", "needs a value for SITE")
	h.write("etc/holdfast/state.env", "SITE=blog")
	h.wantBlame("host", "s/blog/token.age is not in the release")
	h.write("etc/holdfast/state.env", "SITE=..")
	h.wantBlame("host", "plain name")
	h.write("etc/holdfast/state.env", "SITE=Shop")
	h.converge()
	h.want("etc/f", "encrypted")
	wantIn(t, strings.Join(strings.Fields(h.run(0, "", "values", "--from", ".")), " "), "TOKEN encrypted (hidden)")
	h.write("etc/holdfast/state.env", "SITE=shop\nTOKEN=zqxj")
	h.converge()
	h.want("etc/f", "zqxj")
	if printed := h.run(0, "", "values", "--from", "."); strings.Contains(printed, "zqxj") {
		t.Errorf("the key is a secret wherever it comes from:\n%s", printed)
	}
}

func TestAForeignFileIsTheHostsFaultAndADamagedOneTheReleases(t *testing.T) {
	t.Parallel()
	for _, template := range []string{"{{ TOKEN }}", "{{ decrypt('token.age') }}", "no template uses it"} {
		manifest := oneFile(", secret_surface: true, syntax: jinja")
		if !strings.Contains(template, "decrypt") {
			manifest += encryptedToken
		}
		h := newRecipient(t, manifest, template, nil)
		admin, adminRecipient := h.adminKey()
		own := h.run(0, "", "identity")
		h.ship(".age-recipients", own+adminRecipient)
		h.run(0, "first", "secret", "set", "token.age")
		h.converge()
		before := testkit.ReadTree(t, h.root)

		binary, _ := h.age("second", "age", "-R", ".age-recipients")
		for _, damaged := range []string{binary[:len(binary)-1], binary[:60], binary[:len(binary)-1] + string([]byte{^binary[len(binary)-1]}), "", "zqxj"} {
			h.ship("token.age", damaged)
			h.wantBlame("release", "token.age is ")
		}

		h.run(0, "second", "secret", "set", "token.age")
		h.ship(".age-recipients", adminRecipient)
		wantIn(t, h.run(1, "", "lint", "."), "secret rekey")
		h.run(0, "", "secret", "rekey", ".", "--identity", admin)
		h.wantBlame("host", strings.TrimSpace(own))
		h.run(0, "", "render", "--from", ".", "--site", "other")
		h.wantUntouched(before)
	}
}

func TestASecretForAnotherRoleIsOnlyAWarning(t *testing.T) {
	t.Parallel()
	h := newRecipient(t, oneFile(", secret_surface: true, when: {value: ROLE, in: [db]}")+encryptedToken, "{{TOKEN}}", map[string]string{"token.age": "x"})
	_ = os.Remove(h.hostKey())
	wantIn(t, h.converge(), "warning: no template on this host uses TOKEN")
	h.write("etc/holdfast/state.env", "ROLE=db")
	h.wantBlame("host", "holdfast identity")
}

// The action stands for a program that keeps the secret elsewhere, so an undo has to give it the old one.
func TestAnUndoAndARecoveryGiveCommandsTheOldSecret(t *testing.T) {
	t.Parallel()
	for _, failure := range []string{"exit 1", "kill -9 $PPID"} {
		for _, values := range []string{encryptedToken, ""} {
			action := fmt.Sprintf(`actions: {a: {run: 'printf %%s "$TOKEN" >>$HOLDFAST_ROOT/pushed; [ "$TOKEN" = old ] || %s'}}`, failure)
			h := newRecipient(t, oneFile(", secret_surface: true, notify: [a]")+values+action, "{{TOKEN}}", map[string]string{"token.age": "old"})
			h.local()
			change := h.command("set", "--secret", "TOKEN")
			if change.Stdin = strings.NewReader("new"); values == "" {
				h.write("etc/holdfast/secrets/TOKEN", "old")
			}
			if h.converge(); values != "" {
				h.run(0, "new", "secret", "set", "token.age")
				change = h.command("converge")
			}
			if out, err := change.CombinedOutput(); err == nil || failure == "exit 1" && !strings.Contains(string(out), "run a failed") {
				t.Fatalf("the action did not fail:\n%s", out)
			}
			if failure != "exit 1" {
				h.want("pushed", "oldnew")
				h.ship("manifest.yaml", "broken")
				h.run(1, "", "converge")
			}
			h.want("etc/f", "old")
			h.want("pushed", "oldnewold")
		}
	}
}

func TestNoFailureShowsASecretWhateverFilterItPassed(t *testing.T) {
	t.Parallel()
	const mark = "zqxjkvbw"
	const tell = `'env | grep TOKEN; cat "$HOLDFAST_CANDIDATE"; echo the reason; exit 1'`
	forms := []string{mark, strings.ToUpper(mark), "wbvkjxqz", base64.StdEncoding.EncodeToString([]byte(mark))[:10]}
	h := newRecipient(t, oneFile(", secret_surface: true, syntax: jinja, validate: "+tell)+encryptedToken, "", map[string]string{"token.age": mark, "key.age": mark + "2"})
	for _, expression := range []string{
		"S", "S | b64encode", "S | upper", "S | reverse", "S | urlencode ~ S | to_json", "S | from_json", "('[' ~ S) | from_yaml", "S | b64decode", "S + 1", "'%d' % S", "S | hash(S)",
		"{}[S]", "{}[S | upper].x", "[] | map(S) | list ~ S", "[1] | select(S) | list", "S | regex_replace('(' ~ S, '')", "nothing | mandatory(S)", "S is version('1', S)",
		"value(S | upper)", "value(S)", "decrypt(S)", "decrypt('../' ~ S)", "lookup('file', S)", "lookup(S)", "lookup('vars', S)", "vars[S | upper]", "('{' ~ S ~ '}').format()", "S.index('#')",
		"'' }}{% include S %}{{ ''", "'' }}{% import 't/' ~ S as m %}{{ ''", "facts[S]", "dict(**{S: 1}) | dict2items(**{S: 1})",
	} {
		for _, source := range []string{"TOKEN", "decrypt('key.age')"} {
			h.ship("t", "{% set S = "+source+" %}{{ "+expression+" }}")
			printed := h.run(1, "", "converge", "--from", ".", "--json")
			if wantIn(t, printed, "f: "); expression == "S" {
				wantIn(t, printed, "the reason")
				printed += h.run(0, "", "plan", "--from", ".") + h.run(0, "", "render", "--from", ".")
			}
			if strings.Contains(expression, "value(") || strings.Contains(expression, "vars") {
				printed += h.run(0, "", "values", "--from", ".")
			}
			for _, form := range forms {
				if strings.Contains(printed+fmt.Sprint(testkit.ReadTree(t, h.root)), form) {
					t.Errorf("%s of %s shows or stores the secret:\n%s", expression, source, printed)
				}
			}
		}
	}
}
