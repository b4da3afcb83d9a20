//go:build linux

package main

import (
	"os"

	"github.com/spf13/cobra"

	"holdfast/internal/base/layout"
	"holdfast/supervisor/internal/service"
)

func init() { register(serviceCommand) }

func serviceCommand(a *app) *cobra.Command {
	return parent(&cobra.Command{
		Use:     "service",
		Short:   "Install or remove holdfast on a host without the .deb",
		Example: "  sudo bin/holdfast service install",
		GroupID: groupHost,
	}, serviceInstallCommand(a), serviceUninstallCommand(a))
}

func serviceInstallCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "install",
		Short: "Install the programs and start the service, under systemd or OpenRC",
		Long: `Lays out the same files as the package, from those beside this program, and
starts the service. Run it again from a newer build to upgrade: the new program
is tried, and rolled back if it fails, like any other version.`,
		Example: "  sudo bin/holdfast service install\n  sudo make install && sudo holdfast service install",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			program, err := os.Executable()
			if err != nil {
				return err
			}
			if err := service.Install(cmd.Context(), a.host, program, programVersion); err != nil {
				return err
			}
			if a.host.Rooted() {
				say("installed under %s; enabling and starting the service were skipped", a.host.Root)
			} else {
				say("installed and started; see: holdfast status")
			}
			return nil
		},
	}
}

func serviceUninstallCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "uninstall",
		Short:   "Stop the service and remove the programs; managed files stay",
		Example: "  sudo holdfast service uninstall",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := service.Uninstall(cmd.Context(), a.host); err != nil {
				return err
			}
			say("uninstalled; kept managed files, %s, %s and %s",
				a.host.Path(layout.EtcDir), a.host.State(), a.host.Versions())
			return nil
		},
	}
}
