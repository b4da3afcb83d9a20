//go:build integration

package integration

import (
	"strings"
	"testing"
	"time"
)

const (
	plantedSecret = "q7!Zx9@kLm4#Tw2$Rb8%"
	secretEnv     = "\n- {id: env, kind: render_from_state, template: env, out: /etc/app.env, secret_surface: true, restart_unit: app}"
	// dyingService prints its secret in several ways, and dies once /run/die is there.
	dyingService = `import os, sys, time
token = open("/etc/app.env").read().split("=", 1)[1].strip()
for n in range(300): print("chatter", n)
print("using", token, "\x1b[2J")
print("wrapped", token[:7] + "\n" + token[7:])
print("x" * (48 * 1024 - 9) + token)
sys.stdout.flush()
open("/run/up", "w")
while not os.path.exists("/run/die"): time.sleep(0.05)
import shopdb
`
	lastWords = "ModuleNotFoundError: No module named 'shopdb'"
)

// wantEvidence fails unless the text has the parts, and nothing of the secret.
func wantEvidence(t *testing.T, text string, parts ...string) {
	t.Helper()
	wantText(t, text, parts...)
	for at := range len(plantedSecret) - 3 {
		if piece := plantedSecret[at : at+4]; strings.Contains(text, piece) {
			t.Errorf("%q of the secret is in\n%s", piece, text)
		}
	}
	if strings.Contains(text, "\x1b") {
		t.Errorf("an escape code is in\n%q", text)
	}
}

// evidenceOf has a version fail, and returns what deliver --wait says. A busy machine may not
// read a log in the second that it has, so then the version is tried again.
func (h *Host) evidenceOf(version, before string) (out string) {
	h.t.Helper()
	for range 5 {
		out = h.Must(before+"\n"+`! holdfast deliver /src --version "$1" --wait`, version)
		if !strings.Contains(h.Must(`holdfast why "$1"`, version), "in time") && strings.Contains(out, ":\n  ") {
			break
		}
		before = `holdfast retry ` + version + " >/dev/null\n" + before
	}
	return out
}

func TestATracebackIsKeptThroughTheRollbackAndAReboot(t *testing.T) {
	t.Parallel()
	h := Boot(t)
	h.Install()
	h.Settle(0)
	h.WriteTree("/", map[string]string{
		"etc/holdfast/secrets/TOKEN": plantedSecret, "src/env": "SHOPDB_TOKEN={{TOKEN}}\n", "opt/app.py": dyingService,
	})
	const surfaces = appUnit + secretEnv + impatient
	h.passesOne("good", surfaces, sleeper+wanted)

	const dying = "[Service]\nExecStart=python3 /opt/app.py\n"
	h.writeOne(surfaces, "[Service]\nExecStartPre=python3 /opt/app.py\nExecStart=sleep infinity\n"+wanted)
	wantEvidence(t, h.evidenceOf("at-once", `touch /run/die`), "app.service:", lastWords, "holdfast why at-once")

	h.Settle(time.Hour)
	h.writeOne(surfaces, dying+"Restart=always\n"+wanted)
	const dieLater = `rm -f /run/die /run/up
		(until [ -e /run/up ] && holdfast status | grep -q 'later, on trial until'; do sleep 0.1; done; touch /run/die) >/dev/null 2>&1 &`
	wantEvidence(t, h.evidenceOf("later", dieLater), lastWords)

	// What fails is a job that the service needs, and that the release does not name.
	h.Write("/etc/systemd/system/first.service", "[Service]\nType=oneshot\nExecStart=python3 /opt/app.py\n")
	h.writeOne(surfaces, "[Unit]\nRequires=first.service\nAfter=first.service\n"+sleeper+wanted)
	wantEvidence(t, h.evidenceOf("needs", ""), "first.service:", lastWords)

	h.Reboot()
	for _, version := range []string{"at-once", "later"} {
		wantEvidence(t, h.Must(`holdfast why "$1"`, version), lastWords, `using [hidden] \x1b[2J`, "chatter 299")
	}
	wantEvidence(t, h.Must(`cat /var/lib/holdfast/evidence/*`), lastWords)
	h.Want("700", `stat -c %a /var/lib/holdfast/evidence`)
}

func TestAContainersLastWordsAreKeptThoughItIsRecreated(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	h.startDocker(composePlugin)
	h.Install()
	h.Settle(0)
	h.WriteTree("/", map[string]string{"etc/holdfast/secrets/TOKEN": plantedSecret})
	stack := func(command string) string {
		return "services: {web: {" + plainContainer + "volumes: ['/etc/holdfast/secrets:/s'], command: " + command + "}}\n"
	}
	h.passesOne("good", appStack+impatient, stack("[sleep, 1d]"))
	h.Settle(time.Hour)
	h.writeOne(appStack+impatient, stack(`[sh, -c, 'busybox cat /s/TOKEN; echo; echo "panic: no table orders" >&2; exit 2']`))
	wantEvidence(t, h.evidenceOf("bad", ""), "the container app-web-1:", "panic: no table orders")
	h.Want("true", inspect("web", "{{.State.Running}}"))
	h.Reboot()
	wantEvidence(t, h.Must(`holdfast why`), "version bad failed", "[hidden]", "panic: no table orders")
}

func TestAJournalThatHangsDoesNotHoldUpAnUndo(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	h.declare(appUnit)
	h.converges(sleeper + wanted)
	h.Write("/usr/local/bin/journalctl", "#!/bin/sh\ncase $* in *--reverse* | --sync) exec sleep 1000; esac\n")
	h.refuses("[Service]\nExecStartPre=false\nExecStart=sleep infinity\n"+wanted, "app.service")
	h.unitIs("app", "active enabled")
	wantText(t, h.Must(`holdfast why`), "app.service (it could not be read in time)")
	h.Wait(`! pgrep -f '^sleep 1000'`)

	// One that only lags gives what it has, and the evidence says that more may have come.
	h.Write("/usr/local/bin/journalctl", "#!/bin/sh\n[ \"$*\" != --sync ] || exec sleep 1000\nexec /bin/journalctl \"$@\"\n")
	h.Write("/src/t", "[Service]\nExecStartPre=sh -c 'echo last words; false'\nExecStart=sleep infinity\n"+wanted)
	h.Wait(`! holdfast converge --from /src; holdfast why | grep -A99 'the journal was busy' | grep 'last words'`)
}

func TestASecretThatIsReplacedStaysHiddenInEvidence(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	h.Write("/etc/holdfast/secrets/TOKEN", plantedSecret)
	h.Write("/src/env", "{{TOKEN}}\nmore\n")
	h.declare(appUnit + secretEnv + impatient)
	h.Write("/src/t", "[Service]\nExecStartPre=sh -c 'cp /etc/app.env /run/was; ! grep bad /etc/app.env'\nExecStop=sh -c 'echo leaving; cat /run/was'\n"+
		"ExecStart=sleep infinity\n"+wanted)
	h.Must(`holdfast deliver /src --version 1; holdfast converge`)
	h.Wait(`! echo bad-token | holdfast set --secret TOKEN; holdfast why | grep leaving`)
	wantEvidence(t, h.Must(`holdfast why`), "leaving", "[hidden]\n  more", "systemd: Stopping")

	h.Must(`echo bad-by-hand >/etc/holdfast/secrets/TOKEN; rm -r /var/lib/holdfast/evidence`)
	h.Wait(`! holdfast converge; holdfast why | grep leaving`)
	wantEvidence(t, h.Must(`holdfast why`), "leaving", "[hidden]\n  more")
}

func TestDpkgsOutputIsEvidence(t *testing.T) {
	t.Parallel()
	h := bootApt(t)
	h.deb("shop", "1", `script postinst 'echo could not find the old database'`)
	h.deb("shop", "2", `script postinst 'echo the early cause; printf "%0900d\n" 1 2 3; [ "$1" != configure ]'`)
	h.ships("one", "shop_1", failingCheck)
	h.ships("two", "shop_2")
	h.isUndone("one")
	wantText(t, h.Must(`holdfast why`), "dpkg:", "could not find the old database")
	h.isUndone("two")
	wantText(t, h.Must(`holdfast why`), "dpkg did not finish with shop", "the early cause")
}
