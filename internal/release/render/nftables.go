package render

import (
	"bytes"
	"errors"
	"slices"
	"strings"

	"holdfast/internal/base/report"
	"holdfast/internal/base/textfile"
)

// CheckNftables refuses rules that reach outside the table that scope names,
// as "FAMILY TABLE". Only a top-level statement can name a table, so each must
// name that one or define a variable; what is inside braces is for nft to judge.
func CheckNftables(name, scope string, rules []byte) error {
	rules = NftablesText(rules)
	const wordLimit = 16 // a statement names its table in its first few words
	var (
		faults       []error
		words        []string
		start, depth int
		declared     bool
	)
	text := string(rules) + "\n"
	line := lines{data: rules}
	for i := 0; i < len(text) && len(faults) < faultLimit; {
		n := nftToken(text[i:])
		if n < 0 {
			return errorAt(name, lineAt(rules, i), "a quote is never closed")
		}
		token := text[i : i+n]
		endsStatement := token == "\n" || token == ";"
		switch {
		case token == "include":
			err := errorAt(name, lineAt(rules, i), "include could reach outside the table %s", scope)
			return report.Hint(err, "put the rules in this file")
		case token == "}" && depth == 0:
			return errorAt(name, lineAt(rules, i), "this } closes nothing")
		case token == "}":
			depth--
		case depth == 0 && endsStatement && words != nil:
			if tableOf(words) == scope {
				declared = true
			} else if !slices.Contains([]string{"define", "redefine", "undefine"}, words[0]) {
				faults = append(faults, outsideTable(name, line.at(start), scope))
			}
			words = nil
		case token == "{":
			depth++
			fallthrough
		case depth == 0 && !strings.ContainsAny(token[:1], " \t\n;#\\"):
			if words == nil {
				start = i
			}
			if len(words) < wordLimit {
				words = append(words, token)
			}
		}
		i += n
	}
	if depth > 0 {
		faults = append(faults, errorAt(name, lineAt(rules, start), "a { of this statement is never closed"))
	} else if !declared && faults == nil {
		faults = append(faults, errorAt(name, 1, "the rules do not declare the table %s", scope))
	}
	return errors.Join(faults...)
}

func outsideTable(name string, line int, scope string) error {
	const hint = "keep every rule inside `table %s { ... }`; " +
		"holdfast replaces that table itself, so no flush ruleset is needed"
	return report.Hint(errorAt(name, line, "this statement reaches outside the table %s", scope), hint, scope)
}

// NftablesText returns rules as nft reads them, with no byte-order mark and with Unix line ends.
func NftablesText(rules []byte) []byte {
	return bytes.ReplaceAll(textfile.TrimBOM(rules), []byte("\r\n"), []byte("\n"))
}

// nftToken returns the length of the token that text starts with, or -1 for a
// quote with no end. The text ends in a newline. nft's strings have no escapes.
func nftToken(text string) int {
	switch {
	case text[0] == '#':
		return strings.IndexByte(text, '\n')
	case text[0] == '"':
		if n := strings.IndexByte(text[1:], '"'); n >= 0 {
			return n + 2
		}
		return -1
	case strings.HasPrefix(text, "\\\n") && len(text) > 2:
		return 2
	}
	return max(1, strings.IndexAny(text, " \t\n;#\"{}\\"))
}

// nftObjects are the words, other than ct, for a table and for what a table holds.
var nftObjects = []string{
	"table", "chain", "rule", "set", "map", "element", "flowtable", "counter", "quota", "limit", "secmark", "synproxy",
}

// tableOf returns the table that a statement of the form [VERB] OBJECT [FAMILY] TABLE works on.
func tableOf(words []string) string {
	take := func(among ...string) string {
		if len(words) == 0 || !slices.Contains(among, words[0]) {
			return ""
		}
		word := words[0]
		words = words[1:]
		return word
	}
	take("add", "create", "insert", "replace", "flush", "delete", "destroy")
	if take("ct") != "" {
		take("helper", "timeout", "expectation")
	} else if take(nftObjects...) == "" {
		return ""
	}
	family := take("ip", "ip6", "inet", "arp", "bridge", "netdev")
	if family == "" {
		family = "ip"
	}
	// A handle names a table by its number, which could be any table's.
	if len(words) == 0 || words[0] == "handle" {
		return ""
	}
	return family + " " + words[0]
}
