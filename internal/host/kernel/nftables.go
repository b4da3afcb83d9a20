// Package kernel reads and sets nftables tables and kernel settings.
package kernel

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
)

// ListTable returns the live nftables table named by scope ("inet app"), without
// its counters, or "" if there is none.
func ListTable(ctx context.Context, scope string, hide func(string) string) (string, error) {
	list := proc.Command{
		Args: append([]string{"nft", "--stateless", "list", "table"}, strings.Fields(scope)...),
		Env:  []string{"LC_ALL=C"},
	}
	out, err := list.Output(ctx)
	if proc.ExitCode(err) == 1 && strings.Contains(err.Error(), "No such file or directory") {
		return "", nil
	}
	if err != nil {
		return "", fmt.Errorf("list the nftables table %s: %w", scope, proc.HideOutput(err, hide))
	}
	return string(out), nil
}

// SplitListing separates a table's rules from the elements of its dynamic sets,
// which traffic and other programs may add to. Of those elements it returns the
// ones that never expire, sorted, each as "SET ELEMENT".
func SplitListing(listing string) (rules string, lasting []string) {
	var out strings.Builder
	var set string
	var dynamic, expiring, inElements bool
	for line := range strings.Lines(listing) {
		text := strings.TrimSpace(line)
		switch {
		case inElements || (dynamic && strings.HasPrefix(text, "elements = {")):
			inElements = !strings.HasSuffix(text, "}")
			for element := range strings.SplitSeq(strings.TrimPrefix(text, "elements = {"), ",") {
				element = strings.Trim(element, " }")
				if element != "" && !expiring && !strings.Contains(element, " timeout ") {
					lasting = append(lasting, set+element)
				}
			}
			continue
		case strings.HasPrefix(text, "flags "):
			dynamic = dynamic || strings.Contains(text, "dynamic") || strings.Contains(text, "timeout")
		case strings.HasPrefix(text, "timeout "):
			dynamic, expiring = true, true
		case strings.HasSuffix(text, "{"):
			set = strings.TrimSuffix(text, "{")
			dynamic = false
			expiring = false
		}
		out.WriteString(line)
	}
	slices.Sort(lasting)
	return out.String(), lasting
}

// TableScript returns a script that replaces a table with rules in one
// transaction. Older nftables has no "destroy", so the table is added first.
// It all stands on the first line, so that errors give the rules' own line numbers.
func TableScript(scope, rules string) string {
	return fmt.Sprintf("add table %s; delete table %[1]s; %s\n", scope, rules)
}

// LoadTable runs a TableScript or, with check, only has the kernel judge it.
func LoadTable(ctx context.Context, script string, check bool, hide func(string) string) error {
	args := []string{"nft", "--file", "-"}
	if check {
		args = []string{"nft", "--check", "--file", "-"}
	}
	load := proc.Command{Args: args, Stdin: strings.NewReader(script)}
	if err := load.Run(ctx); err != nil {
		return report.BlameRelease(fmt.Errorf("nft refused the rules: %w", proc.HideOutput(err, hide)))
	}
	return nil
}
