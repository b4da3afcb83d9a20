//go:build integration

package integration

import "testing"

// webTag makes a release move the host's own /opt/stack/compose.yml to a tag of an image.
func (h bareHost) webTag(image, tag, rest string) {
	h.t.Helper()
	h.declare("- {id: a, kind: persist_rendered, out: /opt/stack/compose.yml, secret_surface: true, images: {'" + image + "': '" + tag +
		"'}, restart_unit_compose_service: web}\ncompose_file: /opt/stack/compose.yml" + rest)
}

// inspect prints a line for each container of a service.
func inspect(service, format string) string {
	return `docker inspect -f '` + format + `' $(docker ps -aqf label=com.docker.compose.service=` + service + `)`
}

func TestAServiceIsRecreatedInTheProjectThatItRunsIn(t *testing.T) {
	underBothComposes(t, func(_ *testing.T, h bareHost) {
		const image = "registry.example/app/web"
		h.WriteTree("/opt/stack", map[string]string{
			"compose.yml":    "services: {web: {" + plainContainer + "command: [sleep, 1d]}}\n",
			"site/extra.yml": "services: {web: {environment: {SITE: '${SITE}'}, volumes: ['data:/data']}}\nvolumes: {data: {}}\n",
			"site/site.env":  "SITE=mine\n",
		})
		h.Must(`cd /opt; compose -p shop -f stack/compose.yml -f stack/site/extra.yml --env-file /opt/stack/site/site.env up -d --scale web=2`)
		show := inspect("web", `{{.State.Running}} {{.Config.Image}} {{index .Config.Env 0}} {{range .Mounts}}{{.Name}}{{end}}`)
		runs := func(running, tag string) {
			h.t.Helper()
			line := running + " " + image + ":" + tag + " SITE=mine shop_data"
			h.Want(line+"\n"+line, show)
		}
		h.webTag(image, "2", neverWell)
		h.refuses("", "health check never")
		runs("true", "1")
		h.webTag(image, "2", "")
		h.converges("")
		runs("true", "2")

		h.Must(`docker stop $(docker ps -q)`)
		h.webTag(image, "1", "")
		h.converges("")
		runs("false", "1")
	})
}

// registry serves one image on 127.0.0.1:5999, under any name.
const registry = `#!/usr/bin/python3
import hashlib, http.server, json, subprocess, tarfile
subprocess.run("docker save -o /run/image.tar registry.example/app/web:1", shell=True, check=True)
saved, blobs, kind = tarfile.open("/run/image.tar"), {}, "application/vnd.docker."
def blob(data, media):
    digest = "sha256:" + hashlib.sha256(data).hexdigest()
    blobs[digest] = data
    return {"mediaType": kind + media, "size": len(data), "digest": digest}
image = json.load(saved.extractfile("manifest.json"))[0]
manifest = json.dumps({"schemaVersion": 2, "mediaType": kind + "distribution.manifest.v2+json",
    "config": blob(saved.extractfile(image["Config"]).read(), "container.image.v1+json"),
    "layers": [blob(saved.extractfile(name).read(), "image.rootfs.diff.tar.gzip") for name in image["Layers"]]}).encode()
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        data = blobs.get(self.path.split("/")[-1], manifest)
        self.send_response(200)
        self.send_header("Content-Type", kind + "distribution.manifest.v2+json")
        self.send_header("Content-Length", len(data))
        self.end_headers()
        self.wfile.write(data)
    do_HEAD = do_GET
    def handle(self):
        if self.connection.recv(1, 2) != b"\x16":  # Docker tries TLS first
            super().handle()
http.server.ThreadingHTTPServer(("127.0.0.1", 5999), Handler).serve_forever()
`

func TestAnImageIsPulledFirstAndASidecarFollows(t *testing.T) {
	underBothComposes(t, func(_ *testing.T, h bareHost) {
		const image = "127.0.0.1:5999/web"
		h.WriteTree("/opt/stack", map[string]string{
			"compose.yml": `services:
  web: {image: '` + image + `:1', command: [httpd, -f, -p, '127.0.0.1:8080', -h, /etc], network_mode: none, stop_signal: SIGKILL}
  side: {image: 'registry.example/app/cache:7', command: [sleep, 1d], network_mode: 'service:web', stop_signal: SIGKILL}
`,
			"compose.override.yml": "services: {web: {volumes: ['/srv:/data']}}\n",
		})
		h.Must(`docker tag registry.example/app/web:1 "$1:1"; cd /opt/stack; compose up -d`, image)
		const untouched = `docker ps -q --no-trunc; stat -c '%i %z' /opt/stack/compose.yml`
		before := h.Must(untouched)
		h.webTag(image, "2", "")
		h.blames("host", "")
		h.Want(before, untouched)

		h.Write("/usr/local/bin/registry", registry)
		h.Must(`systemd-run registry`)
		h.Wait(`curl -fsS http://127.0.0.1:5999/v2/`)
		h.converges("")
		h.Want(image+":2 /srv", inspect("web", `{{.Config.Image}} {{range .Mounts}}{{.Source}}{{end}}`))
		h.Wait(`docker exec $(docker ps -qf label=com.docker.compose.service=side) /bin/busybox wget -qO- http://127.0.0.1:8080/hostname`)
	})
}
