//go:build integration

package integration

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

// Every image here has a registry on the host's own loopback in its name, so that no pull is aimed elsewhere.

const (
	shippedImage = "- {id: web-image, kind: image, archive: web.tar, restart_unit_compose_service: web}\n"
	// untilBroken keeps a version on trial until /run/broken has its name.
	untilBroken = "\nhealth: {timeout: 2s, checks: [{id: ok, command: '! grep -qsx $RELEASE_TAG /run/broken'}]}"
	prune       = `docker system prune -af >/dev/null`
	// runningPage prints what the running container's image has in /page.
	runningPage = `docker exec $(docker ps -qf label=com.docker.compose.service=web) /bin/busybox cat /page`
)

// buildImage gives Docker an image of busybox that has a text in /page.
func (h *Host) buildImage(tag, page string) {
	h.t.Helper()
	h.Must(`cd "$(mktemp -d)"; echo "$2" >page
		tar -hcf - --mtime=@0 page /bin/busybox $(ldd /bin/busybox | grep -o '/[^ ]*') 2>/dev/null |
			docker import -c 'ENTRYPOINT ["/bin/busybox"]' - "$1"`, tag, page)
}

// saveImage writes such an image to /src/web.tar, and leaves Docker as it was.
func (h *Host) saveImage(tag, page string) {
	h.t.Helper()
	h.withImage(tag, page, `mkdir -p /src; docker save -o /src/web.tar "$1"`)
}

// withImage runs a script while Docker has such an image under the tag $1.
func (h *Host) withImage(tag, page, script string) string {
	h.t.Helper()
	h.Must(`docker tag "$1" aside 2>/dev/null || true`, tag)
	h.buildImage(tag, page)
	defer h.Must(`docker rmi "$1"; if docker tag aside "$1" 2>/dev/null; then docker rmi aside; fi`, tag)
	return h.Must(script, tag)
}

// skopeo converts /src/web.tar to the OCI's layout, whose layers are compressed.
func (h *Host) skopeo(tag string) {
	h.t.Helper()
	testkit.Need(h.t, "skopeo")
	testkit.Shell(h.t, `cd "$1"; cp "$2" in; skopeo --insecure-policy copy -q docker-archive:in "oci-archive:out:$3"; cp out "$2"`,
		h.t.TempDir(), "/proc/"+h.PID()+"/root/src/web.tar", tag)
}

// stackOf is a service that dies if its image's page says "bad".
func stackOf(image, more string) string {
	return "services: {web: {image: '" + image + "', network_mode: none, stop_signal: SIGKILL, " + more +
		"command: [sh, -c, 'busybox grep bad /page && exit 3; exec busybox sleep 1d']}}\n"
}

// breaksAfterAPrune delivers /src, waits for its page, has Docker lose what it can, and fails the trial.
func (h *Host) breaksAfterAPrune(version, page, meanwhile string) {
	h.t.Helper()
	good := h.Marker("known-good")
	h.Must(`echo 'settle: 1h' >/etc/holdfast/config.yaml; holdfast deliver /src --version "$1"`, version)
	h.awaitChecksPassing(version)
	h.Want(page, runningPage)
	h.Must(prune + "\n" + meanwhile)
	h.Want("1", `docker images -q | sort -u | wc -l`)
	h.Must(`echo "$1" >/run/broken`, version)
	h.Wait(`test -s "/var/lib/holdfast/failed/$1"`, version)
	h.Wait(`grep -q "$1/release" /var/lib/holdfast/record.json; holdfast converge`, good)
	h.Must(`echo 'settle: 0s' >/etc/holdfast/config.yaml; ! holdfast status | grep -E 'still-differs|has not put|in the rollback'`)
}

func TestAShippedImageComesThroughTheFeedAndGoesBack(t *testing.T) {
	underBothComposes(t, func(t *testing.T, h bareHost) {
		h.Must(prune + `; holdfast release keygen /root/k --no-password; install -D /root/k.pub /etc/holdfast/keys/k.pub
			echo 'server { listen 127.0.0.1:8000; root /srv/feed; }' >/etc/nginx/conf.d/feed.conf; systemctl start nginx`)
		h.Write("/etc/holdfast/config.yaml", "settle: 1s\nfeed: {url: 'http://127.0.0.1:8000'}\n")
		h.Install()
		takes := func(version, page string) (string, int) {
			h.saveImage("localhost/shop/web:latest", page)
			h.skopeo("localhost/shop/web:latest")
			h.Must(`cd /root; holdfast release build /src --version "$1" --key k.key
				holdfast release publish "$1.tar.gz" --feed /srv/feed --key k.key`, version)
			return h.Run(`holdfast update --wait`)
		}
		h.writeOne(shippedImage+appStack+untilBroken, stackOf("localhost/shop/web", ""))
		for version := range 2 {
			if out, status := takes(fmt.Sprint(version), fmt.Sprint("page ", version)); status != 0 {
				t.Fatal(out)
			}
			h.Want(fmt.Sprint("page ", version), runningPage)
		}
		h.Must(`holdfast converge --from /src; [ "$(cat $(find /srv/feed -name '*delta*' -type f) | wc -c)" -lt 5000 ]; ! holdfast history | grep delta`)
		h.Want("index.json", `ls /var/lib/holdfast/images`)

		out, _ := takes("bad", "bad page")
		wantText(t, out, "version bad has failed")
		h.WaitFor("page 1", runningPage)
		h.Want("page 1", `docker run --rm --network none localhost/shop/web cat /page`)

		// Only the image's surface recreates the service here, and the old tag is not in the way.
		h.saveImage("localhost/shop/web:3", "page 3")
		h.writeOne(shippedImage+strings.Replace(appStack, ", restart_unit_compose_service: web", "", 1)+untilBroken, stackOf("localhost/shop/web:3", ""))
		h.breaksAfterAPrune("pruned", "page 3", "")
		h.Want("page 1", runningPage)
		h.Must(`holdfast deliver /src --version 3 --wait`)
		h.Must(`holdfast-rollback --to 1`)
		h.WaitFor("page 1", runningPage)
	})
}

func TestAnImageStaysOnlyWhileAVersionNeedsIt(t *testing.T) {
	testkit.Long(t, "HOLDFAST_LONG")
	t.Parallel()
	h := bootBare(t)
	h.startDocker(composePlugin)
	h.Must(prune)
	h.buildImage("localhost/own/tool:1", "the host's own")
	h.Settle(0)
	h.Install()
	const listed = `holdfast converge >/dev/null; docker images --format '{{.Repository}}:{{.Tag}}' | sort | xargs`
	for version := range 4 {
		h.saveImage(fmt.Sprint("localhost/shop/web:", version), fmt.Sprint(version))
		h.passesOne(fmt.Sprint(version), "- {id: i, kind: image, archive: web.tar}", "")
		if version == 0 {
			h.Must(`docker tag localhost/shop/web:0 localhost/own/copy:0`)
		}
	}
	h.WaitFor("localhost/own/copy:0 localhost/own/tool:1 localhost/shop/web:2 localhost/shop/web:3", listed)
	h.Must(`systemctl stop holdfast; strace -f -qq -o /run/calls -e trace=execve,rename,renameat,renameat2,unlinkat \
		/usr/lib/holdfast/versions/3/holdfast converge`)
	h.Want("1", `grep -cE 'execve|rename|unlink' /run/calls`)

	h.Must(`docker tag localhost/own/tool:1 localhost/shop/web:3`)
	wantText(t, h.Must(`holdfast check || true`), "image:localhost/shop/web:3 is not as holdfast left it")
	h.Must(`holdfast converge; ` + prune + `; holdfast converge`)
	h.Want("3", `docker run --rm --network none localhost/shop/web:3 cat /page`)

	h.Must(`systemctl stop docker.service; holdfast converge; ! systemctl is-active docker`)
}

func TestBadImagesAreRefusedBeforeAnyChange(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	h.startDocker(composePlugin)
	h.declare(shippedImage + appStack)
	const state = `docker images -qa; ls /opt`
	before := h.Must(state)
	good := testkit.Tar(testkit.ImageFiles("localhost/shop/web:1", runtime.GOARCH, map[string]string{"page": "one"}))
	for want, archive := range map[string]string{
		"is for another architecture: it is for linux/s390x": testkit.Tar(testkit.ImageFiles("localhost/shop/web:1", "s390x", nil)),
		"cut short":                   good[:len(good)/2],
		"does not match its checksum": strings.Replace(good, "one\x00", "two\x00", 1),
	} {
		testkit.Check(t, os.WriteFile("/proc/"+h.PID()+"/root/src/web.tar", []byte(archive), 0o644))
		h.refuses(stackOf("localhost/shop/web:1", ""), want, "nothing was changed")
		h.blames("release", stackOf("localhost/shop/web:1", ""))
		h.Want(before, state)
		if !strings.Contains(want, "architecture") {
			wantText(t, h.Must(`! holdfast lint /src`), "manifest.yaml:3: web.tar", want)
		}
	}
	h.saveImage("localhost/shop/web:1", "one")
	h.Write("/src/t", stackOf("localhost/shop/web@sha256:0123", ""))
	wantText(t, h.Must(`! holdfast lint /src`), "name it by its tag: localhost/shop/web:1")

	h.Must(`systemctl stop docker.socket docker.service`)
	h.blames("host", stackOf("localhost/shop/web:1", ""))
	wantText(t, h.Must(`holdfast --root /root/r converge --from /src`), "skipped under a root: the images in web.tar")
}

// startRegistry runs Debian's docker-registry on the host's loopback.
func (h *Host) startRegistry() {
	h.t.Helper()
	h.Copy(testkit.DebianPackages(h.t, "docker-registry"), "/root/registry")
	h.Write("/root/registry.yml", "version: 0.1\nstorage: {filesystem: {rootdirectory: /root/blobs}}\nhttp: {addr: '127.0.0.1:5000'}\n")
	h.Must(`cd /root; dpkg-deb -x registry/*.deb registry; systemd-run -u registry /root/registry/usr/bin/docker-registry serve /root/registry.yml`)
	h.Wait(`curl -fsS http://127.0.0.1:5000/v2/`)
}

// push puts an image into the registry, and returns the reference that has its digest.
func (h *Host) push(tag, page string) string {
	h.t.Helper()
	h.Must(`systemctl is-active registry || systemd-run -u registry /root/registry/usr/bin/docker-registry serve /root/registry.yml`)
	h.Wait(`curl -fsS http://127.0.0.1:5000/v2/`)
	return h.withImage(tag, page, `docker push "$1" >/dev/null; docker image inspect -f '{{range .RepoDigests}}{{println .}}{{end}}' "$1" | grep -m1 :5000/`)
}

func TestAPulledImageOutlastsAPrune(t *testing.T) {
	underBothComposes(t, func(t *testing.T, h bareHost) {
		const repository = "127.0.0.1:5000/web"
		h.Must(prune)
		h.startRegistry()
		h.Settle(0)
		h.Install()
		ways := map[string]func(page string) string{
			"tag": func(page string) string {
				h.push(repository+":"+page, page)
				return stackOf(repository+":"+page, "")
			},
			"digest": func(page string) string { return stackOf(h.push(repository+":"+page, page), "") },
			"always": func(page string) string {
				h.push(repository+":latest", page)
				return stackOf(repository, "pull_policy: always, hostname: "+page+", ")
			},
		}
		for _, name := range []string{"tag", "digest", "always"} {
			if name != "tag" && os.Getenv("HOLDFAST_LONG") == "" {
				return
			}
			h.passesOne(name+"-old", appStack+untilBroken, ways[name](name+"-old"))
			// The second time, the container has been made from the image that was kept.
			for try := range map[bool]int{true: 2, false: 1}[name == "digest"] {
				version := fmt.Sprint(name, "-new", try)
				h.writeOne(appStack+untilBroken, ways[name](version))
				h.breaksAfterAPrune(version, version, `systemctl stop registry`)
				h.Want(name+"-old", runningPage)
			}
		}
		h.saveImage("localhost/shop/web:1", "shipped")
		for version := range 3 {
			h.passesOne(fmt.Sprint("shipped", version), shippedImage+appStack, stackOf("localhost/shop/web:1", ""))
		}
		h.WaitFor("index.json", `holdfast converge >/dev/null; ls /var/lib/holdfast/images`)
	})
}

func TestAnImageThatCannotBeSavedIsNotReplaced(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	h.startDocker(composePlugin)
	h.buildImage("localhost/own/web:1", "one")
	h.buildImage("localhost/own/web:2", "two")
	h.declare(appStack)
	h.converges(stackOf("localhost/own/web:1", ""))
	h.Must(`mkdir -p /var/lib/holdfast/images; mount -t tmpfs -o size=1m full /var/lib/holdfast/images`)
	h.refuses(stackOf("localhost/own/web:2", ""), "cannot save the image of app-web-1 for a rollback: no room", "nothing was changed")
	h.blames("host", stackOf("localhost/own/web:2", ""))
	h.Want("one", runningPage)
}

func TestAnUndoRecreatesAServiceWhoseTagAPruneHasTaken(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	h.Copy(testkit.Build(t, "holdfast/supervisor"), "/usr/bin/holdfast")
	h.startDocker(composePlugin)
	const old = "localhost/shop/web:1"
	h.saveImage(old, "old")
	h.writeOne(shippedImage+appStack, stackOf(old, ""))
	h.Must(`holdfast converge --from /src; docker tag "$1" localhost/shop/other; mv /src /root/old`, old)
	for _, tag := range []string{old, "localhost/shop/web:2"} {
		h.saveImage(tag, "new")
		h.writeOne(shippedImage+appStack+"\n"+failingCheck, stackOf(tag, ""))
		out := h.Must(`docker rmi "$1"; ! holdfast converge --from /src 2>&1`, old)
		wantText(t, out, "health check no")
		h.Want("old", runningPage)
		h.Want(old, `docker ps --format '{{.Image}}'`)
	}
}

// A converge moves a tag and changes a file, and is broken at each of its steps. Docker is then pruned, and the
// archive that had the old image has been written over, so only what holdfast has saved can bring that back.
func TestImageFaults(t *testing.T) {
	testkit.Long(t, "HOLDFAST_LONG")
	t.Parallel()
	h := bootBare(t)
	h.Copy(testkit.Build(t, "holdfast/supervisor", "faults"), "/usr/bin/holdfast")
	h.startDocker(composePlugin)
	for _, page := range []string{"old", "new"} {
		h.saveImage("localhost/shop/web:1", page)
		h.Must(`mv /src/web.tar "/root/$1.tar"`, page)
	}
	h.declare(shippedImage + appStack)
	use := func(page string) {
		h.Must(`cp "/root/$1.tar" /src/web.tar`, page)
		h.Write("/src/t", stackOf("localhost/shop/web:1", "hostname: "+page+", "))
	}
	const state = runningPage + `; docker run --rm --network none localhost/shop/web:1 cat /page; grep -oE 'old|new' /opt/app/compose.yml`
	const faulty = `rm -f /run/steps; HOLDFAST_FAULT_LOG=/run/steps HOLDFAST_FAULT=$1 holdfast converge --from /src`
	reset := func() {
		use("old")
		h.Must(`holdfast converge --from /src; rm -f /var/lib/holdfast/images/*.tar`)
		use("new")
	}
	reset()
	steps := strings.Split(h.Must(faulty+` >/dev/null; cat /run/steps`, ""), "\n")
	for n, step := range steps {
		for _, fault := range []string{":kill", ":EIO"} {
			// By these steps the tag has moved, and the service has been recreated.
			mustGoBack := step == "rename /opt/app/compose.yml" || step == "rename /var/lib/holdfast/journal/done.json"
			reset()
			h.Run(faulty, fmt.Sprint(n+1, fault))
			// With no release, a converge only recovers.
			got := h.Must(prune + `; holdfast converge >/dev/null; ` + state)
			stands := got == "new\nnew\nnew"
			if (!stands && got != "old\nold\nold") || (stands && mustGoBack) {
				t.Fatalf("after %s at step %d, %s, the host has %q", fault, n+1, step, got)
			}
			h.Want("new\nnew\nnew", `holdfast converge --from /src >/dev/null; `+state)
		}
	}
	wantText(t, strings.Join(steps, "\n"), "rename /opt/app/compose.yml", "rename /var/lib/holdfast/journal/done.json")
}

// Docker comes with the release's own packages, which here only put back the programs that the host has.
func TestAReleaseBringsDockerAndItsImages(t *testing.T) {
	testkit.Long(t, "HOLDFAST_LONG")
	t.Parallel()
	h := bootApt(t)
	h.startDocker(composePlugin)
	h.saveImage("localhost/shop/web:1", "one")
	h.Must(prune + `; systemctl stop docker.socket docker; rm -f /run/docker.sock; mv /usr/bin/docker /root/docker`)
	h.deb("engine", "1", `script postinst 'cp /root/docker /usr/bin/docker; systemctl start docker'
		script prerm 'systemctl stop docker.socket docker; rm -f /usr/bin/docker'`)
	for name, rest := range map[string]string{"bad": "\n" + failingCheck, "good": ""} {
		h.ships(name, "engine_1", shippedImage+appStack+rest)
		h.Write("/root/"+name+"/t", stackOf("localhost/shop/web:1", ""))
		h.Must(`cp /src/web.tar "/root/$1"`, name)
	}
	h.isUndone("bad")
	h.reaches("good")
	h.Want("one", runningPage)
}

func TestTheImageOfADroppedServiceOutlastsAPrune(t *testing.T) {
	testkit.Long(t, "HOLDFAST_LONG")
	t.Parallel()
	h := bootBare(t)
	h.startDocker(composePlugin)
	h.Settle(0)
	h.Install()
	h.buildImage("localhost/own/web:1", "web")
	h.buildImage("localhost/own/side:1", "side")
	both := strings.Replace(stackOf("localhost/own/web:1", ""), "{web:", "{side: {image: 'localhost/own/side:1', network_mode: none, stop_signal: SIGKILL, command: [sleep, 1d]}, web:", 1)
	withSide := strings.Replace(appStack, "}", ", notify: [side]}", 1) + "\nactions: {side: {restart_unit_compose_service: side}}"
	h.passesOne("both", withSide, both)
	h.writeOne(appStack+untilBroken, stackOf("localhost/own/web:1", ""))
	h.breaksAfterAPrune("alone", "web", "")
	h.Want("true localhost/own/side:1", inspect("side", "{{.State.Running}} {{.Config.Image}}"))
}
