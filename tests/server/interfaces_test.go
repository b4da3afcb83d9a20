package server

import (
	"slices"
	"strings"
	"testing"
	"time"

	"holdfast/internal/testkit"
	"holdfast/tests/bench/interfaces"
)

func TestBenchFleetInterfaces(t *testing.T) {
	testkit.Long(t, "HOLDFAST_BENCH")
	type row = interfaces.Row[*estate]
	var rows []row
	for _, r := range timedRoutes {
		rows = append(rows, row{Name: r.route, Case: r.note, Time: r.time})
	}
	rows = append(rows, row{Name: "holdfast enrol", Time: (*estate).timeEnrol})
	for _, c := range timedCommands {
		rows = append(rows, row{Name: "holdfast-fleet " + c.name, Case: c.note, Time: c.time})
	}
	rows = append(rows, row{Name: "holdfast-fleet serve", Case: "until it listens", Time: (*estate).timeServe})
	existing := slices.Concat(
		interfaces.Routes(t, testkit.Source("fleet", "internal", "server", "openapi.yaml")),
		interfaces.Commands(t, testkit.Build(t, "holdfast/fleet"), "holdfast-fleet"),
		interfaces.Commands(t, testkit.Build(t, "holdfast/supervisor"), "holdfast enrol"),
	)
	interfaces.Cover(t, existing, rows)
	interfaces.Compare(t, newEstate(t, 1), newEstate(t, 10), rows)
}

func (e *estate) timeEnrol(_ int) (time.Duration, error) {
	e.begin(nil)
	h := e.newHost(e.expand("real-$N"))
	return interfaces.Run(h.enrolCommand(e.invite()), 0, "enrolled as "+h.name)
}

// timeServe may be up to twice the true time, because start waits with growing pauses.
func (e *estate) timeServe(_ int) (time.Duration, error) {
	e.kill()
	began := time.Now()
	e.start()
	return time.Since(began), nil
}

// timedCommand is one run of holdfast-fleet, which must succeed. Its texts may have the variables of estate.expand.
type timedCommand struct {
	name, note string
	// prepare is not timed, and returns the text of $MADE.
	prepare func(*estate) string
	args    string
	// plain is set for a command that takes no database.
	plain bool
	// want is a regular expression for what the command prints, and file is one that it must write.
	want, file string
}

func (c timedCommand) time(e *estate, _ int) (time.Duration, error) {
	e.begin(c.prepare)
	args := strings.Fields(c.name + " " + e.expand(c.args))
	if !c.plain {
		args = append(args, e.database)
	}
	took, err := interfaces.Run(e.command("fleet", args...), 0, e.expand(c.want))
	if err == nil && c.file != "" {
		testkit.Shell(e.t, `test -s "$1/$2"`, e.dir, e.expand(c.file))
	}
	return took, err
}

// toGroup gives a signed order to a tenth of the hosts.
const toGroup = " --label $GROUP --key release.key"

var timedCommands = []timedCommand{
	{name: "help", plain: true, want: "Usage:"},
	{name: "completion bash", plain: true, want: "bash completion"},
	{name: "completion fish", plain: true, want: "fish completion"},
	{name: "completion powershell", plain: true, want: "powershell completion"},
	{name: "completion zsh", plain: true, want: "zsh completion"},
	{name: "hosts", want: "$HOST"},
	{name: "hosts", note: "--json", args: "--json", want: "$HOST"},
	{name: "hosts", note: "--label", args: "--label $GROUP", want: "edge-"},
	{name: "hosts", note: "--package", args: "--package libpackage599<3.0.17-1~deb12u3", want: "edge-"},
	{name: "host", args: "$HOST", want: "Acme Box"},
	{name: "host", note: "--sbom", args: "$HOST --sbom", want: "libpackage599"},
	{name: "packages", want: "libpackage599"},
	{name: "recipients", want: "$HOST\nage1"},
	{name: "label", args: "$HOST rack=r$N", want: "r$N"},
	{name: "rename", args: "$HOST renamed-$N", want: "renamed-$N"},
	{name: "forget", args: "$HOST", want: "$HOST"},
	{name: "rollouts", want: "$VERSION"},
	{name: "halt", prepare: (*estate).running, args: "$VERSION", want: "halted"},
	{name: "resume", prepare: (*estate).halted, args: "$VERSION", want: "$VERSION"},
	{name: "log", want: "edge-"},
	{name: "token create", args: "--role viewer", want: `^hf\w+`},
	{name: "token list", want: "token-"},
	{name: "token revoke", prepare: (*estate).newToken, args: "$MADE", want: "revoked"},
	{name: "invite", args: "--url $URL", want: `^\S{100}`},
	{name: "invitation list", want: "stable"},
	{name: "invitation revoke", prepare: (*estate).newInvitation, args: "$MADE", want: "revoked"},
	{name: "orders", want: "hold"},
	{name: "cancel", prepare: (*estate).newOrder, args: "$MADE", want: "cancelled"},
	{name: "retry", args: "--label $GROUP", want: "waiting"},
	{name: "hold", args: "--label $GROUP", want: "waiting"},
	{name: "unhold", args: "--label $GROUP", want: "waiting"},
	{name: "set", args: "TILL=$N" + toGroup, want: "waiting"},
	{name: "rollback", args: toGroup, want: "waiting"},
	{name: "data restore", args: "db" + toGroup, want: "waiting"},
	{name: "data remove", args: "db snapshot" + toGroup, want: "waiting"},
	{name: "move", args: "--channel stable" + toGroup, want: "waiting"},
	{name: "grant", args: "admin/etc/holdfast/identities/host.key" + toGroup, want: "waiting"},
	{name: "why", args: "--wait=false" + toGroup, want: "waiting"},
	{name: "backup", args: "backup$N.db", file: "backup$N.db"},
	// This comes last, because it revokes the operator's token.
	{name: "restored", want: "all rollouts halted"},
}
