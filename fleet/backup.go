package main

import "github.com/spf13/cobra"

func backupCommand() *cobra.Command {
	var db database
	cmd := &cobra.Command{
		Use:     "backup FILE",
		Short:   "Copy the SQLite database to a new file, while the server runs",
		Args:    cobra.ExactArgs(1),
		Example: "  holdfast-fleet backup fleet-backup.db --data ./fleet",
		RunE: func(cmd *cobra.Command, args []string) error {
			opened, err := db.open(cmd.Context(), false)
			if err != nil {
				return err
			}
			defer opened.Close()
			return opened.Backup(cmd.Context(), args[0])
		},
	}
	db.addFlags(cmd)
	return cmd
}

func restoredCommand() *cobra.Command {
	var db database
	cmd := &cobra.Command{
		Use:   "restored",
		Short: "Revoke all tokens and invitations, and halt all rollouts, after a restore",
		Args:  cobra.NoArgs,
		Long: `A backup knows nothing of what was revoked or halted after it was made. The server
notices by itself that its database came from holdfast-fleet backup or pg_dump. Run this
after a restore that leaves no trace: of a whole disk, or of PostgreSQL's own files.`,
		Example: "  holdfast-fleet restored --data ./fleet",
		RunE: func(cmd *cobra.Command, _ []string) error {
			opened, err := db.open(cmd.Context(), false)
			if err != nil {
				return err
			}
			defer opened.Close()
			if err := opened.Restored(cmd.Context(), localUser()); err != nil {
				return err
			}
			say("all tokens and invitations are revoked, and all rollouts halted")
			return nil
		},
	}
	db.addFlags(cmd)
	return cmd
}
