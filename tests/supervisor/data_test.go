package supervisor

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"holdfast/internal/testkit"
)

const rows = "srv/db/rows"

// withData is a site whose migration notes each run among the rows.
func withData(schema int, fields string) map[string]string {
	return site("#surfaces", fmt.Sprintf(`- {id: db, kind: data, out: /srv/db, schema: %d, %s migrate: 'echo "$HOLDFAST_FROM_SCHEMA>$HOLDFAST_TO_SCHEMA" >>"$HOLDFAST_DATA/rows"'}`, schema, fields))
}

// withDataA leaves version A known-good on schema 1, with one row.
func (h *host) withDataA() *host {
	h.t.Helper()
	h.deliver("A", withData(1, ""), "--program", h.program)
	h.boot()
	h.runs("A")
	h.addRow("a")
	return h
}

func (h *host) addRow(row string) {
	h.t.Helper()
	h.write(rows, h.read(rows)+"\n"+row+"\n")
}

func (h *host) wantRows(want string) {
	h.t.Helper()
	h.want(rows, strings.ReplaceAll(want, " ", "\n"))
}

func (h *host) wantSetAside(want string) {
	h.t.Helper()
	for _, content := range testkit.ReadTree(h.t, h.path(state+"data")) {
		if strings.Join(strings.Fields(content), " ") == want {
			return
		}
	}
	h.t.Fatalf("no copy holds %q:\n%s", want, h.must("data", "list"))
}

// onTrialWith delivers a version whose trial lasts, and waits until its files are in place.
func (h *host) onTrialWith(version string, files map[string]string) {
	h.t.Helper()
	h.write(config, "settle: 1h\n")
	h.deliver(version, files)
	h.await(version+" to converge", func(l live) bool { return l.Version == version && l.State == "trial" && !l.Converge.Time.IsZero() })
	h.want(page, version+" hello")
}

func (h *host) awaitAWaiting() {
	h.t.Helper()
	h.await("A to wait", func(l live) bool { return l.Version == "A" && strings.Contains(l.Reason, "cannot run on it") })
}

func TestAFailedTrialKeepsDataThatTheOlderReleaseCanRead(t *testing.T) {
	h := newHost(t).withDataA()
	h.onTrialWith("B", withData(2, "readable_by: 1,"))
	h.addRow("b")
	out, _ := h.run("data", "remove", "db", "snapshot")
	h.says(out, "is still on trial")
	h.rollback()
	h.runs("A")
	h.wantRows("0>1 a 1>2 b")

	h.write(config, "settle: 0s\n")
	h.deliver("C", withData(2, "readable_by: 1,"))
	h.runs("C")
	h.wantRows("0>1 a 1>2 b")
}

func TestTwoTrialsInARowGoBackToTheKnownGoodData(t *testing.T) {
	h := newHost(t).withDataA()
	h.onTrialWith("B", withData(2, ""))
	h.onTrialWith("C", withData(3, ""))
	h.addRow("c")
	for range 3 {
		if l := h.await("a supervisor", func(l live) bool { return l.State != "starting" }); l.Version == "C" {
			h.restart(syscall.SIGKILL)
		}
	}
	h.leaves("C")
	h.wantRows("0>1 a")
	h.wantSetAside("0>1 a 1>2 2>3 c")
}

func TestTheFirstReleaseWithDataGoesBackToo(t *testing.T) {
	h := newHost(t).withA()
	h.addRow("before")
	before := h.read(rows)
	h.onTrialWith("B", withData(1, ""))
	h.rollback()
	h.runs("A")
	h.want(rows, before)
	h.wantSetAside("before 0>1")
}

func TestARollbackAfterTheTrialDropsNoRow(t *testing.T) {
	h := newHost(t).withDataA()
	h.deliver("B", withData(2, "readable_by: 1,"))
	h.runs("B")
	h.addRow("b")
	h.rollback()
	h.runs("A")
	h.wantRows("0>1 a 1>2 b")

	h.deliver("C", withData(5, ""))
	h.runs("C")
	h.addRow("c")
	h.rollback()
	h.awaitAWaiting()
	h.want(page, "C hello")
	out, _ := h.run("check")
	h.says(out, "return to the snapshot of 20", "holdfast data restore db")

	h.deliver("D", withData(5, ""))
	h.runs("D")
	h.says(h.refusesLower(withData(4, "")), "a later release cannot lower the schema")
	h.runs("D")
	h.wantRows("0>1 a 1>2 b 2>5 c")
	out, _ = h.run("data", "restore", "db")
	h.says(out, "roll back first")
}

func (h *host) refusesLower(files map[string]string) string {
	h.t.Helper()
	out, _ := h.run("deliver", h.source(files), "--version", "lower", "--wait")
	h.awaitText(state+"failed/lower", "cannot run on it")
	return out + h.read("log")
}

func TestAPersonRestoresTheSnapshotAndThenChangesTheirMind(t *testing.T) {
	h := newHost(t).withDataA()
	h.deliver("B", withData(2, ""))
	h.runs("B")
	h.addRow("b")
	h.rollback()
	h.awaitAWaiting()
	h.must("data", "restore", "db")
	h.want(page, "A hello")
	h.wantRows("0>1 a")
	h.runs("A")

	h.deliver("C", withData(2, ""))
	h.runs("C")
	for line := range strings.Lines(h.must("data", "list")) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[1] == "restore" {
			h.must("data", "restore", "db", fields[0])
		}
	}
	h.wantRows("0>1 a 1>2 b")
	h.wantSetAside("0>1 a 1>2")
}

// The supervisor writes nothing about the data when a version passes, so a kill at that moment loses nothing.
func TestAKillAtTheMomentOfPassingIsStillAPass(t *testing.T) {
	h := newHost(t).withDataA()
	h.onTrialWith("B", withData(2, ""))
	h.addRow("b")
	h.signal(syscall.SIGSTOP)
	h.write(state+"previous-good", "A\n")
	h.write(state+"known-good", "B\n")
	h.rollback("--to", "A")
	h.signal(syscall.SIGKILL)
	h.awaitAWaiting()
	h.wantRows("0>1 a 1>2 b")
}

func TestARevocationAfterTheTrialDropsNoRow(t *testing.T) {
	for name, fields := range map[string]string{"within readable_by": "readable_by: 1,", "beyond it": ""} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t).withDataA()
			publish, revoke := h.feed(h.program)
			publish(withData(2, fields), h.program)
			h.runs("B")
			h.addRow("b")
			if revoke(); fields != "" {
				h.runs("A")
				h.want(page, "A hello")
			} else {
				h.awaitAWaiting()
				h.want(page, "B hello")
				out, _ := h.run("status")
				h.says(out, "holdfast data restore db")
			}
			h.wantRows("0>1 a 1>2 b")
		})
	}
}

func TestTheSchemaOutlastsAVisitToTheReleasedProgram(t *testing.T) {
	h := newHost(t)
	release := h.source(withData(1, ""))
	h.must("converge", "--from", release)
	h.addRow("a")
	if out, status := h.exec(testkit.Released(t, "usr/bin/holdfast"), "converge", "--from", h.source(site())); status != 0 {
		t.Fatal(out)
	}
	h.must("converge", "--from", release)
	h.wantRows("0>1 a")
}

// The migration kills holdfast, and then the journal is lost.
func TestHalfAMigrationIsUndoneWithoutItsJournal(t *testing.T) {
	h := newHost(t)
	release := h.source(withData(1, ""))
	h.must("converge", "--from", release)
	h.run("converge", "--from", h.source(site("#surfaces", `- {id: db, kind: data, out: /srv/db, schema: 2, migrate: 'echo half >"$HOLDFAST_DATA/rows"; kill -KILL $PPID'}`)))
	h.wantRows("half")
	h.write(state+"journal/committing.json", "damaged")
	h.must("converge", "--from", release)
	h.wantRows("0>1")
	h.wantSetAside("half")
}

func TestACopyOfTheStateDirectoryEndsNoTrial(t *testing.T) {
	h := newHost(t).withDataA()
	h.onTrialWith("B", withData(2, ""))
	h.shutDown()
	testkit.Shell(t, `cd "$1"; tar -cf ../copy.tar holdfast; rm -r holdfast; tar -xmf ../copy.tar`, h.path("var/lib"))
	h.rollback()
	h.boot()
	h.runs("A")
	h.wantRows("0>1 a")
}

// fussy is withData for a release whose check fails once the migration to schema 2 has run.
func fussy(schema int) map[string]string {
	files := withData(schema, "")
	files["manifest.yaml"] += `    - {id: reads, command: '! grep "1>2" "$HOLDFAST_ROOT/srv/db/rows"'}` + "\n"
	return files
}

func TestTheSnapshotComesBackIfTheOlderChecksFailOnTheData(t *testing.T) {
	h := newHost(t)
	h.deliver("A", fussy(1), "--program", h.program)
	h.boot()
	h.runs("A")
	h.onTrialWith("B", withData(2, "readable_by: 1,"))
	h.addRow("b")
	h.rollback()
	h.runs("A")
	h.wantRows("0>1")
	h.wantSetAside("0>1 1>2 b")

	const named = "copy 5, in /var/lib/holdfast/data/db-"
	testkit.Eventually(t, "the rollback's event", func() bool { return len(h.events("rollback")) > 0 })
	h.says(h.events("rollback")[0].Message, named)
	h.write(config, "settle: 0s\n")
	h.deliver("C", withData(3, ""))
	h.runs("C")
	h.says(h.must("status"), named, "holdfast data remove db 5")
	h.must("data", "remove", "db", "5")
	if status := h.must("status"); strings.Contains(status, named) {
		t.Errorf("the status still names the copy:\n%s", status)
	}
}

func TestTheEventNamesACopyThatAnUndoHasSetAside(t *testing.T) {
	h := newHost(t).withDataA()
	files := withData(2, "")
	files["manifest.yaml"] += `    - {id: writes, command: 'echo b >>"$HOLDFAST_ROOT/srv/db/rows"; false'}` + "\n"
	h.deliver("B", files)
	h.leaves("B")
	h.wantRows("0>1 a")
	testkit.Eventually(t, "the rollback's event", func() bool { return len(h.events("rollback")) > 0 })
	h.says(h.events("rollback")[0].Message, "is set aside as copy 4, in ")
	h.says(h.must("status"), "copy 4, in ", "may hold writes")
}

// The program that first had the kind knows no labels, and takes turns with this one.
func TestDataOutlastsVisitsToTheProgramWithoutLabels(t *testing.T) {
	h := newHost(t)
	earlier := testkit.FirstFleet(t, "holdfast")
	do := func(program string, schema int, want string, command ...string) {
		t.Helper()
		if len(command) == 0 {
			command = []string{"converge"}
		}
		if out, status := h.exec(program, append(command, "--from", h.source(withData(schema, "")))...); status != 0 {
			t.Fatal(out)
		}
		h.wantRows(want)
	}
	restore := []string{"data", "restore", "db"}
	do(earlier, 1, "0>1")
	do(h.program, 1, "0>1")
	h.says(h.read("srv/db/.holdfast.label"), `"schema":1`)
	do(earlier, 2, "0>1 1>2")
	do(h.program, 2, "0>1 1>2")
	h.says(h.read("srv/db/.holdfast.label"), `"schema":2`)
	do(h.program, 3, "0>1 1>2 2>3")
	do(earlier, 2, "0>1 1>2", restore...)
	// The record ends where this program left it, and the label does not.
	do(earlier, 3, "0>1 1>2 2>3")
	do(h.program, 3, "0>1 1>2 2>3")
	// That program's snapshot has a label that is out of date.
	do(earlier, 4, "0>1 1>2 2>3 3>4")
	do(earlier, 5, "0>1 1>2 2>3 3>4 4>5")
	do(h.program, 4, "0>1 1>2 2>3 3>4", restore...)
	do(h.program, 4, "0>1 1>2 2>3 3>4")
	do(h.program, 5, "0>1 1>2 2>3 3>4 4>5")
	do(earlier, 4, "0>1 1>2 2>3 3>4", restore...)
	do(h.program, 6, "0>1 1>2 2>3 3>4 4>6")
	if listed := h.must("data", "list"); strings.Count(listed, " written ") != 3 {
		t.Errorf("three copies were set aside by hand, and the list is:\n%s", listed)
	}
}

func TestTheProgramWithoutLabelsRollsBackThisOnesMigration(t *testing.T) {
	h := newHost(t)
	h.deliver("A", withData(1, ""), "--program", testkit.FirstFleet(t, "holdfast"))
	h.boot()
	h.runs("A")
	h.addRow("a")
	h.write(config, "settle: 1h\n")
	h.deliver("B", withData(2, ""), "--program", h.program)
	h.await("B to converge", func(l live) bool { return l.Version == "B" && l.State == "trial" && !l.Converge.Time.IsZero() })
	h.addRow("b")
	h.rollback()
	h.runs("A")
	h.wantRows("0>1 a")

	h.write(config, "settle: 0s\n")
	h.deliver("C", withData(2, ""), "--program", h.program)
	h.runs("C")
	h.wantRows("0>1 a 1>2")
	h.wantSetAside("0>1 a 1>2 b")
	h.says(h.must("status"), "may hold writes")
}

func TestAFailedTrialMovesTheDataBack(t *testing.T) {
	h := newHost(t).withDataA()
	moving := site("#surfaces", `- {id: db, kind: data, out: /srv/new, schema: 2, readable_by: 1, migrate: 'mv "$HOLDFAST_OLD_DATA"/* "$HOLDFAST_DATA"'}`)
	h.onTrialWith("B", moving)
	h.write("srv/new/rows", h.read("srv/new/rows")+"\nb\n")
	h.rollback()
	h.runs("A")
	h.wantRows("0>1 a")
	h.wantSetAside("0>1 a b")
	h.wantNames("srv", "db", "page")

	h.write(config, "settle: 0s\n")
	h.deliver("C", moving)
	h.runs("C")
	h.want("srv/new/rows", "0>1\na")
	h.deliver("D", moving)
	h.runs("D")
	h.want("srv/new/rows", "0>1\na")
}

func TestARollbackRestoresNoSnapshotThatLacksAPart(t *testing.T) {
	h := newHost(t).withDataA()
	h.write("srv/fast/table", "rows")
	testkit.Shell(t, `ln -s ../fast "$1"`, h.path("srv/db/space"))
	h.write(config, "settle: 1h\n")
	h.deliver("B", withData(2, ""), "--program", testkit.FirstFleet(t, "holdfast"))
	h.await("B to converge", func(l live) bool { return l.Version == "B" && l.State == "trial" && !l.Converge.Time.IsZero() })
	h.rollback()
	h.await("A to wait", func(l live) bool {
		return l.Version == "A" && strings.Contains(l.Reason, "may lack a part of the data")
	})
	h.wantRows("0>1 a 1>2")
	h.must("data", "restore", "db")
	h.runs("A")
	h.wantRows("0>1 a")
}
