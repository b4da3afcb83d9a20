package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/feed/bundle"
	"holdfast/internal/release"
	"holdfast/internal/release/lint"
	"holdfast/supervisor/internal/locks"
)

type buildResult struct {
	Bundle   string           `json:"bundle"`
	Version  string           `json:"version"`
	Arch     string           `json:"arch"`
	Size     int64            `json:"size"`
	SHA256   string           `json:"sha256"`
	Key      string           `json:"key"`
	Findings []report.Finding `json:"findings"`
}

func releaseBuildCommand(a *app) *cobra.Command {
	var version, keyPath, program, out string
	var trust []string
	var offline bool
	cmd := &cobra.Command{
		Use:   "build DIR --version V --key FILE",
		Short: "Make a signed bundle of a release source",
		Long: `Lint the release source in DIR, fill in its tag and revision, list its checksums,
and write a bundle with its signature beside it. One source gives the same bytes every time.`,
		Example: `  holdfast release build ./site --version 1.4 --key release.key
  holdfast release build ./site --version 1.4 --key release.key --program bin/holdfast -o 1.4-amd64.tar.gz`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := layout.CheckName(version); err != nil {
				return usagef("%s", report.Explain(err))
			}
			if _, err := withPublicKeys(bundle.Keys{}, trust); err != nil {
				return err
			}
			out = cmp.Or(out, version+".tar.gz")
			r, err := buildBundle(cmd.Context(), args[0], version, program, keyPath, out, offline)
			if err != nil {
				return err
			}
			if a.json {
				return printJSON(r)
			}
			printFindings(r.Findings)
			say("built %s: version %s, architecture %s, %d bytes, signed by key %s",
				r.Bundle, r.Version, r.Arch, r.Size, r.Key)
			return nil
		},
	}
	cmd.Flags().StringVar(&version, "version", "",
		"name the version `V`; it is also the tag, unless the manifest fixes one")
	cmd.Flags().StringVar(&program, "program", "",
		"carry the holdfast program in `FILE`; without it, hosts keep theirs")
	cmd.Flags().StringVarP(&out, "output", "o", "", "write the bundle to `FILE` (default V.tar.gz)")
	cmd.Flags().StringArrayVar(&trust, "trust", nil,
		"check that `FILE` is a public key, and do nothing else with it; "+
			"a script can thus pass the same key flags to build and to publish")
	cmd.Flags().BoolVar(&offline, "offline", false,
		"carry every package of the release's locks, for hosts with neither a feed nor a mirror")
	keyFlag(cmd, &keyPath)
	_ = cmd.MarkFlagRequired("version")
	_ = cmd.MarkFlagRequired("key")
	return a.reports(cmd)
}

func buildBundle(
	ctx context.Context, source, version, program, keyPath, out string, offline bool,
) (buildResult, error) {
	findings := append([]report.Finding{}, lint.Release(source)...)
	if err := report.Err(findings); err != nil {
		return buildResult{}, err
	}
	if err := release.CheckHistory(ctx, source); err != nil {
		return buildResult{}, err
	}
	files, err := release.Seal(ctx, source, version)
	if err != nil {
		return buildResult{}, err
	}
	if err := refuseIdentities(source, files); err != nil {
		return buildResult{}, err
	}
	info, err := os.Stat(out)
	special := err == nil && !info.Mode().IsRegular()
	if special || durable.SameFile(out, keyPath) || durable.SameFile(out, program) {
		return buildResult{}, usagef("-o %s: give the name of the bundle to write, such as %s.tar.gz", out, version)
	}
	key, err := loadKey(ctx, keyPath)
	if err != nil {
		return buildResult{}, err
	}
	if err := checkStrays(source, files, key, out); err != nil {
		return buildResult{}, err
	}
	if offline {
		if files, err = locks.WithPackages(ctx, source, files); err != nil {
			return buildResult{}, err
		}
	}
	if err := bundle.Build(ctx, out, version, program, files, key); err != nil {
		return buildResult{}, err
	}
	// Reading it back as a host would also gives what there is to report.
	b, err := bundle.Open(ctx, out, key.Public())
	if err != nil {
		return buildResult{}, err
	}
	result := buildResult{
		Bundle:   out,
		Version:  b.Version,
		Arch:     b.Arch,
		Size:     b.Size,
		SHA256:   b.SHA256,
		Key:      key.ID(),
		Findings: findings,
	}
	return result, b.Close()
}

// checkStrays refuses a source that holds the secret key, or a bundle from an earlier build.
func checkStrays(source string, files []release.File, key bundle.SecretKey, out string) error {
	rel, err := release.Open(source)
	if err != nil {
		return err
	}
	for _, f := range files {
		path := rel.Path(f.Path)
		if key.IsIn(path) {
			const format = "the secret key is inside the source, as %s, and would ship to every host"
			err := fmt.Errorf(format, release.AsInSource(f.Path, ""))
			return report.Hint(err, "move it out of %s and its components", source)
		}
		built, signed := strings.CutSuffix(f.Path, bundle.SignatureSuffix)
		signsBundle := signed && strings.HasSuffix(built, ".tar.gz")
		if durable.SameFile(path, out) || (signsBundle && durable.SameFile(filepath.Dir(path), filepath.Dir(out))) {
			return report.Hint(fmt.Errorf("%s, from an earlier build, is inside the source", built),
				"remove it and its signature, and write bundles elsewhere with -o")
		}
	}
	return nil
}
