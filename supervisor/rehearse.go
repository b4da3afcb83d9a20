//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/envfile"
	"holdfast/internal/base/report"
	"holdfast/internal/release/secret"
	"holdfast/supervisor/internal/rehearse"
	"holdfast/supervisor/internal/rehearse/box"
)

func init() {
	register(testCommand)
	register(surveyCommand)
}

// testFlags are the flags of test that are not options as they stand.
type testFlags struct {
	set, identities []string
	site, junit     string
}

func testCommand(a *app) *cobra.Command {
	var o rehearse.Options
	var f testFlags
	cmd := &cobra.Command{
		Use:   "test DIR|BUNDLE",
		Short: "Rehearse a release on throw-away hosts",
		Long: `Test tries a release on containers that run the real holdfast under systemd, and
changes nothing of this machine but its cache. It needs root, and exits 1 if a
scenario fails:

  install    the release passes its trial on a fresh host
  quiet      a second converge changes nothing
  boot       after a reboot, the checks pass and nothing needs repair
  upgrade    a host on the --from release, with --seed run on it, passes the trial
  same       that host equals the fresh one
  rollback   after a trial that fails at its last moment, the host is as it was
  again      the same release then passes`,
		Example: `  sudo holdfast test site
  sudo holdfast test site --from 1.4.tar.gz --seed ./add-orders --verify ./orders-are-there
  sudo holdfast test site --base trixie --only rollback --shell`,
		GroupID: groupRelease,
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			o.Release = args[0]
			o.Cache = cmp.Or(os.Getenv(box.CacheVar), a.host.Path("/var/cache/holdfast/test"))
			if err := f.complete(cmd, &o); err != nil {
				return err
			}
			return a.rehearse(cmd.Context(), o, f.junit)
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&o.From, "from", nil,
		"upgrade from the release in `DIR|BUNDLE`; may be repeated (default: an empty one)")
	flags.StringVar(&o.Base, "base", "", "start the hosts from `SUITE|DIR|TARBALL` (default: this machine's suite)")
	flags.StringArrayVar(&f.set, "set", nil, "give the hosts the value `KEY=VALUE`; may be repeated")
	flags.StringVar(&f.site, "site", "", "make the hosts those of the site `NAME`")
	flags.StringArrayVar(&f.identities, "identity", nil, "give the hosts the age identity in `FILE`; may be repeated")
	flags.StringVar(&o.Seed, "seed", "", "run the script in `FILE` on the earlier release, to put data there")
	flags.StringVar(&o.Verify, "verify", "", "run the script in `FILE` after upgrade, rollback and again")
	flags.DurationVar(&o.ScriptTimeout, "script-timeout", time.Minute,
		"the `TIME` that a seed or verify script may take")
	flags.DurationVar(&o.Settle, "settle", 2*time.Second, "the settle `TIME`, in place of the manifest's")
	flags.StringSliceVar(&o.Only, "only", nil, "run only the `SCENARIO`; may be repeated")
	flags.BoolVar(&o.Network, "network", false, "let the hosts reach the network, through this machine")
	flags.BoolVar(&o.Shell, "shell", false, "open a shell in the first host that fails")
	flags.StringVar(&f.junit, "junit", "", "also write the result to `FILE`, as JUnit XML")
	scenarios := cobra.FixedCompletions(rehearse.Names(), cobra.ShellCompDirectiveNoFileComp)
	_ = cmd.RegisterFlagCompletionFunc("only", scenarios) // fails only for a flag that does not exist
	a.reports(cmd).MarkFlagsMutuallyExclusive("shell", "json")
	return cmd
}

// complete checks the command line, and adds to the options what has to be read or parsed.
func (f testFlags) complete(cmd *cobra.Command, o *rehearse.Options) (err error) {
	// An unset shell variable must not turn into a default.
	for _, name := range []string{"base", "site", "seed", "verify", "only", "junit"} {
		if flag := cmd.Flag(name); flag.Changed && strings.Trim(flag.Value.String(), "[] ") == "" {
			return usagef("--%s is empty", name)
		}
	}
	for i, name := range o.Only {
		o.Only[i] = strings.ToLower(strings.TrimSpace(name))
		if !slices.Contains(rehearse.Names(), o.Only[i]) {
			return usagef("there is no scenario %q: give one of %s", name, strings.Join(rehearse.Names(), ", "))
		}
	}
	if o.Settle < 0 || o.ScriptTimeout <= 0 {
		return usagef("--settle may not be negative, and --script-timeout must be above zero")
	}
	// The report takes the place of whatever has its name.
	if info, err := os.Lstat(f.junit); err == nil && !info.Mode().IsRegular() {
		return usagef("--junit needs the path of a plain file, which %s is not", f.junit)
	}
	if f.site != "" {
		f.set = append(f.set, "SITE="+f.site)
	}
	if o.Values, err = envfile.ParseArguments(f.set); err != nil {
		return usagef("--set: %w", err)
	}
	if f.site != "" && durable.Exists(o.Release+"/manifest.yaml") && !hasSite(o.Release, f.site) {
		remark("the release has no file in sites/ for " + f.site + ", so it gets the defaults")
	}
	for _, path := range f.identities {
		data, err := readIdentity(path)
		if err != nil {
			return err
		}
		if err := new(secret.Identities).Parse(path, data); err != nil {
			return err
		}
		o.Identities = append(o.Identities, data)
	}
	return nil
}

func (a *app) rehearse(ctx context.Context, o rehearse.Options, junit string) error {
	// A closed terminal or pipe ends the run as Ctrl-C does, so that its hosts are removed.
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()
	writeJUnit := func(r rehearse.Report, fault error) error {
		if junit == "" {
			return nil
		}
		return durable.WriteWithDirs(junit, rehearse.JUnit("holdfast test "+o.Release, r, fault), 0o644)
	}
	// This shows at once that the file can be written, and leaves no earlier run's result in it.
	if err := writeJUnit(rehearse.Report{}, errors.New("the rehearsal has not come to its end")); err != nil {
		return err
	}
	var terminal sync.Mutex
	o.Progress = func(text string) {
		terminal.Lock()
		defer terminal.Unlock()
		progress(report.Shorten(text, 78))
	}
	o.Done = func(s rehearse.Scenario) {
		terminal.Lock()
		defer terminal.Unlock()
		if !a.json {
			progress("")
			printScenario(s)
		}
	}
	result, err := rehearse.Run(ctx, o)
	if err := errors.Join(err, writeJUnit(result, err)); err != nil {
		return err
	}
	if a.json {
		err = printJSON(result)
	}
	for _, note := range result.Notes {
		a.tell("note: %s", note)
	}
	if err == nil && !result.OK() {
		return exitStatus(exitFailed)
	}
	return err
}

func printScenario(s rehearse.Scenario) {
	verdict := paint(red, "FAILS ")
	if s.OK {
		verdict = paint(green, "ok    ")
	} else if s.Skipped {
		verdict = paint(yellow, "-     ")
	}
	fmt.Printf("%-10s %s %s\n", s.Name, verdict, report.Printable(s.Details[0]))
	for _, line := range s.Details[1:] {
		say("%20s%s", "", line)
	}
}

// surveyCommand is what test runs on a host to learn what a release needs there.
func surveyCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:    rehearse.SurveyCommand + " DIR",
		Short:  "A part of holdfast test",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			needs, err := rehearse.Survey(cmd.Context(), a.host, args[0])
			if err != nil {
				return err
			}
			return printJSON(needs)
		},
	}
}
