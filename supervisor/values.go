package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"holdfast/reconcile"
)

func init() { register(valuesCommand) }

func valuesCommand(a *app) *cobra.Command {
	var from string
	cmd := &cobra.Command{
		Use:     "values",
		Short:   "List each value and where it comes from",
		Long:    "Values lists each key with its source, and those that are needed and missing.\nIt shows no secret, and no hash of a secret or overridden surface.",
		Example: "  holdfast values\n  holdfast values --from ./my-release",
		GroupID: groupHost,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			o, _, err := a.preview(from)
			if err != nil {
				return err
			}
			values, err := reconcile.Values(cmd.Context(), o)
			if err != nil {
				return err
			}
			if a.json {
				return printJSON(struct {
					Values []reconcile.Value `json:"values"`
				}{values})
			}
			table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
			fmt.Fprintln(table, "KEY\tSOURCE\tVALUE")
			for _, v := range values {
				fmt.Fprintf(table, "%s\t%s\t%s\n", cell(v.Key), v.Source, shownValue(v))
			}
			return table.Flush()
		},
	}
	fromFlag(cmd, &from)
	return a.reports(cmd)
}

func shownValue(v reconcile.Value) string {
	switch {
	case v.Hidden:
		return "(hidden)"
	case v.Source == "missing":
		return "-"
	}
	return cell(v.Value)
}

// cell quotes text that would not read as itself in a table.
func cell(text string) string {
	if text == "" || text != strings.TrimSpace(text) || strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}
