package server

import (
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"holdfast/internal/feed/fleet"
	"holdfast/internal/testkit"
)

// A way to back a fleet up returns the way to put that backup back, which is for a server that is stopped.
type wayToBackUp func(v *server) (putBack func())

func byTheBackupCommand(v *server) func() {
	v.fleet("backup", "copy.db")
	v.refuses(v.command("fleet", "backup", "copy.db", v.database), 1, "exists")
	return func() { testkit.Shell(v.t, `cd "$1"; rm data/*; cp copy.db data/fleet.db`, v.dir) }
}

func byCopyingTheDirectory(v *server) func() {
	v.kill()
	testkit.Shell(v.t, `cd "$1"; cp -a data copy`, v.dir)
	v.start()
	return func() { testkit.Shell(v.t, `cd "$1"; rm -r data; cp -a copy data`, v.dir) }
}

// byASnapshot stands for the restore of a whole disk, after which the file is the same one.
func byASnapshot(v *server) func() {
	v.kill()
	testkit.Shell(v.t, `cd "$1"; cp -a data copy`, v.dir)
	v.start()
	return func() {
		testkit.Shell(v.t, `cd "$1"; rm -f data/fleet.db-*; for f in copy/*; do cat "$f" >"data/${f#copy/}"; done`, v.dir)
		v.fleet("restored")
	}
}

func byPgDump(flags string) wayToBackUp {
	return func(v *server) func() {
		testkit.Need(v.t, "pg_dump", "pg_restore", "psql")
		url := strings.TrimPrefix(v.database, "--database=")
		dump := filepath.Join(v.dir, "fleet.dump")
		testkit.Shell(v.t, `pg_dump --format custom "$1" >"$2"`, url, dump)
		return func() { testkit.Shell(v.t, `pg_restore --clean $3 --dbname "$1" "$2"`, url, dump, flags) }
	}
}

func TestARestoreRevivesNoTokenInvitationOrRollout(t *testing.T) {
	t.Parallel()
	postgres := testkit.StartPostgres(t, "fsync=off")
	for name, c := range map[string]struct {
		backUp wayToBackUp
		// earlier has the first released server make the backup. With running, the server is not stopped for the restore.
		onPostgres, earlier, running bool
	}{
		"backup":                           {backUp: byTheBackupCommand},
		"an earlier server's backup":       {backUp: byTheBackupCommand, earlier: true},
		"a copy of the directory":          {backUp: byCopyingTheDirectory},
		"a snapshot":                       {backUp: byASnapshot},
		"pg_dump":                          {backUp: byPgDump(""), onPostgres: true},
		"pg_dump under a running server":   {backUp: byPgDump("--single-transaction"), onPostgres: true, running: true},
		"an earlier server's pg_dump":      {backUp: byPgDump(""), onPostgres: true, earlier: true},
		"the same in a single transaction": {backUp: byPgDump("--single-transaction"), onPostgres: true, earlier: true},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			if c.onPostgres {
				s.database = "--database=" + postgres.Database(t)
			}
			if c.earlier {
				s.fleetProgram = testkit.FirstFleet(t, "holdfast-fleet")
			}
			v := s.serve()
			h := v.simulateAll([]string{"one"})[0]
			token, invitation := s.token("operator"), v.invite()
			login, _ := v.logIn(token)
			start := func(version string, flags ...string) {
				s.publish(version, "new", append(flags, "--waves", "1,100%")...)
				testkit.Eventually(t, "the rollout of "+version, func() bool { return s.rollout(version).State != "" })
			}
			start("2")
			putBack := c.backUp(v)
			start("3")
			start("4", "--channel", "beta")

			// Neither an upgrade nor a restart is a restore.
			s.fleetProgram = ""
			for range 2 {
				v.kill()
				v.start()
			}
			v.answers(200, "running", "GET", "/api/v1/rollouts", "", bearer(token)...)

			if !c.running {
				v.kill()
			}
			putBack()
			if !c.running {
				v.start()
			}
			testkit.Eventually(t, "the server to notice", func() bool { return strings.Contains(v.logged(), "the database was restored") })
			v.answers(401, "revoked", "GET", "/api/v1/rollouts", "", bearer(token)...)
			v.answers(401, "", "GET", "/", "", login...)
			_, err := v.simulate(invitation, "two", http.DefaultTransport)
			testkit.WantError(t, err, "does not know this invitation")
			for _, version := range []string{"2", "3", "4"} {
				if r := s.rollout(version); r.State != "halted" || !strings.Contains(r.Reason, "restored") {
					t.Errorf("the rollout of %s is %+v", version, r)
				}
			}
			if admitted, err := h.send(t, &fleet.Ask{Version: "3"}); admitted || err != nil {
				t.Errorf("the host was admitted (%t), or cannot report: %v", admitted, err)
			}

			// What is made after the restore lasts.
			token = s.token("viewer")
			s.fleet("resume", "3")
			v.kill()
			v.start()
			v.answers(200, "one", "GET", "/api/v1/hosts", "", bearer(token)...)
			v.try(h, "3", "")
			start("5")
			if r := s.rollout("5"); r.State != "running" {
				t.Errorf("a later rollout is %+v", r)
			}
		})
	}
}
