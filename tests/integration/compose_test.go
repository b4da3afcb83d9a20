//go:build integration

package integration

import (
	"os"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

// The two versions of Compose, by the commands that run them.
const composeV1, composePlugin = "docker-compose", "docker compose"

// plainContainer begins the fields of a service that starts and stops quickly.
const plainContainer = "image: 'registry.example/app/web:1', network_mode: none, stop_signal: SIGKILL, "

// startDocker gives the host one version of Compose, also under the name compose, and three images of busybox.
func (h *Host) startDocker(compose string) {
	h.t.Helper()
	if compose == composePlugin { // Debian 12 has no package of it
		h.Must(`rm /usr/bin/docker-compose; mkdir -p /usr/local/lib/docker/cli-plugins`)
		h.Copy(testkit.Conda(h.t, "docker-compose", "bin/docker-compose"), "/usr/local/lib/docker/cli-plugins/docker-compose")
	}
	if os.Getenv("TESTHOST_IMAGE_STORE") == "containerd" { // it is the default from Docker 29 on, and Debian 13's has it
		h.Write("/etc/docker/daemon.json", `{"features": {"containerd-snapshotter": true}}`)
		h.Must(`mkdir -p /var/lib/containerd; mount -t tmpfs containerd /var/lib/containerd`)
	}
	h.Write("/usr/local/bin/compose", "#!/bin/sh\nexec "+compose+` "$@"`)
	h.Must(`systemctl start docker
		tar -hcf - /bin/busybox $(ldd /bin/busybox | grep -o '/[^ ]*') 2>/dev/null | docker import -c 'ENTRYPOINT ["/bin/busybox"]' - registry.example/app/cache:7
		for tag in 1 2; do docker tag registry.example/app/cache:7 registry.example/app/web:$tag; done`)
}

// underBothComposes runs a test on two bare hosts with Docker.
func underBothComposes(t *testing.T, test func(*testing.T, bareHost)) {
	t.Parallel()
	for name, compose := range map[string]string{"v1": composeV1, "plugin": composePlugin} {
		t.Run(name, func(t *testing.T) {
			// Compose v1 starts slowly, so the short form runs only one of these tests under it.
			if name == "v1" && !strings.HasPrefix(t.Name(), "TestAServiceIsRecreated") {
				testkit.Long(t, "HOLDFAST_LONG")
			}
			t.Parallel()
			h := bootBare(t)
			h.startDocker(compose)
			test(t, h)
		})
	}
}

func TestComposeMovesToANewTagAndBack(t *testing.T) { underBothComposes(t, composeMovesAndReturns) }

func composeMovesAndReturns(t *testing.T, h bareHost) {
	h.Install()
	h.Copy(testkit.Source("examples", "compose"), "/src")
	// This host stands for one with a registry, which lacks some tags.
	h.Must(`sed -i '/kind: package/d; /prepare: /d' /src/manifest.yaml`)
	h.Must(`install -D -m 600 /dev/null /etc/holdfast/secrets/DB_PASSWORD; echo 'a "secret": #1 made$up ${X} $$' >/etc/holdfast/secrets/DB_PASSWORD`)
	h.Must(`holdfast deliver /src --version 1 --wait`)
	inspect := func(service, format string) string {
		return h.Must(`docker inspect -f "$2" $(docker ps -q -f "label=com.docker.compose.service=$1")`, service, format)
	}
	wantText(t, inspect("web", "{{.Config.Env}}"), `DB_PASSWORD=a "secret": #1 made$up ${X} $$`)

	// The file is now the host's, and is saved as an editor on Windows would.
	const path = "/opt/app/compose.yml"
	own := "\ufeff" + strings.ReplaceAll(h.Read(path), "\n", "\r\n") + "# größe: registry.example/app/web:1  "
	h.Write(path, own)
	const identity = "{{.Id}} {{.State.StartedAt}}"
	web, cache := inspect("web", identity), inspect("cache", identity)
	runs := func(tag string) {
		t.Helper()
		if got, want := h.Read(path), strings.Replace(own, `web:1"`, "web:"+tag+`"`, 1); got != want {
			t.Errorf("the file is\n%q, want\n%q", got, want)
		}
		was := web
		if web = inspect("web", identity); web == was || inspect("web", "{{.Config.Image}}") != "registry.example/app/web:"+tag {
			t.Errorf("web was not recreated on tag %s", tag)
		}
		if inspect("cache", identity) != cache {
			t.Error("cache was recreated too")
		}
		h.Must(`curl -fsS http://127.0.0.1:8080/hostname`)
	}
	h.Must(`holdfast deliver /src --version 2 --wait`)
	runs("2")
	h.Must(`holdfast-rollback --to 1`)
	h.Wait(`grep -q 'web:1"' "$1" && holdfast converge`, path)
	runs("1")

	// The release's own words stay readable in an error about its secret file.
	h.Must(`systemctl stop holdfast; rm -r /usr/lib/holdfast/versions/*; sed -i 's/@RELEASE_TAG@/3/' /src/manifest.yaml`)
	wantText(t, h.Must(`! holdfast converge --from /src`), "registry.example/app/web:3")

	// A firewall arrives beside Docker's rules, and goes again.
	const rules = `nft -a -s list ruleset 2>/dev/null | sed '/^table inet app/,/^}/d'`
	docker := h.Must(rules)
	wantText(t, docker, "DOCKER")
	h.Write("/src/rules", "table inet app { chain input { type filter hook input priority 0; tcp dport 7 drop; }; }\n")
	for _, surfaces := range []string{"{id: firewall, kind: network_apply, applier: nftables, scope: inet app, template: rules}", ""} {
		h.Write("/src/manifest.yaml", "manifest_version: 1\nsurfaces: ["+surfaces+"]\n")
		h.Must(`holdfast converge --from /src`)
		if _, status := h.Run(`nft list table inet app`); (status == 0) != (surfaces != "") {
			t.Errorf("with surfaces [%s], listing the table exits %d", surfaces, status)
		}
		h.Want(docker, rules)
	}
	composeServiceComesAndGoes(h)
}

func composeServiceComesAndGoes(h bareHost) {
	const service = ": {image: 'registry.example/app/cache:7', command: [sleep, 1d], network_mode: none, stop_signal: SIGKILL}\n"
	const one, two = "services:\n  first" + service, "services:\n  first" + service + "  second" + service
	const surface = fileSurface + "out: /opt/more/compose.yml, restart_unit_compose_service: first"
	const file, sick = "\ncompose_file: /opt/more/compose.yml", "\nhealth: {timeout: 100ms, checks: [{id: never, command: 'false'}]}"
	const withOne, withTwo = surface + "}" + file, surface + ", notify: [second]}\nactions: {second: {restart_unit_compose_service: second}}" + file
	const running = `echo $(docker ps -f label=com.docker.compose.project=more --format '{{.Label "com.docker.compose.service"}}' | sort)`
	h.declare(withTwo + sick)
	h.refuses(two, "health check never")
	h.Want("", running)
	h.declare(withTwo)
	h.converges(two)
	h.refuses(one, "second") // the manifest still names it
	h.Want("first second", running)
	h.declare(withOne + sick)
	h.refuses(one, "health check never")
	h.Want("first second", running)
	h.declare(withOne)
	h.converges(one)
	h.Want("first", running)
	h.declare(withTwo + sick)
	h.refuses(two, "health check never")
	h.Want("first", running)
}

func TestAnUndoNamesAServiceThatDoesNotComeBack(t *testing.T) {
	t.Parallel()
	h := aptHost{bootBare(t)}
	h.startDocker(composePlugin)
	ship := func(name, days string, more ...string) {
		h.Write("/root/"+name+"/t", "services: {web: {"+plainContainer+"command: [sleep, "+days+"]}}\n")
		const surface = "- {id: stack, template: t, out: /opt/stack/compose.yml, restart_unit_compose_service: web}"
		h.release(name, append([]string{surface, "compose_file: /opt/stack/compose.yml"}, more...)...)
	}
	ship("A", "1d")
	h.reaches("A")
	// Debian 13 has a plugin of its own.
	const losesCompose = "rm -f /usr/local/lib/docker/cli-plugins/* /usr/libexec/docker/cli-plugins/*; false"
	ship("B", "2d", "health: {timeout: 100ms, checks: [{id: no, command: '"+losesCompose+"'}]}")
	o := h.holdfast("converge", "B")
	h.Want("[sleep 2d]", `docker inspect -f '{{.Config.Cmd}}' $(docker ps -q)`)
	if o.Undone || len(o.Differences) != 1 || !strings.Contains(o.Differences[0], "web") {
		t.Errorf("the service runs as the failed release had it, and the converge says: %+v", o)
	}
}
