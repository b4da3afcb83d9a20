package main

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"holdfast/internal/base/prompt"
	"holdfast/internal/base/report"
	"holdfast/internal/feed/bundle"
)

func init() { register(releaseCommand) }

func releaseCommand(a *app) *cobra.Command {
	return parent(&cobra.Command{
		Use:     "release",
		Short:   "Make, sign and publish releases",
		GroupID: groupRelease,
		Example: `  holdfast release keygen
  holdfast release build ./site --version 1.4 --key release.key -o 1.4.tar.gz
  holdfast release publish 1.4.tar.gz --feed ./feed --key release.key`,
	},
		releaseKeygenCommand(a),
		releaseBuildCommand(a),
		releaseHistoryCommand(a),
		releasePublishCommand(a),
		releasePromoteCommand(a),
		releaseRolloutCommand(a),
		releaseRefreshCommand(a),
		releaseRevokeCommand(a),
		releasePruneCommand(a),
		releaseRotateCommand(a),
		releaseShowCommand(a),
	)
}

func releaseKeygenCommand(a *app) *cobra.Command {
	var noPassword bool
	cmd := &cobra.Command{
		Use:   "keygen [NAME]",
		Short: "Make a signing key pair, NAME.key and NAME.pub",
		Long: `Make a minisign key pair, NAME.key and NAME.pub (by default release.key and
release.pub). The password comes from ` + prompt.PasswordVar + ` or the terminal.`,
		Example: "  holdfast release keygen\n  holdfast release keygen ci --no-password",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			name := "release"
			if len(args) > 0 {
				name = strings.TrimSuffix(strings.TrimSuffix(args[0], ".key"), ".pub")
			}
			if name == "" || strings.HasSuffix(name, "/") {
				return usagef("NAME is the start of two file names, such as release or keys/ci")
			}
			key, err := bundle.GenerateKey(name+".key", name+".pub", func() (string, error) {
				if noPassword {
					return "", nil
				}
				return newPassword(cmd.Context())
			})
			if err != nil {
				return err
			}
			if a.json {
				return printJSON(struct {
					ID     string `json:"id"`
					Secret string `json:"secret_key_file"`
					Public string `json:"public_key_file"`
				}{key.ID(), name + ".key", name + ".pub"})
			}
			say("made key %s", key.ID())
			say("  keep %s.key secret, and off the hosts", name)
			say("  copy %s.pub into /etc/holdfast/keys/ on each host", name)
			return nil
		},
	}
	cmd.Flags().BoolVar(&noPassword, "no-password", false,
		"leave the secret key unencrypted, for a CI system's store of secrets")
	return a.reports(cmd)
}

func keyFlag(cmd *cobra.Command, path *string) {
	cmd.Flags().StringVar(path, "key", "",
		"sign with the secret key in `FILE` (its password: "+prompt.PasswordVar+", or the terminal)")
}

func loadKey(ctx context.Context, path string) (bundle.SecretKey, error) {
	return bundle.LoadKey(path, func() (string, error) { return prompt.Password(ctx, "Password for "+path) })
}

func newPassword(ctx context.Context) (string, error) {
	word, err := prompt.Password(ctx, "Password for the new key")
	if err == nil && word == "" {
		err = errors.New("the password is empty")
	}
	if err != nil {
		return "", report.Hint(err, "for a key without a password, add --no-password")
	}
	again, err := prompt.Password(ctx, "The same again")
	if err == nil && again != word {
		err = errors.New("the passwords differ")
	}
	return word, err
}
