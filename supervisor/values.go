//go:build linux

package main

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"holdfast/internal/base/report"
	"holdfast/reconcile"
)

func init() { register(valuesCommand) }

func valuesCommand(a *app) *cobra.Command {
	var from, site string
	cmd := &cobra.Command{
		Use:   "values",
		Short: "List each value, variable and fact, and where it comes from",
		Long: "Values lists each key with its source, and those that are needed and missing.\n" +
			"For a release with Jinja templates or lists, it also gives the variables and facts.\n" +
			"It shows no secret, and no hash of a secret or overridden surface.",
		Example: "  holdfast values\n  holdfast values --from ./my-release",
		GroupID: groupHost,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			o, err := a.previewSite(from, site)
			if err != nil {
				return err
			}
			list, err := reconcile.Values(cmd.Context(), o)
			if err != nil {
				return err
			}
			if a.json {
				ofKind := func(kind string) []reconcile.Value {
					return slices.DeleteFunc(slices.Clone(list), func(v reconcile.Value) bool { return v.Kind != kind })
				}
				return printJSON(struct {
					Values    []reconcile.Value `json:"values"`
					Variables []reconcile.Value `json:"variables,omitempty"`
					Facts     []reconcile.Value `json:"facts,omitempty"`
				}{ofKind(""), ofKind("variable"), ofKind("fact")})
			}
			table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
			fmt.Fprintln(table, "KEY\tSOURCE\tVALUE")
			for _, v := range list {
				fmt.Fprintf(table, "%s\t%s\t%s\n", cell(v.Key), v.Source, shownValue(v))
			}
			return table.Flush()
		},
	}
	fromFlag(cmd, &from)
	siteFlag(cmd, &site)
	return a.reports(cmd)
}

func shownValue(v reconcile.Value) string {
	switch {
	case v.Error != "":
		return "(" + report.OneLine(v.Error) + ")"
	case v.Hidden:
		return "(hidden)"
	case v.Source == "missing":
		return "-"
	}
	return cell(v.Value)
}

// cell quotes text that would not read as itself in a table.
func cell(text string) string {
	unprintable := strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) })
	if text == "" || text != strings.TrimSpace(text) || unprintable {
		return strconv.Quote(text)
	}
	return text
}
