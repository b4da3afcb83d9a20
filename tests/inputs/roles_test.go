package inputs

import "testing"

func TestFactsHaveAnsiblesNamesToo(t *testing.T) {
	t.Parallel()
	const template = `{{ ansible_fqdn | default('localhost') }} {{ ansible_domain | d('none') }} {{ ansible_hostname }}
{{ ansible_facts.os_family }} {{ ansible_facts['distribution'] }} {{ ansible_distribution_release }}
{{ ansible_distribution_major_version }} {{ ansible_distribution_version }} {{ ansible_system }}
{{ ansible_processor_vcpus | default(0) == facts.cpus }} {{ ansible_machine }} {{ ansible_mounts | d('unknown') }}`
	for system, want := range map[string]string{
		"ID=debian\nVERSION_ID=12\nVERSION_CODENAME=bookworm\n": "Debian Debian bookworm\n12 12.9",
		"ID=ubuntu\nVERSION_ID=24.04\nVERSION_CODENAME=noble\n": "Debian Ubuntu noble\n24 24.04",
	} {
		h := newHost(t, oneFile(", syntax: jinja")+"vars: {ansible_machine: mine}", map[string]string{"t": template})
		h.write("etc/hostname", "edge.example.org\n")
		h.write("etc/os-release", system)
		h.write("etc/debian_version", "12.9\n")
		h.run(0, "", "lint", "--strict", ".")
		h.run(0, "", "deliver", ".", "--version", "1")
		h.run(0, "", "converge")
		h.want("etc/f", "edge.example.org example.org edge\n"+want+" Linux\nTrue mine unknown")
	}
}

func TestLintRefusesASitesFileThatNoHostWouldFind(t *testing.T) {
	t.Parallel()
	for file, status := range map[string]int{
		"sites/lisbon.vars.yml": 1, "sites/lisbon.d/db.yml": 1, "sites/lisbon .yml": 1, "sites/lisbon.yml/db.yml": 1,
		"group_vars/lisbon.yml": 1, "site/lisbon.yml": 1, "Sites/lisbon.yml": 1,
		"sites/shop.example.org.yml": 0, "notes/lisbon.yml": 0,
	} {
		h := newHost(t, oneFile(", syntax: jinja")+"vars: {db: a}", map[string]string{"t": "{{ db }}", file: "db: b"})
		if printed := h.run(status, "", "lint", "."); status != 0 {
			wantIn(t, printed, file)
		}
	}
}

func TestLintRefusesAnImageThatTheTemplateLacks(t *testing.T) {
	t.Parallel()
	const manifest = "surfaces: [{id: f, kind: persist_rendered, template: t, out: /etc/f, secret_surface: true, " +
		"images: {app/web: '2'}}]\nvalues: {TAG: {default: '1'}, FROM: {default: app}}"
	for services, status := range map[string]int{
		"{a: {image: app/webs:1}}":                       1,
		"\n  a:\n    image: 'app/wep:{{TAG}}'":           1,
		"{a: {image: docker.io/app/web}}":                0,
		"\n  a:\n    image: app/web:{{TAG}}":             0,
		"\n  a:\n    image: {{FROM}}/web:1":              0,
		"\n  a:\n    image:\n      app/web:1":            0,
		"\n  a:\n    image: db:1\n#    image: app/web:1": 0,
	} {
		h := newHost(t, manifest, map[string]string{"t": "services: " + services})
		if printed := h.run(status, "", "lint", "."); status != 0 {
			wantIn(t, printed, "has no image of app/web")
		}
	}
}

func TestAPlainTemplateMixesNoEncodings(t *testing.T) {
	t.Parallel()
	h := newHost(t, oneFile(""), map[string]string{"t": "caf\xe9={{A}}"})
	h.write("etc/holdfast/state.env", "A=plain\n")
	h.converge()
	h.write("etc/holdfast/state.env", "A=Zürich\n")
	h.wantBlame("host", "the template is not UTF-8, and A has letters in UTF-8")
	h.want("etc/f", "caf\xe9=plain")

	for _, template := range []string{"{\x00{\x00A\x00}\x00}\x00", "\x00{\x00{\x00A\x00}\x00}"} {
		newHost(t, oneFile(""), map[string]string{"t": template}).wantBlame("release", "the template is UTF-16")
	}
}

func TestTheEnvLookupReadsValues(t *testing.T) {
	t.Parallel()
	const vars = `
state_schema: {secret_keys: [TOKEN]}
vars:
  port: "{{ lookup('env', 'PORT') | default(80, true) }}"
  town: "{{ lookup('ansible.builtin.env', 'TOWN') | d('Faro', true) }}"
  proxy: "{{ lookup('env', 'http_proxy') | default('unused') }}"
  user: "{{ lookup('env', 'ADMIN') }}"
`
	from := func(template string) *host {
		h := newHost(t, oneFile(", syntax: jinja")+vars, map[string]string{"t": template})
		h.write("etc/holdfast/state.env", "TOWN={{ 1 + 1 }}\n")
		h.write("etc/holdfast/secrets/TOKEN", "x")
		return h
	}
	h := from("{{ port }} {{ town }} [{{ proxy }}] {{ lookup('env', 'ZONE', default='z') }}")
	h.run(0, "", "lint", "--strict", ".")
	h.converge()
	h.want("etc/f", "80 {{ 1 + 1 }} [] z")

	from("{{ port }} {{ user | default('hidden') }}").wantBlame("host", "no value for ADMIN")
	from("{{ lookup('env', 'A') | default(lookup('env', 'B')) }}").wantBlame("host", "no value for B")
	from("{{ lookup('env', 'TOKEN') | default('') }}").wantBlame("release", "TOKEN is a secret")
}
