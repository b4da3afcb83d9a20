//go:build integration

package integration

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"holdfast/internal/testkit"
)

const (
	// accountFiles prints every file that the account tools write, but for their backups.
	accountFiles = `cd /etc; cat passwd group shadow gshadow subuid subgid`
	appAccount   = `- {id: staff, kind: group, name: app, system: true}
- {id: account, kind: user, name: app, group: app, groups: [www-data], home: /var/lib/app, shell: /bin/false, system: true}
- {id: person, kind: user, name: pat}
` + fileSurface + "out: /etc/app.conf, owner: app, group: pat}"
	// describe prints a user's groups, home, shell and day of expiry.
	describe = `echo $(id -Gn "$1") $(getent passwd "$1" | cut -d: -f6-) $(getent shadow "$1" | cut -d: -f8)`
)

func (h bareHost) isQuiet() {
	h.t.Helper()
	h.Want("", `holdfast plan --exit-code --from /src >/dev/null
		strace -f -e trace=execve -o /run/calls holdfast converge --from /src >/dev/null; tail -n +2 /run/calls | grep 'execve(' || true`)
}

func TestAnAccountIsMadeRepairedRetiredAndBroughtBack(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	h.declare(appAccount + neverWell)
	h.Write("/src/t", "")
	wantText(t, h.Must(`holdfast plan --from /src`), "group:app", "user:app", "+home: /var/lib/app", "/etc/app.conf")
	h.refuses("", "health check never", "the user app stays, expired", "the change was undone")
	h.Want("app /var/lib/app:/bin/false 1", describe, "app")

	h.declare(appAccount)
	h.converges("")
	const made, numbers = "app www-data /var/lib/app:/bin/false", `id app; id pat; stat -c %U:%G /etc/app.conf`
	h.Want(made, describe, "app")
	h.Must(`[ "$(id -u app)" -lt 1000 ]; [ "$(id -u pat)" -ge 1000 ]; test ! -e /var/lib/app; test ! -e /home/pat`)
	first := h.Must(numbers)
	wantText(t, first, "app:pat")
	h.isQuiet()

	for _, harm := range []string{"usermod -s /bin/sh -d /tmp -g users app", "gpasswd -d app www-data", "useradd -u 2000 later; userdel pat; userdel app"} {
		h.Must(harm)
		wantText(t, h.Must(`! holdfast plan --exit-code --from /src`), "user:app")
		h.converges("")
		h.Want(made, describe, "app")
		h.Want(first, numbers)
	}
	// What is not declared is the operator's.
	h.Must(`usermod -aG adm app; usermod -s /bin/bash pat`)
	h.isQuiet()

	before := h.Must(accountFiles)
	h.declare(neverWell)
	h.refuses("", "health check never")
	h.Want(before, accountFiles)
	h.declare("")
	h.converges("")
	h.Want("app /var/lib/app:/bin/false 1", describe, "app")
	h.isQuiet()
	h.declare(appAccount)
	h.converges("")
	h.Want(before, accountFiles)
}

func TestAnAccountThatWasThereGetsItsFieldsBack(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	h.Must(`useradd -u 1500 -G adm -s /bin/bash old`)
	before := h.Must(accountFiles)
	const old = "- {id: old, kind: user, name: old, "
	for _, surface := range []string{old + "uid: 1501}", "- {id: new, kind: user, name: new, uid: 1500}", "- {id: g, kind: group, name: old, gid: 7}", old + "groups: [missing]}"} {
		h.declare("- {id: first, kind: group, name: first}\n" + surface)
		h.blames("host", "")
		// A missing group shows only once the round that might have made it is over, and that round's group stays.
		if strings.Contains(surface, "missing") {
			h.Must(`groupdel first`)
		}
		h.Want(before, accountFiles)
	}

	h.declare(old + "uid: 1500, group: 100, groups: [adm, mail, news], home: /srv/old, shell: /bin/sh}")
	h.converges("")
	h.Want("users adm mail news /srv/old:/bin/sh", describe, "old")
	h.declare(old + "group: users, groups: [news], home: /srv/older}")
	h.converges("")
	h.Want("users adm news /srv/older:/bin/bash", describe, "old")
	h.declare("")
	h.converges("")
	h.Want(before, accountFiles)

	// The manifest's order need not be one that the tools can follow.
	h.declare(`- {id: a, kind: user, name: a, groups: [1601]}
- {id: d, kind: user, name: d, uid: 1700, groups: [a]}
- {id: b, kind: user, name: b, uid: 1501}
- {id: c, kind: group, name: late, gid: 1601}`)
	h.converges("")
	h.Want("a late 1501 d a", `echo $(id -Gn a) $(id -u b) $(id -Gn d)`)
	h.isQuiet()
}

func TestAUsersServiceFollowsItsHome(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	release := func(home string) string { return "- {id: u, kind: user, name: app, home: " + home + "}\n" + appUnit }
	const unit, home = "[Service]\nUser=app\nExecStart=sleep infinity\n" + wanted, `grep -z ^HOME= "/proc/$(systemctl show -P MainPID app)/environ" | tr -d '\0' | grep -x "HOME=$1"`
	h.declare(appUnit)
	h.converges(sleeper + wanted)
	h.declare(release("/a") + neverWell)
	h.refuses(unit, "health check never")
	h.WaitFor("root", `ps -o user= -C sleep`)
	h.declare(release("/a"))
	h.converges(unit)
	h.declare(release("/b") + neverWell)
	h.refuses(unit, "health check never")
	h.Wait(home, "/a")
	h.declare(release("/b"))
	h.converges(unit)
	h.Wait(home, "/b")
}

// dyingTool stands in front of an account tool. At the call that /run/victim numbers, it has
// the tool killed at its nth rename, and so between two of its files, and then kills holdfast.
const dyingTool = `#!/bin/sh
tool=$(PATH=/usr/sbin:/usr/bin command -v "${0##*/}")
echo >>/run/calls
read -r call rename </run/victim
[ "$(wc -l </run/calls)" = "$call" ] || exec "$tool" "$@"
strace -o /dev/null -e trace=/^rename -e "inject=/^rename:signal=KILL:when=$rename" "$tool" "$@" || touch /run/cut
kill -9 $PPID
`

// withoutLeftovers fails unless the new user and group are whole or absent, and the user is expired and in no group.
// It then deletes both, and prints the files.
const withoutLeftovers = `pwck -qr 2>&1 | grep -w new && exit 1; grpck -r
if id new >/dev/null 2>&1; then
	[ "$(getent shadow new | cut -d: -f8) $(id -Gn new)" = '1 new' ]; ! grep '[:,]new' /etc/gshadow || exit 1
	grep -q ^new: /etc/subgid; /usr/sbin/userdel new
fi
! getent group staffers >/dev/null || /usr/sbin/groupdel staffers
` + accountFiles

func TestAKillInsideAnAccountToolLeavesTheAccountsWholeAndOld(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	h.Must(`useradd -G adm old; mkdir /empty; echo 'manifest_version: 1' >/empty/manifest.yaml`)
	h.Write("/usr/local/sbin/useradd", dyingTool)
	h.Must(`cd /usr/local/sbin; for tool in usermod userdel groupadd groupdel gpasswd; do ln -s useradd $tool; done`)
	// The converge fails at its end, so the tools of the undo have their turns too.
	h.declare("- {id: g, kind: group, name: staffers}\n- {id: u, kind: user, name: new, groups: [staffers, adm]}\n- {id: o, kind: user, name: old, shell: /bin/false, groups: [mail]}" + neverWell)
	before, cuts, long := h.Must(accountFiles), 0, os.Getenv("HOLDFAST_LONG") != ""
	for call, rename := 1, 1; ; rename++ {
		if !long { // one kill in each tool, after its first file
			rename = 2
		}
		out := h.Must(`rm -f /run/calls /run/cut; echo "$1 $2" >/run/victim
			holdfast converge --from /src >/dev/null 2>&1 || echo "status $?"; ls /run/cut 2>/dev/null || true
			echo 0 0 >/run/victim; holdfast converge --from /empty`, fmt.Sprint(call), fmt.Sprint(rename))
		if changed := differingLines(before, h.Must(withoutLeftovers)); changed != "" {
			t.Fatalf("after a kill at rename %d of call %d:\n%s\n%s", rename, call, changed, out)
		}
		if !strings.Contains(out, "status 137") {
			break
		} else if cuts++; !long || !strings.Contains(out, "/run/cut") {
			call, rename = call+1, 0
		}
	}
	if cuts < 7 || long && cuts < 20 {
		t.Errorf("only %d kills took place", cuts)
	}
}

func TestAccountsExpireWithAFailedTrialAndOutliveTheReleasedProgram(t *testing.T) {
	t.Parallel()
	h := Boot(t)
	h.Install()
	h.passesOne("A", appUnit, sleeper+wanted)
	h.Settle(time.Hour)
	accounts := strings.Replace(appAccount, "id: a,", "id: config,", 1) + "\n"
	h.failsOne("B", accounts+appUnit+impatient, "[Service]\nUser=app\nExecStart=sh -c 'sleep 3; exit 1'\n"+wanted, "app.service")
	nginxSite{h}.runs("A")
	h.Want("app /var/lib/app:/bin/false 1", describe, "app")

	h.Settle(0)
	h.passesOne("C", accounts+appUnit, sleeper+wanted)
	h.Want("app www-data /var/lib/app:/bin/false", describe, "app")
	h.Must(`usermod -G '' app`)
	h.Wait(`id -Gn app | grep www-data`)
	out, _ := h.Run(`systemctl stop holdfast; groupdel -f app; holdfast check`)
	wantText(t, out, "group:app")
	h.Must(`systemctl start holdfast`)
	h.Wait(`getent group app`)
	h.Must(`holdfast-rollback --to A`)
	h.Wait(`holdfast converge; [ "$(getent shadow app | cut -d: -f8)" = 1 ]`)

	h.Must(`systemctl stop holdfast; rm -r /usr/lib/holdfast/versions/*; holdfast converge --from /src`)
	before := h.Must(accountFiles)
	h.Copy(testkit.Released(t, "usr/bin/holdfast"), "/root/released")
	h.WriteTree("/old", map[string]string{"manifest.yaml": "manifest_version: 1\nsurfaces:\n" + fileSurface + "out: /etc/old.conf}\n", "t": ""})
	h.Must(`! /root/released converge --from /src || exit; /root/released converge --from /old; test -e /etc/old.conf`)
	h.Want(before, accountFiles)
	h.Must(`holdfast converge --from /old`)
	h.Want("app /var/lib/app:/bin/false 1", describe, "app")
}

func TestTheNumbersOfAFailedConvergeGoToNobodyElse(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	for name, ending := range map[string]string{"failed": "exit 1", "killed": "kill -KILL $PPID"} {
		accounts := strings.ReplaceAll(`- {id: group, kind: group, name: NAME-staff, system: true}
- {id: user, kind: user, name: NAME, system: true, groups: [adm]}
`, "NAME", name)
		// The action does what a service would, and then ends the converge, but only once.
		action := fmt.Sprintf(`test ! -e /srv/%[1]s || exit 0; install -o %[1]s -g %[1]s-staff /dev/null /srv/%[1]s; %s`, name, ending)
		release := accounts + fileSurface + "out: /etc/" + name + ".conf, notify: [a]}\nactions: {a: {run: '" + action + "'}}"
		h.declare(release)
		h.Write("/src/t", "")
		h.Must(`! holdfast converge --from /src`)

		h.declare(strings.ReplaceAll(accounts, name, "after-"+name))
		h.converges("")
		h.Want(name+":"+name+"-staff", `stat -c %U:%G "/srv/$1"`, name)
		h.Want(name+" /home/"+name+":/bin/sh 1", describe, name)
		h.isQuiet()

		// A second failure leaves it expired, and a converge that stands brings it back as holdfast's own.
		h.declare(accounts + neverWell)
		h.refuses("", "health check never")
		h.Want(name+" /home/"+name+":/bin/sh 1", describe, name)
		h.declare(release)
		h.converges("")
		h.Want(name+" adm /home/"+name+":/bin/sh", describe, name)
		h.Want("", `ls /var/lib/holdfast/accounts`)
		h.isQuiet()
		h.declare("")
		h.converges("")
		h.Want(name+" /home/"+name+":/bin/sh 1", describe, name)
	}

	// A user that someone else has expired stays so.
	h.Must(`useradd -e 1 locked`)
	h.declare("- {id: user, kind: user, name: locked}")
	h.converges("")
	h.Want("locked /home/locked:/bin/sh 1", describe, "locked")
}

func TestOrdinarySpellingsOfAccountFieldsWork(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	h.Must(`useradd -d /home/kiosk/ -s /bin//sh kiosk; useradd -d /home//till/. till
		for user in kiosk till; do systemd-run -q --scope setpriv --reuid $user --clear-groups sleep 1d >/dev/null 2>&1 & done
		until [ "$(pgrep -cu kiosk,till)" = 2 ]; do sleep 0.1; done
		useradd loose; sed -i 's/^\(loose:x:[0-9]*\):[0-9]*/\1:4242/' /etc/passwd`)
	h.declare(`- {id: kiosk, kind: user, name: kiosk, home: /home/kiosk/, shell: /bin/bash}
- {id: till, kind: user, name: till, home: /home/till}
- {id: loose, kind: user, name: loose, group: 4242}
- {id: a, kind: user, name: a, groups: [a, adm, adm]}
- {id: b, kind: user, name: b, group: b, system: true}
- {id: c, kind: user, name: c, group: users, groups: [c, users]}
- {id: d, kind: user, name: d, groups: [e]}
- {id: e, kind: user, name: e, groups: [d]}
- {id: f, kind: user, name: f, group: f, groups: [f], home: /srv/f//}
- {id: fg, kind: group, name: f}`)
	h.converges("")
	for user, want := range map[string]string{
		"kiosk": "kiosk /home/kiosk/:/bin/bash", "till": "till /home//till/.:/bin/sh",
		"a": "a adm /home/a:/bin/sh", "b": "b /home/b:/bin/sh", "c": "users c /home/c:/bin/sh",
		"d": "d e /home/d:/bin/sh", "e": "e d /home/e:/bin/sh", "f": "f /srv/f:/bin/sh",
	} {
		h.Want(want, describe, user)
	}
	h.isQuiet()
}

func TestALoginHoldsUpOnlyTheHomeInAnUndoOrARollback(t *testing.T) {
	t.Parallel()
	h := bareHost{Boot(t)}
	h.Install()
	const login = "systemd-run -q --scope -u login setsid -f setpriv --reuid kiosk sleep infinity >/dev/null 2>&1"
	const state = `echo $(cat /etc/app.conf) $(getent passwd kiosk | cut -d: -f6)`
	deliver := func(version, home, rest string) (string, int) {
		h.declare("- {id: u, kind: user, name: kiosk" + home + "}\n" + fileSurface + "out: /etc/app.conf" + rest)
		h.Write("/src/t", version)
		return h.Run(`holdfast deliver /src --version "$1" --wait`, version)
	}
	logOut := func() { h.Must(`systemctl stop login.scope; holdfast converge`) }
	h.Must(`useradd -d /first kiosk`)

	deliver("A", "", "}")
	deliver("B", ", home: /b", "}")
	h.Must(login + `; holdfast-rollback --back`)
	h.WaitFor("A /b", state)
	wantText(t, h.Must(`holdfast converge 2>&1`), "the home of kiosk is not yet /first")
	logOut()
	h.Want("A /first", state)

	deliver("C", ", home: /c", "}")
	out, _ := deliver("D", ", home: /d", ", notify: [a]}\nactions: {a: {run: 'test -e /run/once || { touch /run/once; "+login+"; false; }'}}")
	wantText(t, out, "the user kiosk differs in: home")
	h.WaitFor("C /d", state)
	logOut()
	h.WaitFor("C /c", state)
}
