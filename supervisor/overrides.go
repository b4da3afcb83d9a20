//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/aymanbagabas/go-udiff"
	"github.com/spf13/cobra"

	"holdfast/internal/base/report"
	"holdfast/internal/release"
	"holdfast/internal/release/manifest"
	"holdfast/internal/release/overrides"
	"holdfast/internal/versions"
)

func init() { register(overridesCommand) }

// overridesApp is what the overrides commands share.
type overridesApp struct {
	*app
	from string
}

func overridesCommand(a *app) *cobra.Command {
	o := &overridesApp{app: a}
	cmd := parent(&cobra.Command{
		Use:     "overrides",
		Short:   "Keep your own files in place of the release's",
		GroupID: groupHost,
		Long: `/etc/holdfast/overrides/PATH is used, whole, in place of the release's file at
PATH, and survives upgrades and rollbacks. Name a file by its path in the
release, or by the file on the host that is made from it.`,
		Example: "  holdfast overrides edit nginx/site.conf.tpl\n  holdfast overrides list",
	}, o.listCommand(), o.editCommand(), o.diffCommand(), o.mergeCommand(), o.removeCommand())
	for _, child := range cmd.Commands() {
		child.PreRunE = func(*cobra.Command, []string) error {
			_, err := a.handOff()
			return err
		}
	}
	cmd.PersistentFlags().StringVar(&o.from, "from", "",
		"on a host with no release selected, use the release source in `DIR`")
	return cmd
}

// open reads the overrides against the selected release. Without one, they can
// still be listed and removed, and a checkout matters only as where an edit starts.
func (o *overridesApp) open(ctx context.Context, editing bool) (*overrides.Set, error) {
	options, _, err := o.options(versions.On(o.host).Read())
	if err != nil {
		return nil, err
	}
	dir := options.Release
	if o.from != "" && dir != "" {
		return nil, usagef("--from is for a host with no release selected, and this one's overrides apply to %s", dir)
	}
	rel := &release.Release{Dir: os.DevNull, Manifest: &manifest.Manifest{}}
	dir = cmp.Or(dir, o.from)
	if dir != "" {
		if rel, err = release.Open(dir); err != nil {
			return nil, err
		}
	} else if editing {
		return nil, report.Hint(errors.New("no release is selected"), "deliver one, or name its source with --from DIR")
	}
	if !editing {
		options.Checkout = ""
	}
	return overrides.Open(ctx, o.host, rel, options.Checkout)
}

func (o *overridesApp) draft(ctx context.Context, typed string) (overrides.Draft, error) {
	set, err := o.open(ctx, true)
	if err != nil {
		return overrides.Draft{}, err
	}
	name, err := set.Name(typed)
	if err != nil {
		return overrides.Draft{}, err
	}
	return set.Draft(name)
}

func (o *overridesApp) listCommand() *cobra.Command {
	return o.reports(&cobra.Command{
		Use:     "list",
		Short:   "List the overrides: in use, stale, ignored or unusable",
		Example: "  holdfast overrides list",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			set, err := o.open(cmd.Context(), false)
			if err != nil {
				return err
			}
			list := set.List()
			if o.json {
				return printJSON(struct {
					Overrides []overrides.Status `json:"overrides"`
				}{list})
			}
			if len(list) == 0 {
				say("no overrides")
			}
			table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
			for _, st := range list {
				detail := st.Reason
				if detail == "" {
					detail = "for " + strings.Join(st.Surfaces, ", ")
				}
				if st.Next != "" {
					detail += "; " + st.Next
				}
				fmt.Fprintf(table, "%s\t%s\t%s\n", report.OneLine(st.Path), st.State, report.OneLine(detail))
			}
			return table.Flush()
		},
	})
}

// overrideDiff is the one output of holdfast's that holds an override's content, and only on request.
type overrideDiff struct {
	Path     string `json:"path"`
	Stale    bool   `json:"stale"`
	BaseLost bool   `json:"base_lost"`
	Release  string `json:"release_diff"`
	Override string `json:"override_diff"`
}

func (o *overridesApp) diffCommand() *cobra.Command {
	return o.reports(&cobra.Command{
		Use:   "diff [PATH...]",
		Short: "Show what the release changed, and what you did",
		Long: `Show two diffs from the file that an override was made from: to the release's
file as it is now, and to the override. This prints the override's content.
Without a PATH, show every override that is in use.`,
		Example: "  holdfast overrides diff nginx/site.conf.tpl",
		Args:    cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			diffs, err := o.diffs(cmd.Context(), args)
			if err != nil {
				return err
			}
			if o.json {
				return printJSON(struct {
					Diffs []overrideDiff `json:"diffs"`
				}{diffs})
			}
			if len(diffs) == 0 {
				say("no override is in use")
			}
			for _, d := range diffs {
				if d.BaseLost {
					say("%s: there is no copy of the file that it was made from, "+
						"so this compares it with the release's", d.Path)
				} else {
					printPart(d.Path, "the release", d.Release)
				}
				printPart(d.Path, "the override", d.Override)
			}
			return nil
		},
	})
}

func (o *overridesApp) diffs(ctx context.Context, typed []string) ([]overrideDiff, error) {
	set, err := o.open(ctx, true)
	if err != nil {
		return nil, err
	}
	if len(typed) == 0 {
		for _, st := range set.List() {
			if st.State != overrides.Ignored {
				typed = append(typed, st.Path)
			}
		}
	}
	diffs := []overrideDiff{}
	for _, name := range typed {
		if name, err = set.Name(name); err != nil {
			return nil, err
		}
		d, err := set.Draft(name)
		if err == nil && !d.Exists {
			err = noOverride(name)
		}
		if err != nil {
			return nil, err
		}
		diff := func(side string, data []byte) string {
			return udiff.Unified("base/"+name, side+"/"+name, string(d.Base), string(data))
		}
		diffs = append(diffs, overrideDiff{
			Path:     name,
			Stale:    d.Stale,
			BaseLost: d.BaseLost,
			Release:  diff("release", d.Shipped),
			Override: diff("override", d.Own),
		})
	}
	return diffs, nil
}

func printPart(name, who, diff string) {
	if diff == "" {
		say("%s: %s changed nothing", name, who)
		return
	}
	fmt.Println(paint(bold, fmt.Sprintf("%s: what %s changed", name, who)))
	printDiff(diff)
}

func noOverride(name string) error {
	return report.Hint(fmt.Errorf("there is no override %s", name),
		"make one with: holdfast overrides edit %s", report.Quote(name))
}
