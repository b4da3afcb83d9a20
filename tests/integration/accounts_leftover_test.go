//go:build integration

package integration

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
)

// numbered declares a group and a user, which both have this name and number.
func numbered(name string, number int) string {
	const surfaces = "- {id: %[1]s-group, kind: group, name: %[1]s, gid: %[2]d}\n" +
		"- {id: %[1]s-user, kind: user, name: %[1]s, uid: %[2]d, system: true}\n"
	return fmt.Sprintf(surfaces, name, number)
}

const (
	// lowAccounts prints the users from 700 to 799, each with its group and day of expiry, and then those groups.
	lowAccounts = `grpck -r; pwck -qr 2>&1 | grep -v directory | grep -E 'app|web|holdfast' && exit 1
		for n in $(cut -d: -f3 /etc/passwd | grep '^7..$' | sort); do
			user=$(id -un $n); printf '%s ' "$user=$n:$(id -g $n):$(getent shadow $user | cut -d: -f8)"
		done
		echo / $(grep ':7..:' /etc/group | sort -t: -k3 | cut -d: -f1,3)`
	// busyAction leaves a process of the new user running, and fails.
	busyAction = fileSurface + "out: /etc/busy.conf, notify: [a]}\nactions: {a: {run: 'test -e /run/busy || " +
		"{ touch /run/busy; systemd-run -q -p Type=exec --uid app sleep 1d; false; }'}}"
)

func TestTheAccountsOfAnUndoneConvergeGiveWayToTheFix(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	h.declare("- {id: u, kind: user, name: app, uid: 700, system: true}" + neverWell)
	h.refuses("", "health check never")
	const first = "app=700:700:1 / app:700"
	h.Want(first, lowAccounts)

	// The number goes to another name, and comes back in the undo.
	h.declare(numbered("web", 700) + neverWell)
	h.refuses("", "health check never", "the change was undone")
	h.Want(first, lowAccounts)

	// The name gets another number. The undo frees neither, and no process holds it up.
	h.declare(numbered("app", 701) + busyAction)
	wantText(t, h.Must(`holdfast plan --from /src`), "the user app (700) of a failed release becomes holdfast-700")
	h.refuses("", "the change was undone")
	h.Want("app=700:700:1 holdfast-701=701:701:1 / app:700 holdfast-701:701", lowAccounts)

	// An account that someone has taken into use does not give way.
	h.declare(numbered("app", 701) + numbered("web", 700))
	for use, end := range map[string]string{
		"usermod -e '' app":       "usermod -e 1 app",
		"gpasswd -a www-data app": "gpasswd -d www-data app",
	} {
		h.Must(use)
		h.blames("host", "")
		h.Must(end)
	}
	h.converges("")
	h.Want("web=700:700: app=701:701: / web:700 app:701", lowAccounts)
	h.isQuiet()

	// Nor does one that a good release has had.
	h.declare("")
	h.converges("")
	h.declare(numbered("app", 702))
	h.blames("host", "")
	h.declare(numbered("other", 700))
	h.blames("host", "")
}

func TestAFixBringsBackAUserWithAnotherGroupBeforeItsPackage(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	const user = "- {id: u, kind: user, name: app, uid: 700, system: true}\n"
	h.declare(user + neverWell)
	h.refuses("", "health check never")
	h.Must(makeDeb + `deb /src app 1 'su -s /bin/sh -c true app'`)
	h.declare("- {id: g, kind: group, name: app, gid: 701}\n" + user + "- {id: p, kind: package, debs: [app.deb]}")
	h.converges("")
	h.Want("app=700:701: / holdfast-700:700 app:701", lowAccounts)
}

func TestAKillWhileAnAccountGivesWayFreesNoNumber(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	h.declare(numbered("app", 700) + numbered("web", 701) + neverWell)
	h.refuses("", "health check never")
	before := h.Must(lowAccounts)
	h.Must(`mkdir /empty; echo 'manifest_version: 1' >/empty/manifest.yaml`)
	h.Write("/usr/local/sbin/useradd", dyingTool)
	h.Must(`cd /usr/local/sbin; for tool in usermod userdel groupmod; do ln -s useradd $tool; done`)
	h.declare(numbered("app", 701) + numbered("web", 700) + neverWell)
	stride := 7
	if os.Getenv("HOLDFAST_LONG") != "" {
		stride = 1
	}
	for call := 1; ; call += stride {
		// No tool makes 99 renames, so holdfast is killed between two tools.
		out := h.Must(`rm -f /run/calls; echo "$1 99" >/run/victim
			holdfast converge --from /src >/dev/null 2>&1 || echo "status $?"
			echo 0 0 >/run/victim; holdfast converge --from /empty`, fmt.Sprint(call))
		if after := h.Must(lowAccounts); after != before {
			t.Fatalf("after a kill at call %d, want %s, got %s\n%s", call, before, after, out)
		}
		if strings.Contains(out, "status 137") {
			continue
		}
		if call < 10 {
			t.Errorf("the converge ended before call %d", call)
		}
		return
	}
}

func TestTheAccountsOfAFailedTrialGiveWayToTheFix(t *testing.T) {
	t.Parallel()
	h := Boot(t)
	h.Install()
	h.passesOne("A", appUnit, sleeper+wanted)
	h.Settle(time.Hour)
	const crashes = "[Service]\nUser=app\nExecStart=sh -c 'sleep 3; exit 1'\n" + wanted
	accounts := "- {id: u, kind: user, name: app, uid: 700, system: true}\n" + numbered("web", 701)
	h.failsOne("B", accounts+appUnit+impatient, crashes, "app.service")
	nginxSite{h}.runs("A")
	h.Want("app=700:700:1 web=701:701:1 / app:700 web:701", lowAccounts)

	h.Settle(0)
	h.passesOne("C", numbered("app", 701)+appUnit, sleeper+wanted)
	h.Want("holdfast-700=700:700:1 app=701:701: / holdfast-700:700 app:701", lowAccounts)
}

func TestARollbackGoesOnWithoutAnAccountThatHasGone(t *testing.T) {
	t.Parallel()
	h := bareHost{Boot(t)}
	h.Install()
	h.Must(`useradd old; groupadd crew; useradd -u 1500 fixed`)
	const files = fileSurface + "out: /etc/app.conf}\n" +
		"- {id: owned, kind: render_from_state, template: t, out: /etc/owned.conf, owner: %s}\n" +
		"- {id: dir, kind: directory, out: /srv/dir, group: %s}\n" +
		"- {id: member, kind: user, name: www-data, groups: [%[2]s]}\n"
	h.declare(fmt.Sprintf(files, "old", "crew") + "- {id: fixed, kind: user, name: fixed, uid: 1500}")
	h.Write("/src/t", "A")
	h.Must(`holdfast deliver /src --version A --wait`)
	const rename = `, prepare: 'id new || { usermod -l new old; usermod -l moved fixed; groupmod -n team crew; }'}`
	h.declare(strings.Replace(fmt.Sprintf(files, "new", "team"), "}", rename, 1))
	h.Write("/src/t", "B")
	h.Must(`holdfast deliver /src --version B --wait`)

	// A script that waits may see the rollback's own converge, or the next one, which is blocked.
	h.Must(`holdfast-rollback --back --no-restart`)
	h.WaitFor("A B", `echo $(cat /etc/app.conf) $(cat /etc/owned.conf)`)
	h.Wait(`holdfast status | grep 'no user old'`)
	h.Must(`! holdfast converge`)
	h.Must(`usermod -l old new; usermod -l fixed moved; groupmod -n crew team; holdfast converge`)
	h.Want("A old", `echo $(cat /etc/owned.conf) $(stat -c %U /etc/owned.conf)`)
}
