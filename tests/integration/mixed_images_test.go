//go:build integration

package integration

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"testing"

	"go.yaml.in/yaml/v4"

	"holdfast/internal/testkit"
)

// The seeds from firstImageSeed on have Docker, which would make every other seed much slower.
const firstImageSeed, imageSeeds = 1001, 20

// TestMixedReleasesWithImages is TestMixedReleases for releases that also ship an image, and run a service on it.
//
// MIXED_IMAGE_SEEDS says how many seeds to try. Choose one with -run TestMixedReleasesWithImages/1003.
func TestMixedReleasesWithImages(t *testing.T) {
	testkit.Long(t, "HOLDFAST_LONG")
	testkit.Need(t, "root")
	repository := t.TempDir()
	testkit.Shell(t, `chmod 755 "$2"; "$1" "$2"`, testkit.Source("tests", "integration", "mixrepo"), repository)
	for n := range testkit.Must(strconv.Atoi(cmp.Or(os.Getenv("MIXED_IMAGE_SEEDS"), strconv.Itoa(imageSeeds)))) {
		t.Run(strconv.Itoa(firstImageSeed+n), func(t *testing.T) {
			s := &story{t: t, mixer: newMixer(uint64(firstImageSeed + n)), host: bootMix(t, repository), model: bootMix(t, repository)}
			for _, h := range []mixHost{s.host, s.model} {
				// Docker's own files are neither compared nor on the disk that fills up.
				h.Must(`for dir in /var/lib/docker /var/lib/containerd /opt/containerd /etc/docker /usr/local; do mkdir -p $dir; mount -t tmpfs docker $dir; done
					echo '{"bridge": "none", "iptables": false, "ip-forward": false}' >/etc/docker/daemon.json`)
				// That plugin listens on a port of its own choosing.
				h.Write("/etc/containerd/config.toml", "version = 2\ndisabled_plugins = ['io.containerd.grpc.v1.cri']\n")
				h.startDocker(composePlugin)
			}
			s.stands(s.passes(s.next(s.host.Host, s.IntN(3), noFlaw)))
			for range episodes {
				all := []func(){s.upgrade, s.failedConverge, s.failedTrial, s.secondDelivery, s.regret}
				all[s.IntN(len(all))]()
				s.compare()
				s.compareContainers()
				s.host.Must(prune)
			}
		})
	}
}

// compareContainers wants the same image behind the service's one container, and behind its tag.
func (s *story) compareContainers() {
	s.t.Helper()
	const state = `for id in $(docker ps -aq); do docker inspect -f '{{.State.Running}} {{.Image}} {{.Config.Image}}' $id; done
		docker image inspect -f '{{.Id}}' $(grep -o 'localhost/mix/web:[a-z0-9]*' /opt/mix-stack/compose.yml)`
	s.host.WaitFor(s.model.Must(state), state)
}

// next is the mixer's, and adds an image for the seeds that have Docker.
func (s *story) next(h *Host, schema int, f flaw) mixedRelease {
	r := s.mixer.next(h, schema, f)
	if s.seed < firstImageSeed {
		return r
	}
	random := rand.New(rand.NewPCG(s.seed, uint64(s.count)))
	tag := "localhost/mix/web:" + []string{"latest", "latest", r.name}[random.IntN(3)]
	files := map[string]string{"page": strconv.Itoa(random.IntN(3))}
	// The host's own programs are mounted, so that the image can be a few bytes.
	stack := fmt.Sprintf("services: {web: {image: '%s', network_mode: none, stop_signal: SIGKILL, command: [/usr/bin/sleep, 1d], "+
		"volumes: ['/usr:/usr:ro', '/usr/lib:/lib:ro', '/usr/lib64:/lib64:ro']}}\n", tag)
	path := filepath.Join(r.dir, "manifest.yaml")
	var manifest, added yaml.Node
	testkit.Check(s.t, yaml.Unmarshal(testkit.Must(os.ReadFile(path)), &manifest))
	testkit.Check(s.t, yaml.Unmarshal([]byte(`
surfaces:
- {id: web-image, kind: image, archive: web.tar, restart_unit_compose_service: web}
- {id: web-stack, template: web.yml, out: /opt/mix-stack/compose.yml, restart_unit_compose_service: web}
compose_file: /opt/mix-stack/compose.yml`), &added))
	top, more := manifest.Content[0], added.Content[0].Content
	for i := 0; i < len(top.Content); i += 2 {
		if top.Content[i].Value == "surfaces" {
			more[1].Content = append(top.Content[i+1].Content, more[1].Content...)
			top.Content = append(top.Content[:i], top.Content[i+2:]...)
		}
	}
	top.Content = append(top.Content, more...)
	testkit.WriteTree(s.t, r.dir, map[string]string{
		"manifest.yaml": string(testkit.Must(yaml.Marshal(&manifest))),
		"web.tar":       testkit.Tar(testkit.ImageFiles(tag, runtime.GOARCH, files)),
		"web.yml":       stack,
	})
	return r
}
