//go:build integration

package integration

import (
	"testing"

	"holdfast/internal/testkit"
)

// bootReleased installs the released package, and leaves release A known-good.
func bootReleased(t *testing.T) nginxSite {
	t.Helper()
	s := nginxSite{Boot(t)}
	s.Settle(0)
	s.Copy(testkit.ReleasedDeb(t), "/root/released.deb")
	s.Must(`dpkg --force-unsafe-io -i /root/released.deb`)
	s.Wait(`test -s /var/lib/holdfast/known-good`)
	s.upgrade("A")
	return s
}

func TestAReleasedHostUpgradesRollsBackAndComesForward(t *testing.T) {
	t.Parallel()
	s := bootReleased(t)
	load := s.load()
	repairs := func() {
		t.Helper()
		s.Must(`echo >>/etc/nginx/conf.d/site.conf '# by hand'`)
		s.Wait(`! grep 'by hand' /etc/nginx/conf.d/site.conf`)
	}
	s.Dpkg(PackageVersion)
	upgraded := s.runsProgram(PackageVersion)
	repairs()

	wantText(t, s.Must(`holdfast-rollback`), "A serves")
	if back := s.runsProgram(testkit.ReleasedVersion); back != "A" {
		t.Fatalf("the host went back to %s", back)
	}
	repairs()

	s.Must(`holdfast retry "$1"`, upgraded)
	s.runsProgram(PackageVersion)
	s.upgrade("B")

	// The package itself can go back too, with the launcher and the script.
	s.Must(`dpkg --force-unsafe-io -i /root/released.deb`)
	s.runsProgram(testkit.ReleasedVersion)
	s.serves("B")
	s.Dpkg(PackageVersion)
	s.runsProgram(PackageVersion)
	repairs()
	s.Wait(`holdfast check; test -z "$(ls /var/lib/holdfast/failed)"`)
	if requests, failures := load.take(t); len(failures) > 0 {
		t.Errorf("of %d requests, these failed: %v", requests, failures)
	}
}

// wholeHost gives the example surfaces of kinds that the released program lacks.
const wholeHost = `echo '10.0.0.1 app.test' >hosts.tpl; mkdir -p /root/deb/DEBIAN
printf 'Package: app\nVersion: 1\nArchitecture: all\nMaintainer: tests\nDescription: app\n' >/root/deb/DEBIAN/control; dpkg-deb -b /root/deb app.deb
sed -i 's|^surfaces:|&\
  - {id: deb, kind: package, debs: [app.deb]}\
  - {id: staff, kind: group, name: app, system: true}\
  - {id: account, kind: user, name: app, group: app, system: true}\
  - {id: home, kind: directory, out: /srv/app, owner: app, mode: "0750"}\
  - {id: current, kind: link, out: /srv/current, target: app}\
  - {id: stock, kind: absent, out: /srv/stock}\
  - {id: db, kind: data, out: /var/lib/app, schema: 1, migrate: "echo migrated >>$HOLDFAST_DATA/rows"}\
  - {id: hosts, kind: block, out: /etc/app-hosts, template: hosts.tpl}|' manifest.yaml
`

// rows prints the data, which stays when its surface is dropped.
const rows = `echo $(cat /var/lib/app/rows)`

// wholeState prints all else that those surfaces change. An account that a rollback drops is expired, and not deleted.
const wholeState = `find /srv -printf '%p %M %u %l\n' | sort; cat /srv/stock /etc/app-hosts 2>&1 || true; dpkg -l | grep '^ii  app ' || true; awk -F: '$1 == "app" && $8 == "" {print "app can log in"}' /etc/shadow`

// followFeed has a released host follow a feed of files, and returns the state of that host.
func (s nginxSite) followFeed() string {
	s.t.Helper()
	s.Copy(testkit.Build(s.t, "holdfast/supervisor"), "/root/new")
	return s.Must(`cd /root; ./new release keygen feed --no-password >/dev/null; mkdir -p /etc/holdfast/keys; cp feed.pub /etc/holdfast/keys/
		mkdir /var/lib/app; echo old >/var/lib/app/rows; echo stock >/srv/stock; echo '127.0.0.1 mine' >/etc/app-hosts
		echo 'feed: {url: "file:///root/feed", interval: 1s}' >/etc/holdfast/config.yaml
		` + wholeState)
}

// publish puts the example on the feed, after an edit, in one bundle with today's program.
func (s nginxSite) publish(version, edit string) {
	s.t.Helper()
	s.Must(copyOfExample+`
		`+edit+`
		cd /root; ./new release build site --version "$1" --program new --key feed.key
		./new release publish "$1.tar.gz" --feed /root/feed --key feed.key`, version)
}

func settleIn(d string) string {
	return `sed -i '/^  settle:/d; s/^health:/&\n  settle: ` + d + `/' manifest.yaml` + "\n"
}

func TestAReleasedHostTakesNewKindsFromItsFeed(t *testing.T) {
	t.Parallel()
	s := bootReleased(t)
	s.offer("A2", settleIn("0s"), "--wait")
	before := s.followFeed()

	s.publish("bad", wholeHost+editUnhealthy)
	s.Wait(`test -s /var/lib/holdfast/failed/bad`)
	s.runs("bad~program-first")
	s.serves("A2")
	s.Want(before, wholeState)
	s.Want("old", rows)

	s.publish("good", wholeHost+settleIn("0s"))
	s.WaitMarker("known-good", "good")
	s.Must(`echo new >>/var/lib/app/rows`)
	made := s.Must(wholeState)
	wantText(t, made, "/srv/app drwxr-x--- app", "/srv/current lrwxrwxrwx root app", "No such file", "app.test", "ii  app", "app can log in")

	// The released program does not harm what it does not know.
	s.offer("old", settleIn("0s"), "--program", "/usr/bin/holdfast", "--wait")
	s.serves("old")
	s.Want(made, wholeState)

	// A later program picks it up again, and so can also take it away.
	s.publish("again", wholeHost+settleIn("0s"))
	s.WaitMarker("known-good", "again")
	s.Want(made, wholeState)
	s.offer("old-again", settleIn("0s"), "--program", "/usr/bin/holdfast", "--wait")
	s.publish("plain", settleIn("0s"))
	s.WaitMarker("known-good", "plain")
	s.Want(before, wholeState)
	// Through all of that, the data was migrated once, and kept its rows and its snapshot.
	s.Want("old migrated new", rows)
	wantText(t, s.Must(`/root/new data list db`), "snapshot")
}

func TestNewKindsGoWhenTheirProgramCrashesOnAReleasedHost(t *testing.T) {
	t.Parallel()
	s := bootReleased(t)
	s.offer("A2", settleIn("0s"), "--wait")
	before := s.followFeed()
	s.publish("B", wholeHost+settleIn("1h"))
	for _, attempt := range []string{"1", "2", "3"} {
		s.serves("B")
		s.WaitMarker("start-attempts", attempt)
		s.Wait(`/root/new status | grep 'B, on trial until'; test -L /srv/current`)
		s.Want("old migrated", rows)
		s.Must(`kill -KILL "$(systemctl show -P MainPID holdfast)"`)
	}
	s.runs("B~program-first")
	s.serves("A2")
	s.Want(before, wholeState)
	s.Want("old", rows)
}
