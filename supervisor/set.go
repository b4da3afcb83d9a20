//go:build linux

package main

import (
	"context"

	"github.com/spf13/cobra"

	"holdfast/internal/base/envfile"
	"holdfast/internal/base/prompt"
	"holdfast/reconcile"
)

func init() { register(setCommand) }

func setCommand(a *app) *cobra.Command {
	var secrets []string
	cmd := &cobra.Command{
		Use:   "set {KEY=VALUE... | --secret KEY}",
		Short: "Change values and converge",
		Long: `Set writes the values to state.env and converges. If the converge fails, state.env
is as it was, and the error says why.

A secret does not belong on a command line. --secret KEY reads one from standard
input, or asks for it, and writes /etc/holdfast/secrets/KEY. That is undone too
if the converge fails.`,
		Example: "  holdfast set DOMAIN=example.org LISTEN_PORT=8443\n  holdfast set --secret API_TOKEN <token.txt",
		GroupID: groupHost,
		Args: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("secret") {
				return nil
			}
			return cobra.MinimumNArgs(1)(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			edits, err := envfile.ParseArguments(args)
			if err != nil {
				return usageError{err}
			}
			var content map[string][]byte
			if cmd.Flags().Changed("secret") {
				data, err := a.askSecret(cmd.Context(), secrets)
				if err != nil {
					return err
				}
				content = map[string][]byte{secrets[0]: data}
			}
			return a.apply(cmd.Context(), "", func(o *reconcile.Options) {
				o.Set = edits
				o.SetSecrets = content
			})
		},
	}
	cmd.Flags().StringArrayVar(&secrets, "secret", nil, "read the secret `KEY` from standard input")
	return a.reports(cmd)
}

func (a *app) askSecret(ctx context.Context, keys []string) ([]byte, error) {
	if len(keys) > 1 {
		return nil, usagef("standard input holds one secret, so give --secret once")
	}
	if !envfile.ValidKey(keys[0]) {
		// Not quoted: it may be KEY=VALUE.
		return nil, usagef("--secret takes only a key, of capital letters, digits and _; " +
			"the value comes from standard input")
	}
	// The program that does the work must be the one that reads the input.
	if _, err := a.handOff(); err != nil {
		return nil, err
	}
	return prompt.Secret(ctx, keys[0])
}
