package render

import (
	"errors"
	"io/fs"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/base/textfile"
)

// Setting is one kernel parameter. Key is in dotted form, where a slash stands
// for a dot in a name, and Value's words are separated by single spaces.
type Setting struct{ Key, Value string }

// Path returns the parameter's file, relative to /proc/sys.
func (s Setting) Path() string { return swapSeparators(s.Key) }

// namesOneParameter reports whether the key is a plain name, and not a pattern or one whose failure is to be ignored.
func (s Setting) namesOneParameter() bool {
	return fs.ValidPath(s.Path()) && !strings.ContainsAny(s.Key, " *?[\x00") && s.Key[0] != '-'
}

// Sysctl reads `key = value` lines as sysctl.conf has them, and refuses a key
// that is not under the scope. The last line for a key wins.
func Sysctl(name, scope string, data []byte) ([]Setting, error) {
	const sizeLimit = 1 << 20
	if len(data) > sizeLimit {
		return nil, &durable.LimitError{Name: name + ", as kernel settings,", Limit: sizeLimit}
	}
	var (
		settings []Setting
		faults   []error
		index    = map[string]int{}
		number   int
	)
	scope = strings.TrimSuffix(dotted(scope), ".")
	for line := range strings.Lines(textfile.TrimBOM(string(data))) {
		number++
		line = strings.Join(strings.Fields(line), " ")
		line, _, _ = strings.Cut(line, " #")
		if line == "" || line[0] == '#' || line[0] == ';' || len(faults) >= faultLimit {
			continue
		}
		key, value, found := strings.Cut(line, "=")
		s := Setting{dotted(strings.TrimSpace(key)), strings.TrimSpace(value)}
		i, again := index[s.Key]
		switch {
		case !found || !s.namesOneParameter():
			err := errorAt(name, number, "expected key = value")
			faults = append(faults, report.Hint(err, "name each key in full, with no pattern and no - before it"))
		case !strings.HasPrefix(s.Key+".", scope+"."):
			err := errorAt(name, number, "the key is outside the scope %s", scope)
			faults = append(faults, report.Hint(err, "widen the scope, or give the key a surface of its own"))
		case again:
			settings[i] = s
		default:
			index[s.Key] = len(settings)
			settings = append(settings, s)
		}
	}
	if faults != nil {
		return nil, errors.Join(faults...)
	}
	return settings, nil
}

// dotted follows sysctl: a key whose first separator is a slash is a path.
func dotted(key string) string {
	if i := strings.IndexAny(key, "./"); i >= 0 && key[i] == '/' {
		return swapSeparators(key)
	}
	return key
}

func swapSeparators(key string) string { return strings.NewReplacer(".", "/", "/", ".").Replace(key) }
