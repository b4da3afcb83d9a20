//go:build integration

package integration

import "strings"

// soakFault is one sort of bad release. Such a release also changes a few parts as a good one does, so that those are undone.
type soakFault struct {
	name string
	// says is part of the reason for which the release must fail.
	says string
	// part, if set, is always changed.
	part  string
	spoil func(*soakDraft)
	// program is a script that the release brings as its program.
	program string
	// late is set if the release fails only once the test has made soakSickFile, well into its trial.
	late bool
	// failsRequests is set if nginx serves the release's mistake until the undo.
	failsRequests bool
}

const soakSickFile = "/run/sick"

var soakFaults = []soakFault{
	{name: "a file that verify refuses", says: "no_such_directive", part: "sites", spoil: func(d *soakDraft) {
		d.files["server"] += "no_such_directive on;\n"
	}},
	{name: "a failing health check", says: "health check", part: "sites", failsRequests: true, spoil: func(d *soakDraft) {
		d.files["server"], d.grace = strings.Replace(d.files["server"], "/srv/soak/www", "/nowhere", 1), "300ms"
	}},
	{name: "a program that crashes", says: "start", program: fakeProgramStart + "exit 1\n", spoil: func(*soakDraft) {}},
	{name: "a migration that deletes rows and fails", says: "half migrated", part: "data", spoil: func(d *soakDraft) {
		d.files["migrate"] += "echo 'DELETE FROM ledger;' | sql; echo half migrated; exit 1\n"
	}},
	{name: "a failing maintainer script", says: "demo-extra", part: "packages", spoil: func(d *soakDraft) {
		d.add("extra", "kind: package, packages: [demo-extra]", "")
	}},
	{name: "a failure late in the trial", says: "health check late", late: true, spoil: func(d *soakDraft) {
		d.check("late", "command", "test ! -e "+soakSickFile)
		d.settle = "1h"
	}},
	{name: "a supervisor that is killed in each commit", says: "start", spoil: func(d *soakDraft) {
		d.check("killer", "command", "! grep -q 'release "+d.version+"<' "+soakPageFile+" || kill -KILL $(systemctl show -P MainPID holdfast)")
	}},
	{name: "a service that does not start", says: "soak-broken", spoil: func(d *soakDraft) {
		d.service("soak-broken", "Type=exec\nExecStart=/no/such/program")
	}},
	{name: "a setting that the kernel refuses", says: "tcp_keepalive_time", part: "settings", spoil: func(d *soakDraft) {
		d.files["settings"] += "net.ipv4.tcp_keepalive_time = never\n"
	}},
	{name: "a firewall that cuts off the feed", says: "feed", spoil: func(d *soakDraft) {
		d.add("cut", "kind: network_apply, applier: nftables, scope: inet cut",
			"table inet cut { chain input { type filter hook input priority 0; tcp dport 8470 reject with tcp reset; }; }\n")
	}},
}
