//go:build integration

package integration

import (
	"strconv"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

// bootSetting is a host with a setting that only a boot puts in force: each boot
// copies /etc/boot.conf to /run/booted, and adds it to /root/boots.
type bootSetting struct{ nginxSite }

const askReboot = "reboot: true"

// newBootSetting leaves release A known-good. That release asks for no reboot.
func newBootSetting(t *testing.T, config string) bootSetting {
	t.Parallel()
	h := bootSetting{nginxSite{Boot(t)}}
	h.WriteTree("/etc", map[string]string{
		"holdfast/config.yaml": "settle: 200ms\n" + config,
		// It ends after holdfast has started, which must not pass a trial before then.
		"systemd/system/setting.service": "[Unit]\nAfter=holdfast.service\n[Service]\nType=oneshot\nExecStart=sh -c 'sleep 1; tee /run/booted >>/root/boots </etc/boot.conf'\n[Install]\nWantedBy=multi-user.target\n",
	})
	h.Must(`systemctl -q enable setting; : >/root/boots`)
	h.Install()
	h.offer("A", "old", "run: 'true'", "--wait")
	return h
}

func (h bootSetting) offer(version, setting, action string, flags ...string) {
	h.t.Helper()
	h.WriteTree("/root/"+version, map[string]string{"boot.conf": setting + "\n", "manifest.yaml": `manifest_version: 1
surfaces: [{id: boot, kind: render_from_state, template: boot.conf, out: /etc/boot.conf, notify: [apply]}]
actions: {apply: {` + action + `}}
health: {timeout: 1s, checks: [{id: up, command: '! grep -sx sick /run/booted && ! grep -x broken /etc/boot.conf'}]}
`})
	// The reboot may come before the command has ended, and kill it.
	if out, status := h.Run(`holdfast deliver "/root/$1" --version "$@"`, append([]string{version}, flags...)...); status > 0 && status < 128 {
		h.t.Fatalf("delivering %s: exit status %d\n%s", version, status, out)
	}
}

// rebootsItself waits for the host to go down, and boots it again.
func (h bootSetting) rebootsItself() {
	h.t.Helper()
	h.control("resume", h.Name)
}

// endsOn waits until a version is known-good with nothing left to do, and checks what each boot has found.
func (h bootSetting) endsOn(version string, boots ...string) {
	h.t.Helper()
	h.Wait(`systemctl is-system-running; holdfast status | head -1 | grep -x "running *$1, known-good"`, version)
	h.Want(strings.Join(boots, "\n"), `grep -qx 'holdfast_reboot_due 0' /run/holdfast/holdfast.prom; cat /root/boots`)
}

func TestAReleasePassesAfterOneReboot(t *testing.T) {
	h := newBootSetting(t, "")
	h.offer("broken", "broken", askReboot)
	h.Wait(`test -s /var/lib/holdfast/failed/broken`)
	h.endsOn("A")

	h.offer("B", "new", askReboot)
	h.rebootsItself()
	h.endsOn("B", "new")

	// Neither a repair nor a release that leaves the setting as it is reboots.
	h.Must(`echo edited >/etc/boot.conf`)
	h.Wait(`holdfast status | grep 'reboot is due'`)
	h.offer("C", "new", askReboot, "--wait")
	wantText(t, h.Must(`holdfast check; cat /run/holdfast/holdfast.prom`), "reboot is due", "holdfast_reboot_due 1")
	h.Reboot()
	h.endsOn("C", "new", "new")
}

func TestAReleaseThatIsSickAfterItsBootGoesBackWithTwoReboots(t *testing.T) {
	h := newBootSetting(t, "")
	h.offer("B", "sick", askReboot)
	h.rebootsItself()
	h.rebootsItself()
	h.endsOn("A", "sick", "old")
	wantText(t, h.Marker("failed/B"), "health check up")
}

// newBootFeed adds a feed, which a boot starts unless the setting is "cut" or /root/outage exists.
func newBootFeed(t *testing.T) bootSetting {
	h := newBootSetting(t, "feed: {url: 'http://127.0.0.1:8000', interval: 1s}\n")
	h.Write("/etc/systemd/system/feed.service", "[Service]\nExecCondition=sh -c '! grep cut /etc/boot.conf && ! test -e /root/outage'\nExecStart=busybox httpd -f -p 127.0.0.1:8000 -h /srv\n[Install]\nWantedBy=multi-user.target\n")
	h.Must(`systemctl -q enable --now feed`)
	h.Wait(`curl -s 127.0.0.1:8000`)
	return h
}

func TestAReleaseThatLosesTheFeedAtItsBootGoesBackWithTwoReboots(t *testing.T) {
	h := newBootFeed(t)
	h.offer("B", "cut", askReboot)
	h.rebootsItself()
	h.rebootsItself()
	h.endsOn("A", "cut", "old")
	wantText(t, h.Marker("failed/B"), "cut this host off")
	h.Wait(`! test -e /var/lib/holdfast/lost-feed`)

	h.offer("C", "new", askReboot)
	h.rebootsItself()
	h.endsOn("C", "cut", "old", "new")

	// A feed that was down before a release says nothing about it.
	h.Must(`touch /root/outage; systemctl stop feed`)
	h.offer("D", "newer", askReboot)
	h.rebootsItself()
	h.endsOn("D", "cut", "old", "new", "newer")
}

func TestAReleaseThatMeetsAnOutageAtItsBootIsTriedAgain(t *testing.T) {
	testkit.Long(t, "HOLDFAST_LONG")
	h := newBootFeed(t)
	h.Must(`cd /root; holdfast release keygen --no-password key; mkdir -p /etc/holdfast/keys; cp key.pub /etc/holdfast/keys
		holdfast release build A --version A --key key.key -o A.tar.gz; holdfast release publish A.tar.gz --feed /srv --key key.key
		touch outage`)
	h.offer("B", "new", askReboot)
	h.rebootsItself()
	h.rebootsItself()
	h.endsOn("A", "new", "old")
	h.Wait(`holdfast status | grep 'tried again once the feed answers'`)
	h.Must(`rm /root/outage; systemctl start feed`)
	h.rebootsItself()
	h.endsOn("B", "new", "old", "new")
}

func TestWithRebootFalseTheTrialWaitsForTheOperator(t *testing.T) {
	h := newBootSetting(t, "reboot: false\n")
	const waits = `holdfast status | grep "$1, on trial, blocked"; holdfast status | grep 'waits for a reboot'`
	h.offer("B", "new", askReboot)
	h.Wait(waits, "B")
	// The host still runs on A's setting, so going back needs no reboot.
	wantText(t, h.Must(`holdfast-rollback`), "A serves")
	h.endsOn("A")

	h.offer("C", "new", askReboot)
	h.Must(`systemctl restart holdfast`)
	h.Wait(waits, "C")
	h.Want("A", `cat /var/lib/holdfast/known-good`)
	h.Reboot()
	h.endsOn("C", "new")

	h.offer("D", "sick", askReboot)
	h.Wait(waits, "D")
	h.Reboot()
	h.Wait(`test -s /var/lib/holdfast/failed/D; holdfast status | grep 'C, known-good'; holdfast status | grep 'reboot is due'`)
	h.Reboot()
	h.endsOn("C", "new", "sick", "new")
}

func TestARunCommandThatRebootsFailsTheRelease(t *testing.T) {
	for name, command := range map[string]string{
		"in order":                  "systemctl reboot",
		"at once":                   "systemctl reboot -ff",
		"at once, on the new files": "if grep new /etc/boot.conf; then systemctl reboot -ff; fi",
	} {
		t.Run(name, func(t *testing.T) {
			h := newBootSetting(t, "")
			h.offer("B", "new", "run: "+strconv.Quote(command))
			h.rebootsItself()
			h.rebootsItself()
			h.Wait(`test -s /var/lib/holdfast/failed/B`)
			h.runs("A")
			wantText(t, h.Marker("failed/B"), "reboot: true")
			h.Want("old", `cat /etc/boot.conf`)
		})
	}
}
