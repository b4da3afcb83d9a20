package main

import (
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/prompt"
	"holdfast/internal/base/report"
	"holdfast/internal/release"
	"holdfast/internal/release/secret"
)

func init() {
	register(identityCommand)
	register(func(a *app) *cobra.Command {
		return parent(&cobra.Command{
			Use:   "secret",
			Short: "Encrypt secrets that ship with a release",
			Long: `A release can carry secrets in age's format, which only chosen hosts can open. List those
hosts in a file .age-recipients, by what holdfast identity prints on each.`,
			Example: "  holdfast secret set secrets/API_TOKEN.age\n  holdfast secret rekey . --identity ~/admin.key",
			GroupID: groupRelease,
		}, secretSetCommand(), secretRekeyCommand(a))
	})
}

func identityCommand(a *app) *cobra.Command {
	return a.reports(&cobra.Command{
		Use:   "identity",
		Short: "Print the recipient that secrets for this host are encrypted to",
		Long: `Identity prints this host's age recipient, which is public. The first time, it makes
the private half, /etc/holdfast/identities/host.key, which never leaves the host.`,
		Example: "  ssh root@host holdfast identity >>.age-recipients",
		GroupID: groupHost,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			recipient, err := secret.HostRecipient(cmd.Context(), a.host)
			if err != nil {
				return err
			}
			if a.json {
				return printJSON(struct {
					Recipient string `json:"recipient"`
				}{recipient})
			}
			_, err = fmt.Println(recipient)
			return err
		},
	})
}

func secretSetCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "set FILE",
		Short: "Encrypt standard input to a file of a release source",
		Long: `Set encrypts standard input, or the answer to a prompt, to the recipients in the nearest
.age-recipients at or above FILE. It needs no identity, and writes the plain text nowhere.`,
		Example: "  holdfast secret set secrets/API_TOKEN.age\n" +
			"  holdfast secret set secrets/shop/TLS_KEY.age <privkey.pem",
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			to, err := secret.RecipientsFor(args[0])
			if err != nil {
				return err
			}
			if err := secret.CheckReplaceable(args[0]); err != nil {
				return err
			}
			plain, err := prompt.Secret(cmd.Context(), "The secret")
			if err != nil {
				return err
			}
			if err := secret.Write(args[0], plain, to); err != nil {
				return err
			}
			say("encrypted %s to the recipients in %s: %d", args[0], to.Path, to.Len())
			return nil
		},
	}
}

func secretRekeyCommand(a *app) *cobra.Command {
	var identityFiles []string
	cmd := &cobra.Command{
		Use:   "rekey DIR --identity FILE",
		Short: "Re-encrypt each file whose recipients have changed",
		Long: `Rekey opens each encrypted file below DIR whose .age-recipients has changed, and encrypts
it to those who are listed now. It changes nothing unless it can open them all.

A host that you remove still knows the secrets that it has had, so change those too.`,
		Example: "  holdfast secret rekey ./site --identity ~/admin.key",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			identities, err := readIdentities(identityFiles)
			if err != nil {
				return err
			}
			changed, unchanged, err := secret.Rekey(cmd.Context(), args[0], identities)
			if err == nil && a.json {
				return printJSON(struct {
					Rekeyed   []string `json:"rekeyed"`
					Unchanged int      `json:"unchanged"`
				}{append([]string{}, changed...), unchanged})
			}
			for _, path := range changed {
				say("rekeyed %s", path)
			}
			if err == nil {
				say("%d rekeyed, %d unchanged", len(changed), unchanged)
			}
			return err
		},
	}
	cmd.Flags().StringArrayVarP(&identityFiles, "identity", "i", nil,
		"open the files with the identity in `FILE`, or - for standard input; may be repeated")
	_ = cmd.MarkFlagRequired("identity")
	return a.reports(cmd)
}

// readIdentity takes pipes too, so that a key can come straight from a password manager.
func readIdentity(path string) (data []byte, err error) {
	f := os.Stdin
	if path != "-" {
		if f, err = os.Open(path); err != nil {
			return nil, err
		}
		defer f.Close()
	}
	return io.ReadAll(durable.Limit(f, path, secret.SizeLimit))
}

func readIdentities(paths []string) (identities secret.Identities, err error) {
	for _, path := range paths {
		data, err := readIdentity(path)
		if err != nil {
			return identities, err
		}
		if err := identities.Parse(path, data); err != nil {
			return identities, err
		}
	}
	return identities, nil
}

// refuseIdentities fails if a source holds an age identity, with which anyone who has the bundle could open
// its secrets.
func refuseIdentities(source string, files []release.File) error {
	for _, f := range files {
		content, err := f.Open()
		if err != nil {
			return err
		}
		found, err := secret.HoldsIdentity(content)
		_ = content.Close() // it was only read
		if found {
			err := fmt.Errorf("an age identity is inside the source, in %s, and would ship to every host", f.Path)
			return report.Hint(err, "move it out of %s", source)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
