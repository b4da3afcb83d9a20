//go:build linux

package rehearsal

import (
	"maps"
	"strings"
	"testing"
)

// Parts of manifests. The service needs no package.
const (
	appUnit = `  - {id: unit, out: /etc/systemd/system/app.service, template: app.service, enable_unit: app, restart_unit: app}` + "\n"
	sleeper = "[Service]\nExecStart=/bin/sleep infinity\n[Install]\nWantedBy=multi-user.target\n"
	oneshot = "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/bin/touch /var/lib/set-up\n[Install]\nWantedBy=multi-user.target\n"
	appConf = `  - {id: conf, out: /etc/app/app.conf, content: "release {{RELEASE_TAG}}\n"}` + "\n"
	plain   = "surfaces:\n" + appConf
)

// withAction returns a manifest whose file notifies an action with that name and command.
func withAction(name, command string) string {
	return "surfaces:\n" + strings.Replace(appConf, "}\n", ", notify: ["+name+"]}\n", 1) +
		"actions:\n  " + name + ": {run: '" + command + "'}\n"
}

// withData returns a manifest whose check passes while the rows begin with one of the given headings.
func withData(fields, headings string) string {
	return plain + "  - {id: db, kind: data, out: /var/lib/app, " + fields + "}\n" +
		`health: {timeout: 1s, checks: [{id: rows, command: 'head -1 /var/lib/app/rows | grep -Ex "` + headings + `"'}]}`
}

var firstSchema = withData(`schema: 1, migrate: 'echo name >/var/lib/app/rows'`, "name")

// trial is a release in new/, perhaps an earlier one in old/, and what their rehearsal must find.
type trial struct {
	name     string
	old, new string
	files    map[string]string
	args     []string
	want     failures
	// quick has it run in make test.
	quick bool
}

func (c trial) run(t *testing.T) {
	if !c.quick {
		long(t)
	}
	t.Parallel()
	files := map[string]string{"new/manifest.yaml": c.new, "new/app.service": sleeper, "old/app.service": sleeper}
	args := append([]string{"new"}, c.args...)
	if c.old != "" {
		files["old/manifest.yaml"] = c.old
		args = append(args, "--from", "old")
	}
	maps.Copy(files, c.files)
	for _, name := range []string{"seed", "verify"} {
		if files[name] != "" {
			args = append(args, "--"+name, name)
		}
	}
	if out := newVendor(t, files).rehearse(c.want, args...); strings.Contains(out, "hunter2") {
		t.Errorf("the secret shows in:\n%s", out)
	}
}

func TestEachFlawFailsItsScenario(t *testing.T) {
	notRun := func(cause string) []string { return []string{"not run, since " + cause + " fails"} }
	for _, c := range []trial{{
		name: "commands leave files behind", quick: true,
		old: withAction("index", "touch /etc/app/plugins.idx"),
		new: withAction("sync", "mkdir -p /etc/cron.d; echo job >/etc/cron.d/app-sync"),
		want: failures{
			"same":     {`/etc/app/plugins.idx is only on the upgraded host; the action "index" made it`},
			"rollback": {`/etc/cron.d/app-sync is left over; the action "sync" made it`},
		},
	}, {
		name: "a unit was never enabled", quick: true, args: []string{"--only", "boot"},
		new: "surfaces:\n  - {id: unit, out: /etc/systemd/system/app.service, template: app.service, notify: [start]}\n" +
			"actions: {start: {run: systemctl start app}}",
		want: failures{"boot": {"the running unit app.service was there before the reboot"}},
	}, {
		name: "a unit that runs once was never enabled", args: []string{"--only", "boot"},
		new: "surfaces:\n  - {id: unit, out: /etc/systemd/system/app.service, template: app.service, notify: [start]}\n" +
			"actions: {start: {run: systemctl start app}}",
		files: map[string]string{"new/app.service": oneshot},
		want:  failures{"boot": {"the oneshot unit app.service was there before the reboot"}},
	}, {
		name: "it works only as an upgrade",
		old:  withAction("setup", "echo licence >/etc/app/key"),
		new:  plain + "health: {timeout: 1s, checks: [{id: licence, command: cat /etc/app/key}]}",
		want: failures{
			"install": {"/etc/app/key: No such file"},
			"quiet":   notRun("install"), "boot": notRun("install"), "same": notRun("install"),
		},
	}, {
		name: "it works only on a fresh host",
		old:  withAction("setup", "mkdir -p /opt/app"),
		new:  withAction("setup", "mkdir /opt/app"),
		want: failures{
			"upgrade": {"/opt/app", "File exists"},
			"same":    notRun("upgrade"), "rollback": notRun("upgrade"), "again": notRun("upgrade"),
		},
	}, {
		name: "readable_by is untrue", args: []string{"--only", "upgrade,rollback,again"},
		old:  firstSchema,
		new:  withData(`schema: 2, readable_by: 1, migrate: 'sed -i 1s/name/full_name/ /var/lib/app/rows'`, "full_name"),
		want: failures{"rollback": {"/var/lib/app (db) has readable_by: 1"}},
	}, {
		name: "a migration drops rows",
		old:  firstSchema,
		new:  withData(`schema: 2, migrate: 'echo full_name >/var/lib/app/rows'`, "full_name"),
		files: map[string]string{
			"seed":   "echo Ana >>/var/lib/app/rows",
			"verify": `grep -qx Ana /var/lib/app/rows || { echo "/var/lib/app/rows lacks Ana in $HOLDFAST_SCENARIO"; exit 1; }`,
		},
		want: failures{"upgrade": {"/var/lib/app/rows lacks Ana in upgrade"}, "again": {"lacks Ana in again"}},
	}, {
		name: "a template has the time in it", args: []string{"--only", "install,quiet"},
		new: "values: {NOW: {probe: date +%s%N, record: false}}\n" +
			"surfaces: [{id: conf, out: /etc/app.conf, content: 'made {{NOW}}'}]",
		want: failures{"quiet": {"/etc/app.conf is changed again"}},
	}, {
		name: "a condition writes", args: []string{"--only", "install,quiet"},
		new:  "surfaces: [{id: conf, out: /etc/app.conf, content: x, when: {command: 'echo seen >>/etc/app.seen'}}]",
		want: failures{"quiet": {"/etc/app.seen has other content"}},
	}, {
		name: "a managed file does not outlast a boot", args: []string{"--only", "boot"},
		new:  "surfaces: [{id: conf, out: /run/app/app.conf, content: x}]",
		want: failures{"boot": {"/run/app/app.conf had to be repaired"}},
	}, {
		name: "a service needs a directory that a command made in /run", args: []string{"--only", "boot"},
		new: "surfaces:\n" + strings.Replace(appUnit, "}", ", prepare: mkdir -p /run/app}", 1),
		files: map[string]string{
			"new/app.service": strings.Replace(sleeper, "ExecStart", "WorkingDirectory=/run/app\nExecStart", 1),
		},
		want: failures{"boot": {"app.service"}},
	}, {
		name: "a command sets the firewall",
		new:  withAction("wall", "nft add table inet app; nft add chain inet app in; nft add rule inet app in tcp dport 7 drop"),
		want: failures{
			"boot":     {"chain in of table inet app was there before the reboot"},
			"rollback": {"chain in of table inet app is left over"},
		},
	}, {
		name: "a command makes an account, and cannot be repeated",
		new:  withAction("account", "useradd -G adm backdoor"),
		want: failures{
			"rollback": {`the user backdoor is left over; the action "account" made it`, "backdoor in the group adm"},
			"again":    {"already exists"},
		},
	}, {
		name: "a command starts a daemon", args: []string{"--only", "boot,rollback"},
		new: withAction("start", "setsid -f sleep infinity >/dev/null 2>&1"),
		want: failures{
			"boot":     {"the running process sleep was there before"},
			"rollback": {"the running process sleep is left over"},
		},
	}, {
		name: "commands change what the base has", args: []string{"--only", "rollback"},
		new: withAction("tune", "echo x >>/etc/issue; chmod 600 /etc/motd; chown games /etc/profile; rm -r /etc/skel; "+
			"systemctl enable nftables; echo root:pw | chpasswd"),
		want: failures{"rollback": {
			`/etc/issue has other content, from line 3; the action "tune" changed it`,
			"/etc/motd has the mode 0600, and before it had the mode 0644",
			"/etc/profile has the owner games:root", `/etc/skel is missing; the action "tune" removed it`,
			"which enables nftables.service, is left over", "the password of root",
		}},
	}, {
		name: "commands leave files among the data", args: []string{"--only", "rollback"},
		new: withAction("cache", "mkdir -p /var/www /srv/app /root/.ssh; install -o www-data /dev/null /var/www/a.php; "+
			"touch /srv/app/flag /root/.ssh/authorized_keys"),
		want: failures{"rollback": {"/var/www/a.php is left over", "/srv/app/flag is left over", "authorized_keys is left over"}},
	}, {
		name: "a failed upgrade replaces the host's key", args: []string{"--only", "same,rollback"},
		old:  withAction("key", "test -s /etc/app/key || openssl rand -hex 16 >/etc/app/key"),
		new:  withAction("key", "openssl rand -hex 16 >/etc/app/key"),
		want: failures{"rollback": {`/etc/app/key has other content`}},
	}, {
		name: "a file with a secret in it is written only once", args: []string{"--only", "same"},
		old: "values: {KEY: {generate: openssl rand -hex 16}}\n" +
			`surfaces: [{id: env, kind: persist_rendered, out: /etc/app.env, secret_surface: true, content: "KEY={{KEY}}\nPORT=1\n"}]`,
		new: "values: {KEY: {generate: openssl rand -hex 16}}\n" +
			`surfaces: [{id: env, kind: persist_rendered, out: /etc/app.env, secret_surface: true, content: "KEY={{KEY}}\nPORT=2\n"}]`,
		want: failures{"same": {"/etc/app.env has other content, from line 2", "only once"}},
	}, {
		name: "an action does not run on an upgrade", args: []string{"--only", "same"},
		old:  "surfaces: [{id: conf, out: /etc/app.conf, content: x}]",
		new:  "surfaces: [{id: conf, out: /etc/app.conf, content: x, notify: [index]}]\nactions: {index: {run: touch /var/lib/app.idx}}",
		want: failures{"same": {`/var/lib/app.idx is only on the fresh host; the action "index" made it`}},
	}, {
		name: "a package was never declared", args: []string{"--only", "install"},
		new:  withAction("warm", "curl http://localhost/"),
		want: failures{"install": {"curl: not found"}},
	}, {
		name: "a package does not exist", args: []string{"--only", "install"},
		new:  "surfaces: [{id: p, kind: package, packages: [tree, no-such-package]}]",
		want: failures{"install": {"no-such-package"}},
	}, {
		name: "the rollback needs the mirror", args: []string{"--only", "rollback"},
		old: "surfaces:\n  - {id: p, kind: package, packages: [tree]}\n" + strings.Replace(appConf, "}\n", ", notify: [get]}\n", 1) +
			"actions: {get: {run: 'cd /opt && rm -f tree_* && apt-get download tree'}}\n" +
			"health: {timeout: 1s, checks: [{id: copy, command: ls /opt/tree_*}]}",
		new:  plain,
		want: failures{"rollback": {"not healthy", "/opt/tree_"}},
	}, {
		name: "a service dies with a traceback", quick: true,
		args: []string{"--only", "upgrade", "--set", "TOKEN=hunter2-token", "--settle", "1h"},
		new: "state_schema: {secret_keys: [TOKEN]}\nsurfaces:\n" + appUnit +
			`  - {id: env, out: /etc/app.env, content: "TOKEN={{TOKEN}}\n", secret_surface: true}`,
		files: map[string]string{"new/app.service": "[Service]\nEnvironmentFile=/etc/app.env\n" +
			`ExecStart=/usr/bin/perl -e 'warn "with $$ENV{TOKEN}"; require Shop::Orders'` + "\n[Install]\nWantedBy=multi-user.target\n"},
		want: failures{"upgrade": {"app.service", "Can't locate Shop/Orders.pm", "[hidden]"}},
	}, {
		name: "a container dies with its last words",
		args: []string{"--only", "install", "--set", "TOKEN=hunter2-token", "--settle", "1h"},
		new: "state_schema: {secret_keys: [TOKEN]}\ncompose_file: /opt/app/compose.yml\nsurfaces:\n" +
			"  - {id: stack, out: /opt/app/compose.yml, template: compose.yml, secret_surface: true, restart_unit_compose_service: web,\n" +
			`     prepare: 'tar -hc /bin/sh $(ldd /bin/sh | grep -o "/[^ ]*") | docker import - shell:1'}`,
		files: map[string]string{"new/compose.yml": "services:\n  web: {image: 'shell:1', " +
			`command: [/bin/sh, -c, 'echo with {{TOKEN}}; echo "$$((6 * 7)) tables are missing"; exit 3']}`},
		want: failures{"install": {"42 tables are missing", "[hidden]"}},
	}, {
		name: "a download needs the network", args: []string{"--only", "install"},
		new:   "surfaces: [{id: tool, kind: sync_verified, source: 'http://127.0.0.1:1/tool', checksum_source: sums, out: /opt/tool}]",
		files: map[string]string{"new/sums": strings.Repeat("0", 64) + "  tool\n"},
		want:  failures{"install": {"--network"}},
	}} {
		t.Run(c.name, c.run)
	}
}
