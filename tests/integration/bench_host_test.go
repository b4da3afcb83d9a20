//go:build integration

package integration

import (
	"fmt"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

// wholeHostWorkload writes the releases /root/files and /root/whole, and a playbook that
// does at a tenth of the size what the second does. The packages are the host's own.
const wholeHostWorkload = `
	cd /root; ./workload w 1000; mkdir -p /etc/holdfast /out /out-ansible
	cp w/holdfast/root/etc/holdfast/state.env /etc/holdfast; cp -R w/holdfast/release files; cp -R files whole
	list() { head -n "$1" | paste -s -d,; }
	dpkg-query -W -f '${Package}\n' >installed; [ "$(wc -l <installed)" -ge 200 ]
	{
		echo "  - {id: packages, kind: package, packages: [$(list 200 <installed)]}"
		seq 50 | sed 's|.*|  - {id: u&, kind: user, name: bench&, groups: [adm], shell: /bin/false, system: true}|'
	} >>whole/manifest.yaml
	cat >play.yml <<END
- hosts: localhost
  connection: local
  gather_facts: false
  vars_files: [w/cfengine/vars.json]
  tasks:
    - apt: {name: [$(list 20 <installed)], state: present}
    - user: {name: "bench{{ item }}", groups: adm, append: true, shell: /bin/false, system: true, create_home: false}
      loop: [$(seq 50 | list 5)]
    - template: {src: "files/templates/{{ item }}.tpl", dest: "/out-ansible/{{ item }}.conf", mode: "0644"}
      loop: [$(list 100 <w/names.txt)]
END
	for release in files whole; do
		holdfast converge --from $release >/dev/null; mv /var/lib/holdfast /var/lib/holdfast-$release
	done`

// timeConverges prints the median milliseconds of each release. They run in turns, each with its own records.
const timeConverges = `
import os, statistics, subprocess, time
times = {"files": [], "whole": []}
for _ in range(51):
    for release, taken in times.items():
        os.rename("/var/lib/holdfast-" + release, "/var/lib/holdfast")
        began = time.perf_counter()
        out = subprocess.check_output(["holdfast", "converge", "--from", "/root/" + release])
        taken.append(time.perf_counter() - began)
        assert b"nothing to change" in out, out
        os.rename("/var/lib/holdfast", "/var/lib/holdfast-" + release)
print(*(statistics.median(taken) * 1000 for taken in times.values()))`

// timePlaybook prints the median milliseconds of the runs after the first, which writes the files.
const timePlaybook = `
import os, statistics, subprocess, time
os.environ["ANSIBLE_PIPELINING"] = "1"
taken = []
for run in range(4):
    began = time.perf_counter()
    out = subprocess.check_output(["ansible-playbook", "-i", "localhost,", "-e", "ansible_python_interpreter=/usr/bin/python3", "/root/play.yml"], stderr=subprocess.STDOUT)
    taken.append(time.perf_counter() - began)
    assert run == 0 or b"changed=0" in out, out
open("/root/ansible-ms", "w").write(str(statistics.median(taken[1:]) * 1000))`

func TestBenchWholeHost(t *testing.T) {
	testkit.Long(t, "HOLDFAST_BENCH")
	ansible := testkit.DebianPackages(t, strings.Fields(`ansible-core python3-apt python-apt-common python3-jinja2 python3-markupsafe
		python3-yaml libyaml-0-2 python3-cryptography python3-cffi-backend python3-packaging python3-resolvelib`)...)
	h := bootBare(t)
	h.Copy(ansible, "/root/ansible")
	h.Copy(testkit.Source("tests", "bench", "workload"), "/root/workload")
	// The dependencies that are left out serve nothing that this playbook does.
	h.Must(`dpkg --force-unsafe-io --force-depends -i /root/ansible/*.deb`)
	h.Must(wholeHostWorkload)

	var files, whole, peer float64
	if _, err := fmt.Sscan(h.Must(`python3 -c "$1"`, timeConverges), &files, &whole); err != nil {
		t.Fatal(err)
	}
	testkit.Target(t, whole/files <= 1.5, "no change: whole host / its 1,000 files", fmt.Sprintf("%.1f / %.1f ms = %.2f, medians of 51", whole, files, whole/files), "1.5 or less")
	started := h.Must(`mv /var/lib/holdfast-whole /var/lib/holdfast; strace -f -qq -e trace=execve -e signal=none -o /root/trace holdfast converge --from /root/whole >/dev/null
		echo $(($(grep -c 'execve(' /root/trace) - 1))`)
	testkit.Target(t, started == "0", "no change, whole host: programs started", started, "0")

	// The playbook's runs take longer than one command on a test host may.
	h.Must(`systemd-run --quiet --unit play -E LANG=C.UTF-8 -E HOME=/root python3 -c "$1"`, timePlaybook)
	for h.Must(`timeout 60 sh -c 'while systemctl -q is-active play; do sleep 1; done' || echo running`) != "" {
		t.Log("Ansible is still running")
	}
	if _, err := fmt.Sscan(h.Must(`cat /root/ansible-ms`), &peer); err != nil {
		t.Fatal(err)
	}
	h.Want("100", `diff -r /root/w/expected /out; cd /out-ansible; for file in *; do cmp "$file" "/out/$file"; done; ls | wc -l`)
	testkit.Target(t, peer/whole >= 500, "no change: Ansible at a tenth / whole host", fmt.Sprintf("%.0f / %.1f ms = %.0f", peer, whole, peer/whole), "500 or more")
}
