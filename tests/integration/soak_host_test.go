//go:build integration

package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"holdfast/internal/testkit"
	"holdfast/internal/versions"
)

// soakPatience bounds one upgrade on a machine that is busy with other work.
const soakPatience = 10 * time.Minute

// soakHost is a host that is enrolled with a fleet server on its own loopback, and publishes its own releases.
type soakHost struct {
	nginxSite
	// root is the host's root as seen from outside. Reading there starts no program.
	root               string
	recipient, viewers string
	// good is the last good release, and bad lists the bad ones. sinceGood of them came after it.
	good      soakRelease
	bad       map[string]bool
	sinceGood int
	// servedMigrations is how often, at most, the service has run on the migration of a bad release.
	servedMigrations int64
}

// bootSoak leaves the first release known-good, with a client that writes rows.
func bootSoak(t *testing.T) *soakHost {
	h := &soakHost{nginxSite: nginxSite{Boot(t)}, bad: map[string]bool{}}
	h.root = "/proc/" + h.PID() + "/root"
	withRepository(h.Host, "demo-").hook("demo-extra * postinst configure*", "exit 1")
	h.startDocker(composePlugin)
	h.Copy(testkit.Source("tests", "integration", "soaklook"), "/usr/local/bin/soaklook")
	h.installLedger(sqliteInWALMode)
	h.Must(beforeSoak)
	h.Write("/srv/soak/stack/compose.yml", soakCompose(1))
	h.Must(`cd /srv/soak/stack; compose up -d`)

	// A machine that stalls must not look like a program that hangs.
	h.Write("/run/systemd/system/holdfast.service.d/patient.conf", "[Service]\nTimeoutStartSec=10min\nWatchdogSec=10min\n")
	h.Install()
	h.recipient = h.Must(`holdfast identity`)
	// The host has a past, so that even a short soak meets the bound on failures.
	h.Must(`mkdir -p /var/lib/holdfast/failed; cd /var/lib/holdfast/failed; for i in $(seq 70); do echo "it failed long ago" >old$i; done; touch -d 2001-01-01 old*`)

	h.Copy(testkit.FleetDeb(t, PackageVersion), "/root/fleet.deb")
	h.Must(`cd /root; dpkg -i fleet.deb; holdfast release keygen --no-password; cp release.pub /etc/holdfast-fleet/
		mkdir -p /srv/feed; systemctl restart holdfast-fleet
		holdfast-fleet invite --data /var/lib/holdfast-fleet --url http://127.0.0.1:8470 | holdfast enrol - --name soak`)
	var viewer struct{ Token string }
	h.decode(h.Must(`holdfast-fleet token create --data /var/lib/holdfast-fleet --role viewer --json`), &viewer)
	h.viewers = viewer.Token
	h.Write("/etc/holdfast/config.yaml", "feed: {interval: 400ms}\n")

	h.order(0)
	h.passes(firstSoakRelease())
	h.Must(`systemd-run -q -u client -p StandardOutput=append:/root/acknowledged python3 /usr/local/lib/ledger.py write 0.2`)
	// From here on the server cannot read a bundle, so a release arrives as a delta or not at all.
	h.Must(`chmod 700 /srv/feed/bundles`)
	h.servesNoBundle()
	return h
}

func (h *soakHost) servesNoBundle() {
	h.t.Helper()
	h.Must(`cd /srv/feed; credential=$(grep -o 'hfh_[A-Z0-9]*' /etc/holdfast/enrolment.json)
		fetches() { curl -fs -o /dev/null -H "Authorization: Bearer $credential" "http://127.0.0.1:8470/feed/$1"; }
		fetches stable.index
		for bundle in bundles/*.tar.gz; do test -s "$bundle"; ! fetches "$bundle" || exit; done`)
}

func (h *soakHost) decode(text string, into any) {
	h.t.Helper()
	if err := json.Unmarshal([]byte(text), into); err != nil {
		h.t.Fatalf("%v in:\n%s", err, text)
	}
}

// peek is Read without a program. A file that cannot be read is empty.
func (h *soakHost) peek(path string) string {
	content, _ := os.ReadFile(h.root + path)
	return string(content)
}

// await is testkit.Eventually with more patience. The condition returns what it still lacks.
func (h *soakHost) await(pause time.Duration, lacks func() string) {
	h.t.Helper()
	for deadline := time.Now().Add(soakPatience); ; time.Sleep(pause) {
		if lack := lacks(); lack == "" {
			return
		} else if time.Now().After(deadline) {
			status, _ := h.Run(`holdfast status`)
			h.t.Fatalf("after %s: %s\n%s", soakPatience, lack, status)
		}
	}
}

// publish builds a release, and offers it in waves, with deltas that reach back to the last good one.
func (h *soakHost) publish(r soakRelease, fault *soakFault) {
	h.t.Helper()
	d, mark := r.draft(), ""
	if r.draws["program"] != h.good.draws["program"] {
		mark = r.draws["program"].programMark()
	}
	if fault != nil {
		if fault.spoil(d); fault.program != "" {
			mark = ""
			h.Write("/root/program", fault.program)
		}
	}
	d.files["manifest.yaml"], d.files[".age-recipients"] = d.manifest(), h.recipient+"\n"
	testkit.WriteTree(h.t, h.root+"/root/source", d.files)
	h.Must(buildLocked+`build_locked "$1"; . /etc/os-release
		echo demo-locked | holdfast lock /root/source --for "$VERSION_CODENAME/$(dpkg --print-architecture)" --installed - \
			--source "$(cat /srv/demo.list)" --source 'deb [trusted=yes] file:/srv/locked ./'`, strconv.Itoa(d.locked))
	h.Must(`cd /root; echo "$2" | holdfast secret set source/TOKEN.age
		[ -z "$3" ] || { cp /usr/bin/holdfast program; echo "$3" >>program; }
		holdfast release build source --version "$1" --key release.key -o bundle.tar.gz $([ ! -e program ] || echo --program program)
		holdfast release publish bundle.tar.gz --feed /srv/feed --key release.key --waves 1,100% --deltas "$4"
		rm -rf source program bundle.tar.gz*`, r.version, d.token, mark, strconv.Itoa(h.sinceGood+1))
}

// order sets the host's value ORDERED from the fleet server.
func (h *soakHost) order(value int) {
	h.t.Helper()
	h.Must(`holdfast-fleet set soak "ORDERED=$1" --data /var/lib/holdfast-fleet --key /root/release.key --wait`, strconv.Itoa(value))
}

// obeys sends the order that a release's draw stands for. The value is the host's, and so outlasts a rollback.
func (h *soakHost) obeys(r soakRelease) {
	h.t.Helper()
	draw := r.draws["order"]
	if draw == h.good.draws["order"] {
		return
	}
	h.order(draw.count)
	h.good.draws["order"] = draw
	h.matchesGood("an order")
}

// passes publishes a good release, and leaves it to the host to take it.
func (h *soakHost) passes(r soakRelease) {
	h.t.Helper()
	h.publish(r, nil)
	if reason := h.verdict(r.version, false); reason != "" {
		h.t.Fatalf("the good release %s failed: %s", r.version, reason)
	}
	h.good, h.sinceGood = r, 0
	h.serverShows(r.version, soakRollout{State: "complete", Admitted: 1, Passed: 1})
	h.matchesGood("the good release " + r.version)
}

// fails publishes a bad release, from which the host must roll back.
func (h *soakHost) fails(r soakRelease, fault *soakFault) {
	h.t.Helper()
	h.publish(r, fault)
	what := fmt.Sprintf("the release %s, with %s,", r.version, fault.name)
	if reason := h.verdict(r.version, fault.late); reason == "" {
		h.t.Fatal(what, " passed")
	} else if !strings.Contains(reason, fault.says) {
		h.t.Fatal(what, " failed for another reason: ", reason)
	}
	if r.draws["data"].in == r.version && fault.part != "data" {
		h.servedMigrations += versions.StartLimit
	}
	_ = os.Remove(h.root + soakSickFile)
	h.bad[r.version], h.sinceGood = true, h.sinceGood+1
	h.serverShows(r.version, soakRollout{State: "halted", Admitted: 1, Failed: 1})
	h.matchesGood(what)
}

// verdict waits until a version's trial is over and the supervisor is at rest, and returns why
// the version failed, if it did. holdfast's records say when to look at the host, and never that it is right.
func (h *soakHost) verdict(version string, sicken bool) (reason string) {
	h.t.Helper()
	h.await(40*time.Millisecond, func() string {
		var status struct {
			Version, State string
			TrialEnds      time.Time           `json:"trial_ends"`
			Converge       struct{ Drift int } `json:"last_converge"`
		}
		reason = h.peek("/var/lib/holdfast/failed/" + version)
		_ = json.Unmarshal([]byte(h.peek("/run/holdfast/status.json")), &status) // between two supervisors there is none
		if sicken && status.Version == version && !status.TrialEnds.IsZero() {
			testkit.WriteTree(h.t, h.root, map[string]string{soakSickFile: ""})
		}
		if status.State != "good" || status.Version != version && (reason == "" || status.Version != h.good.version) {
			return "no verdict on " + version
		}
		// Nobody has touched the host. So a repair has hidden from the look what a commit or an undo got wrong.
		if status.Converge.Drift > 0 {
			h.t.Fatalf("after %s, the supervisor found drift:\n%s", version, h.Must(`holdfast history | tail -n 3`))
		}
		return ""
	})
	return reason
}

// soakRollout is what the fleet server says of a rollout.
type soakRollout struct {
	State                    string
	Admitted, Passed, Failed int
}

// serverShows waits until the fleet server shows the rollout's end, and the host at rest on the good release.
func (h *soakHost) serverShows(version string, want soakRollout) {
	h.t.Helper()
	type host struct{ Name, Version, State string }
	h.await(200*time.Millisecond, func() string {
		var shown struct {
			Rollout soakRollout
			Hosts   []host
		}
		out, status := h.Run(`ask() { curl -fsS -H "Authorization: Bearer $1" "http://127.0.0.1:8470/api/v1/$2"; }
			echo '{"rollout":'; ask "$1" "rollouts/stable/$2"; echo ', "hosts":'; ask "$1" hosts; echo '}'`, h.viewers, version)
		if status == 0 {
			h.decode(out, &shown)
		}
		if shown.Rollout == want && slices.Equal(shown.Hosts, []host{{"soak", h.good.version, "good"}}) {
			return ""
		}
		return fmt.Sprintf("want %+v on the fleet server, which shows:\n%s", want, out)
	})
}
