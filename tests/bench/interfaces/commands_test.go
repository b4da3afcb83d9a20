package interfaces

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"holdfast/internal/testkit"
)

// command is one run of holdfast. Its texts may have the variables of workshop.expand.
type command struct {
	name, note string
	// setUp runs before the first round, and the script before runs before each. Neither is timed.
	setUp  func(*workshop)
	before string
	// args are split at spaces, and last is one more that may have spaces.
	args, last string
	stdin      string
	status     int
	// want is a regular expression for what the command prints, and after is a script that must succeed.
	want, after string
}

func (c command) time(w *workshop, round int) (time.Duration, error) {
	w.begin(round)
	if c.setUp != nil && round == 1 {
		c.setUp(w)
	}
	if err := w.try(c.before); err != nil {
		return 0, fmt.Errorf("the script before it: %w", err)
	}
	args := strings.Fields(c.name + " " + w.expand(c.args))
	if c.last != "" {
		args = append(args, w.expand(c.last))
	}
	cmd := w.command(w.path("bin/holdfast"), args...)
	cmd.Stdin = strings.NewReader(c.stdin)
	took, err := Run(cmd, c.status, w.expand(c.want))
	if err != nil {
		return 0, err
	}
	if err := w.try(c.after); err != nil {
		return 0, fmt.Errorf("the script after it: %w", err)
	}
	return took, nil
}

func commandRows(commands []command) (rows []Row[*workshop]) {
	for _, c := range commands {
		rows = append(rows, Row[*workshop]{Name: "holdfast " + c.name, Case: c.note, Time: c.time})
	}
	return rows
}

func TestBenchInterfaces(t *testing.T) {
	testkit.Long(t, "HOLDFAST_BENCH")
	testkit.Need(t, "git", "dpkg-deb", "apt-get")
	commands := slices.Concat(plainCommands, sourceCommands, hostCommands, dataCommands, releaseCommands)
	rows := slices.Concat(commandRows(commands), supervisorRows())
	program := testkit.Build(t, "holdfast/supervisor")
	existing := slices.Concat(Commands(t, program, "holdfast"), Routes(t, testkit.Source("docs", "openapi.yaml")))
	Cover(t, existing, rows,
		LeftOut{Name: "holdfast test", Reason: "it boots hosts with systemd, and tests/rehearsal times it"},
		LeftOut{Name: "holdfast enrol", Reason: "it needs a fleet server, and tests/server times it"},
	)
	Compare(t, newWorkshop(t, 1), newWorkshop(t, 10), rows)
}

// plainCommands have no input that could grow.
var plainCommands = []command{
	{name: "version", want: `\w`},
	{name: "help", want: "Usage:"},
	{name: "completion bash", want: "bash completion"},
	{name: "completion fish", want: "fish completion"},
	{name: "completion powershell", want: "powershell completion"},
	{name: "completion zsh", want: "zsh completion"},
	{name: "identity", want: "^age1"},
	{name: "init", note: "empty", args: "new$N", after: "test -s new$N/manifest.yaml"},
	{name: "release keygen", args: "key$N --no-password", after: "test -s key$N.pub"},
	{name: "service install", args: "--root image$N", want: "installed under"},
	{
		name: "service uninstall", args: "--root image$N", want: "uninstalled",
		before: "holdfast service install --root image$N",
	},
}

var sourceCommands = []command{
	{name: "lint", args: "source --json", want: `"findings"`},
	{name: "plan", note: "all is new", args: "--from source", want: "/etc/app/t99.conf"},
	{
		name: "secret set", note: "50 recipients", setUp: (*workshop).writeRecipients,
		args: "many/S$N.age", stdin: "hidden", want: "encrypted",
	},
	{
		name: "secret rekey", args: "rekey$N --identity seed/etc/holdfast/identities/host.key",
		before: "cp -r source/secrets rekey$N; head -qn2 source/.age-* many/.age-* >rekey$N/.age-recipients",
		after:  "! cmp -s source/secrets/S9.age rekey$N/S9.age",
	},
	{
		name: "release history", setUp: (*workshop).writeCheckout, before: "rm -f checkout/history.json",
		args: "checkout", want: "now has the new versions",
	},
	{name: "release history", note: "--check", args: "checkout --check", want: "is up to date"},
	{
		name: "lock", setUp: (*workshop).writeRepository, before: "rm -rf locked/locks",
		args: "locked --for bookworm/amd64 --source", last: "deb [trusted=yes] file:$DIR/debian bookworm main",
		after: "grep package19 locked/locks/bookworm-amd64.lock",
	},
}

const (
	newHost = "mv root old$N; cp -a seed root"
	// changeTemplates makes three overrides stale, which is one for each round of overrides merge.
	changeTemplates = "for i in 1 2 3; do echo change $N >>source/templates/t$i.tpl; done"
)

var hostCommands = []command{
	{name: "deliver", note: "first", before: newHost, args: "source --version $N", want: "delivered $N"},
	{
		name: "converge", note: "first", after: "cmp source/site/d9/f99 root/srv/site/d9/f99",
		before: "if [ -e root/srv ]; then " + newHost + "; holdfast deliver source --version $N; fi",
	},
	{name: "converge", note: "no change", want: "nothing to change"},
	{name: "plan", note: "no change", args: "--exit-code", want: "nothing to change"},
	{name: "init", note: "--adopt", args: "new$N --adopt /srv/site", after: "grep srv/site new$N/manifest.yaml"},
	{
		name: "deliver", note: "three files changed", before: changeTemplates,
		args: "source --version $N", want: "delivered $N",
	},
	{name: "deliver", note: "only a program", args: "--program bin/holdfast --version $N", want: "delivered $N"},
	{
		name: "converge", note: "one file drifted", before: "echo edit >root/srv/site/d0/f0",
		after: "cmp source/site/d0/f0 root/srv/site/d0/f0",
	},
	{name: "history", setUp: (*workshop).writeHistory, want: "the printer did not answer"},
	{name: "status", want: "selected"},
	{name: "check", want: "stale"},
	{name: "values", want: "V19"},
	{name: "render", note: "one surface", args: "switch", want: "first"},
	{name: "render", note: "all", want: "key_5 = value-19"},
	{name: "render", note: "--out", args: "--out out$N", after: "test -s out$N/etc/app/t99.conf"},
	{name: "set", args: "SWITCH=to$N", after: "grep to$N root/etc/switch"},
	{name: "set", note: "undone", args: "SWITCH=broken", status: 1, want: "undone"},
	{name: "why", want: "broken"},
	{name: "retry", before: "touch root/var/lib/holdfast/undone", want: "may be tried again"},
	{name: "pause", args: "1h", want: "paused"},
	{name: "resume", before: "holdfast pause 1h", want: "resumed"},
	{name: "overrides list", want: "t9.tpl"},
	{name: "overrides diff", want: `\+overridden`},
	{name: "overrides merge", args: "templates/t$ROUND.tpl", want: "merged"},
	{name: "overrides edit", args: "/etc/app/t$ROUND.conf", want: "saved the override"},
	{name: "overrides remove", args: "templates/t$ROUND.tpl", want: "removed the override"},
}

const (
	raiseSchema = "sed 's/schema: 1/schema: $N/' db.yaml >db/manifest.yaml"
	migrate     = raiseSchema + "; holdfast converge --from db --root dbhost"
)

var dataCommands = []command{
	{
		name: "converge", note: "a migration", setUp: (*workshop).writeData, before: raiseSchema,
		args: "--from db --root dbhost", want: "updated /srv/db",
	},
	{name: "data list", args: "--root dbhost", want: "snapshot"},
	{name: "data restore", args: "db --root dbhost", before: migrate, after: "test -s dbhost/srv/db/d9/f99"},
	{name: "data remove", args: "db snapshot --root dbhost", before: migrate, want: "removed"},
	{name: "data label", args: "db $N --root dbhost", want: "schema $N"},
}

const (
	onFeed  = " --feed feed --key release.key"
	onCopy  = " --feed feed$N --key release.key"
	onLarge = " --feed large$N --key release.key"
	// follow makes a host in follower$N. The directory of its feed goes after it.
	follow = `follow() { cp -a seed follower$N; echo "feed: {url: 'file://$DIR/$1'}" ` +
		`>follower$N/etc/holdfast/config.yaml; }; follow `
)

// publishLarge leaves the feed one/ with the whole release as version a, and the bundle of a version b.
func (w *workshop) publishLarge() {
	w.shell(`holdfast release publish a.tar.gz --feed one --key release.key
		` + changeTemplates + `
		holdfast release build source --version b --key release.key`)
}

var releaseCommands = []command{
	{
		name: "release build", before: "rm -f a.tar.gz a.tar.gz.minisig",
		args: "source --version a --key release.key", after: "test -s a.tar.gz.minisig",
	},
	{name: "release publish", note: "first", args: "a.tar.gz" + onLarge, want: "published a"},
	{
		name: "release publish", note: "with a delta", setUp: (*workshop).publishLarge, before: "cp -a one large$N",
		args: "b.tar.gz" + onLarge, want: "published b", after: "ls large$N/deltas/*; ln -sfn large$N two",
	},
	{
		name: "update", note: "a whole bundle", before: follow + "one", args: "--root follower$N", want: "delivered a",
		after: "ln -sfn follower$N follower",
	},
	{
		name: "update", note: "a delta", args: "--root follower$N", want: `\Adelivered b`,
		before: "cp -al follower/ follower$N; sed -i s,/one,/two, follower$N/etc/holdfast/config.yaml",
	},
	{
		name: "deliver", note: "a bundle", before: "cp -a seed follower$N",
		args: "a.tar.gz --root follower$N", want: "delivered a",
	},
	{name: "release show", setUp: (*workshop).writeFeed, args: "--feed feed --trust release.pub", want: `0\.19`},
	{
		name: "update", note: "nothing new", before: follow + "feed; holdfast update --root follower$N",
		args: "--root follower$N", want: "nothing new",
	},
	{
		name: "release publish", note: "to a long feed", args: "$N.tar.gz" + onFeed, want: "published $N",
		before: "holdfast release build small --version $N --key release.key",
	},
	{name: "release promote", args: "0.$ROUND --from stable --to beta" + onFeed, want: "beta"},
	{name: "release rollout", args: "0.19 $ROUND0" + onFeed, want: "$ROUND0%"},
	{name: "release revoke", args: "0.1$ROUND" + onFeed, want: "revoked"},
	{name: "release refresh", args: onFeed, want: "refreshed"},
	{
		name: "release prune", before: "cp -a feed feed$N", args: "--keep 5" + onCopy,
		after: "test $(find feed$N -name '*.tar.gz' | wc -l) -lt 10",
	},
	{
		name: "release rotate", before: "cp -a feed feed$N; holdfast release keygen key$N --no-password",
		args: "--to key$N.key" + onCopy, after: "holdfast release show --feed feed$N --trust key$N.pub",
	},
}
