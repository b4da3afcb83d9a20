//go:build manual

package main

import (
	"bytes"
	"io"
	"path/filepath"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"

	"holdfast/internal/base/durable"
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
			return writeManual(cmd.Root(), args[0])
		},
	}
}

func writeManual(root *cobra.Command, share string) error {
	root.DisableAutoGenTag = true
	completions := map[string]func(io.Writer) error{
		"bash-completion/completions/holdfast":    func(w io.Writer) error { return root.GenBashCompletionV2(w, true) },
		"zsh/vendor-completions/_holdfast":        root.GenZshCompletion,
		"fish/vendor_completions.d/holdfast.fish": func(w io.Writer) error { return root.GenFishCompletion(w, true) },
	}
	for name, generate := range completions {
		var script bytes.Buffer
		if err := generate(&script); err != nil {
			return err
		}
		if err := durable.WriteWithDirs(filepath.Join(share, name), script.Bytes(), 0o644); err != nil {
			return err
		}
	}
	man := filepath.Join(share, "man/man1")
	if err := durable.MkdirAll(man, 0o755); err != nil {
		return err
	}
	return doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "holdfast", Manual: "holdfast manual"}, man)
}
