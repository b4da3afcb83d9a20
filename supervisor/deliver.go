//go:build linux

package main

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"holdfast/internal/base/report"
	"holdfast/internal/feed"
	"holdfast/supervisor/internal/deliver"
)

func init() { register(deliverCommand) }

type deliverFlags struct {
	version, program, packaged string
	unsigned, wait             bool
}

func deliverCommand(a *app) *cobra.Command {
	var f deliverFlags
	cmd := &cobra.Command{
		Use:   "deliver [SOURCE]",
		Short: "Add a version, from a directory or a signed bundle",
		Long: `Deliver adds a version, which the supervisor then tries. SOURCE is a release
source's directory, or a signed bundle's file or URL. If the delivery has no
program, or no release, the selected version's is used.

Delivering the same version again changes nothing. Deliver refuses other content
under a name that is in use, and a release that the host's feed has revoked.`,
		Example: `  holdfast deliver ./my-release --version 1.4 --wait
  holdfast deliver https://updates.example.org/app/1.4.tar.gz
  holdfast deliver --program bin/holdfast --version 1.4+fix   # keeps the release`,
		GroupID: groupVersion,
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			// An unset shell variable must not turn into a default.
			for _, name := range []string{"version", "program", "packaged"} {
				if flag := cmd.Flag(name); flag.Changed && flag.Value.String() == "" {
					return usagef("--%s is empty", name)
				}
			}
			var source string
			if len(args) > 0 {
				source = args[0]
				if source == "" {
					return usagef("SOURCE is empty")
				}
			}
			result, err := a.deliver(cmd.Context(), source, f)
			progress("")
			if err != nil {
				return err
			}
			return a.reportDelivery(cmd.Context(), result, f.wait)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&f.version, "version", "",
		"the version's `NAME` (default: the release's tag, else the time; a bundle's must match)")
	flags.StringVar(&f.program, "program", "", "the holdfast program in `FILE` goes with this version")
	flags.BoolVar(&f.unsigned, "unsigned", false, "accept a bundle without checking a signature")
	flags.BoolVar(&f.wait, "wait", false, "follow the trial, and exit 1 if the version fails or is blocked")
	flags.StringVar(&f.packaged, "packaged", "",
		"deliver /usr/bin/holdfast as the package of `VERSION`, as installing does")
	for _, name := range []string{"version", "program", "unsigned"} {
		cmd.MarkFlagsMutuallyExclusive("packaged", name)
	}
	return a.reports(cmd)
}

func (a *app) deliver(ctx context.Context, source string, f deliverFlags) (result deliver.Result, err error) {
	isBundle := feed.IsURL(source)
	if source != "" && !isBundle {
		info, err := os.Stat(source)
		if err != nil {
			return result, report.Hint(err, "give a release source's directory, or a bundle's file or URL")
		}
		isBundle = !info.IsDir()
	}
	switch {
	case f.packaged != "" && source != "":
		return result, usagef("--packaged takes no SOURCE")
	case f.packaged != "":
		return deliver.Packaged(ctx, a.host, f.packaged)
	case source == "" && f.program == "":
		return result, usagef("there is nothing to deliver: give a SOURCE, --program, or both")
	case !isBundle && f.unsigned:
		return result, usagef("--unsigned is only for a bundle")
	case !isBundle:
		return deliver.Files(ctx, a.host, source, f.program, f.version)
	case f.program != "":
		return result, usagef("--program does not go with a bundle, which is delivered as it was signed")
	}
	fromBundle := deliver.Bundle
	if f.unsigned {
		fromBundle = deliver.UnsignedBundle
	}
	use := func(path string) (err error) {
		progress("checking and unpacking")
		result, err = fromBundle(ctx, a.host, path, f.version)
		return err
	}
	if feed.IsURL(source) {
		err = feed.Download(ctx, a.host, source, !f.unsigned, downloadProgress(), use)
	} else {
		err = use(source)
	}
	return result, err
}

// downloadProgress draws a download on a terminal, once for each mebibyte.
func downloadProgress() feed.Progress {
	drawn := int64(-1)
	return func(done, total int64) {
		if done>>20 == drawn {
			return
		}
		drawn = done >> 20
		if total > 0 {
			progress(fmt.Sprintf("downloading: %d of %d MiB", drawn, (total-1)>>20+1))
		} else {
			progress(fmt.Sprintf("downloading: %d MiB", drawn))
		}
	}
}

// reportDelivery prints a delivery's result and, with wait, its trial's.
func (a *app) reportDelivery(ctx context.Context, result deliver.Result, wait bool) (err error) {
	out := struct {
		deliver.Result
		trialOutcome
	}{Result: result}
	if !a.json {
		if result.Changed {
			say("delivered %s", result.Version)
		} else {
			say("%s was delivered before; nothing changed", result.Version)
		}
		for _, finding := range result.Findings {
			if !wait || finding.Code != deliver.NotRunning {
				printFindings([]report.Finding{finding})
			}
		}
	}
	if wait {
		out.trialOutcome, err = a.awaitTrial(ctx, result.Version)
	}
	if a.json {
		if err := printJSON(out); err != nil {
			return err
		}
	}
	return err
}
