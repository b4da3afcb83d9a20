package main

import (
	"unicode/utf8"

	"holdfast/internal/base/durable"
	"holdfast/internal/feed/fleet"
)

// firstValuesLimit leaves an invitation room for its certificates.
const firstValuesLimit = 16 << 10

func parseFirstValues(args []string) (map[string]string, error) {
	size := 0
	for _, arg := range args {
		size += len(arg)
		if !utf8.ValidString(arg) {
			return nil, usagef("--set takes only UTF-8 text")
		}
	}
	if size > firstValuesLimit {
		return nil, &durable.LimitError{Name: "the sum of the values", Limit: firstValuesLimit}
	}
	return parseValues(args)
}

// withValues gives an invitation the operator's values, and no others, whatever the server has put there.
func withValues(line string, values map[string]string) (string, error) {
	i, err := fleet.ParseInvitation(line)
	if err != nil {
		return "", err
	}
	i.Values = values
	line = i.Line()
	if len(line) >= fleet.InvitationLimit {
		return "", &durable.LimitError{Name: "the invitation with its values", Limit: fleet.InvitationLimit}
	}
	return line, nil
}
