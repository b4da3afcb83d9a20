package apt

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/proc"
	"holdfast/internal/host/apt/footprint"
)

// keepingDpkgWhole calls putBack, which may rewrite dpkg's diversions and stat overrides,
// and then makes the host agree with them.
func keepingDpkgWhole(ctx context.Context, putBack func() error) error {
	ended := readDiversions()
	err := putBack()
	remaining := readDiversions()
	maps.DeleteFunc(ended, func(path, _ string) bool { return remaining[path] != "" })
	for path, divertedTo := range ended {
		// It may lie in a directory that was not compared.
		if !durable.Present(path) && durable.Present(divertedTo) {
			err = errors.Join(err, durable.Move(divertedTo, path))
		}
	}
	return errors.Join(err, dropOrphanedOverrides(ctx))
}

// readDiversions returns where each diverted path is diverted to.
func readDiversions() map[string]string { return divertedFrom("") }

// divertedFrom is readDiversions without the diversions that one package has made, which do not apply to its own files.
func divertedFrom(name string) map[string]string {
	text, _ := readText(footprint.Diversions) // dpkg reports a file that cannot be read
	all := map[string]string{}
	for lines := range slices.Chunk(strings.Split(text, "\n"), 3) { // PATH, DIVERTED-TO and PACKAGE
		if len(lines) == 3 && lines[2] != name {
			all[lines[0]] = lines[1]
		}
	}
	return all
}

// dropOrphanedOverrides removes the stat overrides that name an account which is gone. dpkg would refuse all work.
func dropOrphanedOverrides(ctx context.Context) error {
	text, err := readText(footprint.StatOverrides)
	if err != nil {
		return err
	}
	known := map[[2]string]bool{}
	isGone := func(database, name string) bool {
		key := [2]string{database, name}
		if _, asked := known[key]; !asked {
			known[key] = name == "root" || name[0] == '#' || !lacksAccount(ctx, database, name)
		}
		return !known[key]
	}
	var kept strings.Builder
	for line := range strings.Lines(text) {
		words := strings.Fields(line) // USER GROUP MODE PATH
		if len(words) < 4 || (!isGone("passwd", words[0]) && !isGone("group", words[1])) {
			kept.WriteString(line)
		}
	}
	if kept.Len() == len(text) {
		return nil
	}
	return durable.WriteFile(footprint.StatOverrides, []byte(kept.String()), 0o644)
}

// lacksAccount reports whether a database of accounts, "passwd" or "group", is known not to have a name.
func lacksAccount(ctx context.Context, database, name string) bool {
	const notFound = 2
	return proc.ExitCode(command(queryTimeout, "getent", database, "--", name).Run(ctx)) == notFound
}
