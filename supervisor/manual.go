//go:build manual

package main

import (
	"bytes"
	"errors"
	"path/filepath"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"

	"holdfast/internal/durable"
)

// Only the build has this command, so the program ships without a Markdown converter.
func init() { register(manualCommand) }

func manualCommand(*app) *cobra.Command {
	return &cobra.Command{
		Use:    "manual DIR",
		Short:  "Write the man pages and completions, as they lie in /usr/share",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			root, share := cmd.Root(), args[0]
			root.DisableAutoGenTag = true
			var bash, zsh, fish bytes.Buffer
			man := filepath.Join(share, "man/man1")
			return errors.Join(
				root.GenBashCompletionV2(&bash, true),
				root.GenZshCompletion(&zsh),
				root.GenFishCompletion(&fish, true),
				writeShared(share, "bash-completion/completions/holdfast", &bash),
				writeShared(share, "zsh/vendor-completions/_holdfast", &zsh),
				writeShared(share, "fish/vendor_completions.d/holdfast.fish", &fish),
				durable.MkdirAll(man, 0o755),
				doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "holdfast", Manual: "holdfast manual"}, man),
			)
		},
	}
}

func writeShared(share, name string, content *bytes.Buffer) error {
	path := filepath.Join(share, name)
	return errors.Join(durable.MkdirAll(filepath.Dir(path), 0o755), durable.Replace(path, content, 0o644))
}
