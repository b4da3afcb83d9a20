package syntax

import (
	"slices"
	"strings"
)

// Options are the settings that a #jinja2: header can change.
type Options struct {
	BlockStart, BlockEnd       string
	VariableStart, VariableEnd string
	CommentStart, CommentEnd   string
	Newline                    string
	TrimBlocks, LstripBlocks   bool
	KeepTrailingNewline        bool
	// RawStrings makes a backslash plain text in the quotes inside {{ }}, as it is in a variable. No header sets it.
	RawStrings bool
}

// Defaults returns the settings of Ansible's template module.
func Defaults() Options {
	return Options{
		BlockStart:    "{%",
		BlockEnd:      "%}",
		VariableStart: "{{",
		VariableEnd:   "}}",
		CommentStart:  "{#",
		CommentEnd:    "#}",
		Newline:       "\n",
		TrimBlocks:    true,
	}
}

// otherSettings are the settings of Jinja that a header may not turn on. Ansible ignores a name that is no setting.
const otherSettings = "line_statement_prefix line_comment_prefix autoescape finalize undefined loader extensions " +
	"filters tests globals policies is_async sandboxed"

// Header reads the #jinja2: line that source may start with. It returns the rest, and the line on which that starts.
func Header(source string) (options Options, rest string, line int, err *Error) {
	defer catch(&err)
	options = Defaults()
	header, found := strings.CutPrefix(source, "#jinja2:")
	if !found {
		return options, source, 1, nil
	}
	header, rest, found = strings.Cut(header, "\n")
	if !found {
		refuse(1, "a #jinja2: header with no line after it")
	}
	for pair := range strings.SplitSeq(header, ",") {
		key, value, found := strings.Cut(pair, ":")
		if !found {
			fail(1, "the #jinja2: header needs NAME: VALUE between its commas")
		}
		options.set(strings.TrimSpace(key), strings.TrimSpace(value))
	}
	return options, rest, 2, nil
}

// headerValue reads a value of the header as text, and as a switch.
func headerValue(literal string) (text string, on bool) {
	switch literal {
	case "True", "1":
		return "", true
	case "False", "None", "0":
		return "", false
	}
	if literal == "" || quotedLength(literal) != len(literal) {
		fail(1, "a value in the #jinja2: header must be True, False or quoted text")
	}
	// Python holds any text but the empty one true, and so "False" too.
	text = unescape(literal[1:len(literal)-1], 1)
	return text, text != ""
}

func (o *Options) set(key, literal string) {
	text, on := headerValue(literal)
	switch key {
	case "trim_blocks":
		o.TrimBlocks = on
	case "lstrip_blocks":
		o.LstripBlocks = on
	case "keep_trailing_newline":
		o.KeepTrailingNewline = on
	case "block_start_string":
		o.BlockStart = delimiter(key, text)
	case "block_end_string":
		o.BlockEnd = delimiter(key, text)
	case "variable_start_string":
		o.VariableStart = delimiter(key, text)
	case "variable_end_string":
		o.VariableEnd = delimiter(key, text)
	case "comment_start_string":
		o.CommentStart = delimiter(key, text)
	case "comment_end_string":
		o.CommentEnd = delimiter(key, text)
	case "newline_sequence":
		checkLength(key, text)
		if !slices.Contains([]string{"\n", "\r", "\r\n"}, text) {
			refuse(1, `a newline_sequence other than \n, \r and \r\n`)
		}
		o.Newline = text
	default:
		if on && slices.Contains(strings.Fields(otherSettings), key) {
			refuse(1, key+" in the #jinja2: header")
		}
	}
}

// delimiter returns text if a tag can start or end with it.
func delimiter(key, text string) string {
	checkLength(key, text)
	if strings.ContainsFunc(text, IsSpace) {
		refuse(1, "white space in "+key)
	}
	return text
}

func checkLength(key, text string) {
	if text == "" || len(text) > 16 {
		fail(1, "%s in the #jinja2: header must be quoted text of 1 to 16 bytes", key)
	}
}
