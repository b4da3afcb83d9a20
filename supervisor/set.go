package main

import (
	"strings"

	"github.com/spf13/cobra"

	"holdfast/internal/envfile"
	"holdfast/reconcile"
)

func init() { register(setCommand) }

func setCommand(a *app) *cobra.Command {
	return a.reports(&cobra.Command{
		Use:   "set KEY=VALUE...",
		Short: "Change values and converge",
		Long: `Set writes the values to state.env and converges. If the converge fails, state.env
is as it was, and the error says why.

A secret does not belong on a command line: write it to /etc/holdfast/secrets/KEY.`,
		Example: "  holdfast set DOMAIN=example.org LISTEN_PORT=8443",
		GroupID: groupHost,
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			edits := map[string]string{}
			for i, arg := range args {
				key, value, ok := strings.Cut(arg, "=")
				if key = strings.TrimSpace(key); !ok {
					// Not quoted: it may be the rest of a value that holds a space.
					return usagef("argument %d is not KEY=VALUE", i+1)
				} else if !envfile.ValidKey(key) {
					return usagef("%q is not a key: use capital letters, digits and _, starting with a letter", key)
				} else if earlier, ok := edits[key]; ok && earlier != value {
					return usagef("%s is given two values", key)
				}
				edits[key] = value
			}
			return a.apply(cmd.Context(), "", func(o *reconcile.Options) { o.Set = edits })
		},
	})
}
