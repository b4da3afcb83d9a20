package main

import (
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/envfile"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/prompt"
	"holdfast/internal/feed/fleet"
	"holdfast/internal/release/secret"
)

func onlyHosts(_ *giver, args []string) ([]string, error) { return args, nil }

func retryCommand() *cobra.Command {
	return orderCommand(&cobra.Command{
		Use:   "retry HOST...",
		Short: "Have a host try its failed version again, once the rollout admits it",
		Long: `Retry has the host run holdfast retry: it forgets that its newest version failed, and
repeats a change that it had undone. A halted rollout stays halted until you resume it.`,
		Example: "  holdfast-fleet retry edge-12 --wait --data ./fleet",
	}, fleet.Retry, onlyHosts)
}

func holdCommand() *cobra.Command {
	return orderCommand(&cobra.Command{
		Use:     "hold HOST...",
		Short:   "Have a host take no new release in waves; revocations still apply",
		Example: "  holdfast-fleet hold --label customer=acme --data ./fleet",
	}, fleet.Hold, onlyHosts)
}

func unholdCommand() *cobra.Command {
	return orderCommand(&cobra.Command{
		Use:     "unhold HOST...",
		Short:   "End a hold",
		Example: "  holdfast-fleet unhold edge-12 --data ./fleet",
	}, fleet.Unhold, onlyHosts)
}

func setCommand() *cobra.Command {
	var asked, files []string
	cmd := &cobra.Command{
		Use:   "set HOST... {KEY=VALUE... | --secret KEY} --key FILE",
		Short: "Change a host's values and secrets",
		Long: `Set has the host run holdfast set, which undoes a value that breaks it. All of one order
stands or is undone together. Values and secrets are encrypted to the host, and the server
sees only their keys.

A secret does not belong on a command line. --secret KEY reads one from standard input, or
asks for it.`,
		Example: "  holdfast-fleet set edge-12 DOMAIN=example.org --key release.key --wait --data ./fleet\n" +
			"  holdfast-fleet set edge-12 --secret API_TOKEN --key release.key --data ./fleet <token.txt",
	}
	cmd.Flags().StringArrayVar(&asked, "secret", nil, "read the secret `KEY` from standard input")
	cmd.Flags().StringArrayVar(&files, "secret-file", nil, "read a secret from a file, as `KEY=FILE`; may be repeated")
	return orderCommand(cmd, fleet.Set, func(g *giver, args []string) ([]string, error) {
		first := slices.IndexFunc(args, func(arg string) bool { return strings.Contains(arg, "=") })
		if first < 0 {
			first = len(args)
		}
		if err := g.addValues(args[first:]); err != nil {
			return nil, err
		}
		if err := g.addSecrets(asked, files); err != nil {
			return nil, err
		}
		if g.payload.Size() == 0 {
			return nil, usagef("give KEY=VALUE after the hosts, or --secret KEY")
		}
		return args[:first], nil
	})
}

func (g *giver) addValues(args []string) error {
	values, err := parseValues(args)
	if err != nil {
		return err
	}
	g.order.Values = slices.Sorted(maps.Keys(values))
	g.payload.Values = map[string][]byte{}
	for key, value := range values {
		g.payload.Values[key] = []byte(value)
	}
	return nil
}

// parseValues reads KEY=VALUE words, and refuses what no host could store.
func parseValues(args []string) (map[string]string, error) {
	values, err := envfile.ParseArguments(args)
	if err != nil {
		return nil, usagef("among the values, %v", err)
	}
	if _, err := envfile.Set("state.env", nil, values); err != nil {
		return nil, usageError{err}
	}
	return values, nil
}

func (g *giver) addSecrets(asked, files []string) error {
	if len(asked) > 1 {
		return usagef("standard input holds one secret, so give --secret once, and --secret-file for others")
	}
	paths, err := envfile.ParseArguments(files)
	if err != nil {
		return usagef("--secret-file: %v", err)
	}
	keys := slices.Concat(slices.Collect(maps.Keys(paths)), asked)
	for i, key := range keys {
		if !envfile.ValidKey(key) {
			// Not quoted: it may be KEY=VALUE.
			return usagef("--secret takes only a key, of capital letters, digits and _; " +
				"the value comes from standard input")
		}
		if slices.Contains(keys[:i], key) || slices.Contains(g.order.Values, key) {
			return usagef("%s is given twice", key)
		}
	}
	g.order.Secrets = slices.Sorted(slices.Values(keys))
	g.payload.Secrets = map[string][]byte{}
	for key, path := range paths {
		data, err := readPayloadFile(path)
		if err == nil {
			err = prompt.CheckSecret(data)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
		g.payload.Secrets[key] = data
	}
	for _, key := range asked {
		if g.payload.Secrets[key], err = prompt.Secret(g.ctx, key); err != nil {
			return err
		}
	}
	return nil
}

// readPayloadFile takes pipes too, so that a secret can come straight from a password manager.
func readPayloadFile(path string) ([]byte, error) {
	if path == "-" {
		return io.ReadAll(durable.Limit(os.Stdin, "standard input", fleet.PayloadLimit))
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(durable.Limit(f, path, fleet.PayloadLimit))
}

// plainName refuses a flag that was given, and is not the name of a version or a channel.
func plainName(cmd *cobra.Command, flag string) (string, error) {
	name := strings.TrimSpace(cmd.Flag(flag).Value.String())
	if cmd.Flag(flag).Changed && !layout.ValidName(name) {
		return "", usagef("--%s needs a name of letters, digits and . _ + ~ -", flag)
	}
	return name, nil
}

func rollbackCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rollback HOST... --key FILE",
		Short: "Roll a host back from the version that it runs",
		Long: `Rollback has the host run holdfast-rollback. The order names the version that the host
last reported, and does nothing if the host has gone on to another by then.`,
		Example: "  holdfast-fleet rollback edge-12 --key release.key --wait --data ./fleet",
	}
	cmd.Flags().String("from", "", "only if the host runs `VERSION`")
	return orderCommand(cmd, fleet.Rollback, func(g *giver, args []string) (hosts []string, err error) {
		g.order.Version, err = plainName(cmd, "from")
		return args, err
	})
}

func dataCommand() *cobra.Command {
	restore := orderCommand(&cobra.Command{
		Use:     "restore HOST... ID [COPY] --key FILE",
		Short:   "Have a host set its data aside, and put the snapshot or another copy in its place",
		Example: "  holdfast-fleet data restore edge-12 db --key release.key --wait --data ./fleet",
	}, fleet.DataRestore, parseData)
	remove := orderCommand(&cobra.Command{
		Use:     "remove HOST... ID COPY --key FILE",
		Short:   "Have a host delete a snapshot or a set-aside copy",
		Example: "  holdfast-fleet data remove edge-12 db 4 --key release.key --wait --data ./fleet",
	}, fleet.DataRemove, parseData)
	return parent("data", "Restore and remove a host's copies of data", restore, remove)
}

// parseData reads from the end, since any number of hosts come first.
func parseData(g *giver, args []string) ([]string, error) {
	const wanted = `COPY is "snapshot" or a number, as the host's findings and events give it`
	hasCopy := false
	if len(args) > 0 {
		last := strings.TrimSpace(args[len(args)-1])
		number, err := strconv.Atoi(last)
		if err == nil && number < 1 {
			return nil, usagef(wanted)
		}
		hasCopy = err == nil || strings.EqualFold(last, fleet.CopyName(0))
		if hasCopy {
			g.order.Copy = number
			args = args[:len(args)-1]
		}
	}
	if g.order.Kind == fleet.DataRemove && !hasCopy {
		return nil, usagef("end with ID and COPY; " + wanted)
	}
	if len(args) == 0 || args[len(args)-1] == "" {
		return nil, usagef("give the ID of the data surface, or its directory, after the hosts")
	}
	g.order.Data = args[len(args)-1]
	return args[:len(args)-1], nil
}

func moveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "move HOST... --channel CHANNEL --key FILE",
		Short:   "Have a host follow another channel",
		Example: "  holdfast-fleet move --label customer=acme --channel acme --key release.key --data ./fleet",
	}
	cmd.Flags().String("channel", "", "the `CHANNEL` to follow, which must be in the feed")
	_ = cmd.MarkFlagRequired("channel") // it fails only for a flag that does not exist
	return orderCommand(cmd, fleet.Move, func(g *giver, args []string) (hosts []string, err error) {
		g.order.Channel, err = plainName(cmd, "channel")
		return args, err
	})
}

func grantCommand() *cobra.Command {
	return orderCommand(&cobra.Command{
		Use:   "grant HOST... FILE --key FILE",
		Short: "Give a host an identity, with which it reads a release's secrets",
		Long: `Grant encrypts the age identity in FILE, or on standard input if FILE is -, to the host,
which keeps it in /etc/holdfast/identities. The host can then open every file that was ever
encrypted to that identity.`,
		Example: "  holdfast-fleet grant edge-12 shop.key --key release.key --wait --data ./fleet",
		Args:    cobra.MinimumNArgs(1),
	}, fleet.Grant, func(g *giver, args []string) (hosts []string, err error) {
		path := args[len(args)-1]
		if g.payload.Identities, err = readPayloadFile(path); err != nil {
			return nil, err
		}
		var identities secret.Identities
		if err := identities.Parse(path, g.payload.Identities); err != nil {
			return nil, err
		}
		g.order.Identities = identities.Recipients
		return args[:len(args)-1], nil
	})
}

func whyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "why HOST... --key FILE",
		Short: "Have a host send the evidence of its last failure, and show it",
		Long: `Why waits for the host, and prints what holdfast why would there. The server keeps the
evidence, and shows it to every token. With --wait=false, see it later with holdfast-fleet host.`,
		Example: "  holdfast-fleet why edge-12 --key release.key --data ./fleet",
	}
	cmd.Flags().String("version", "", "that of the last failure of `VERSION`")
	return orderCommand(cmd, fleet.Why, func(g *giver, args []string) (hosts []string, err error) {
		g.order.Version, err = plainName(cmd, "version")
		return args, err
	})
}
