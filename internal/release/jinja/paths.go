package jinja

import (
	"path"
	"strings"
)

func addPathFilters() {
	filters.addUnsupported("realpath fileglob")
	filters.add("expanduser", "_", func(m *machine, a bound) Value {
		if strings.HasPrefix(a.text(0), "~") {
			m.refuse("a home directory")
		}
		return a.values[0]
	})
	filters.add("expandvars", "_", func(m *machine, a bound) Value {
		if strings.Contains(a.text(0), "$") {
			m.refuse("a variable of the environment")
		}
		return a.values[0]
	})
	filters.add("basename", "_", func(_ *machine, a bound) Value {
		_, name := splitPath(a.text(0), "/")
		return str(name)
	})
	filters.add("dirname", "_", func(_ *machine, a bound) Value {
		dir, _ := splitPath(a.text(0), "/")
		return str(dir)
	})
	filters.add("win_basename", "_", func(m *machine, a bound) Value {
		_, name := splitPath(a.text(0)[len(m.drive(a.text(0))):], `/\`)
		return str(name)
	})
	filters.add("win_dirname", "_", func(m *machine, a bound) Value {
		drive := m.drive(a.text(0))
		dir, _ := splitPath(a.text(0)[len(drive):], `/\`)
		return m.str(drive + dir)
	})
	filters.add("win_splitdrive", "_", func(m *machine, a bound) Value {
		drive := m.drive(a.text(0))
		return m.tuple(str(drive), str(a.text(0)[len(drive):]))
	})
	filters.add("splitext", "_", func(m *machine, a bound) Value {
		_, name := splitPath(a.text(0), "/")
		extension := path.Ext(strings.TrimLeft(name, "."))
		root := strings.TrimSuffix(a.text(0), extension)
		return m.tuple(withClassOf(a.values[0], str(root)), withClassOf(a.values[0], str(extension)))
	})
	filters.add("path_join", "_", pathJoin)
	filters.add("relpath", "_ start?", relativePath)
}

// splitPath is Python's os.path.split, which cleans nothing.
func splitPath(s, separators string) (dir, name string) {
	i := strings.LastIndexAny(s, separators) + 1
	dir = strings.TrimRight(s[:i], separators)
	if dir == "" {
		dir = s[:i]
	}
	return dir, s[i:]
}

// drive returns the C: or the \\host\share that a Windows path starts with.
func (m *machine) drive(s string) string {
	search := m.search(m.pattern(`(?s)([\\/]{2}(?:\?[\\/][Uu][Nn][Cc][\\/])?[^\\/]*(?:[\\/][^\\/]*)?|.:)?`, 0), s)
	search.AtStart(false)
	drive, _ := search.Group(1)
	return drive
}

func pathJoin(m *machine, a bound) Value {
	if isText(a.values[0]) {
		return a.values[0]
	}
	if !isSequence(a.values[0]) || m.length(a.values[0]) == 0 {
		panic(m.mismatch(a.values[0], "text or a list of at least one"))
	}
	b := m.builder()
	for _, part := range m.items(a.values[0]) {
		m.refuseMarkup(part)
		if strings.HasPrefix(m.needText(part), "/") {
			b = m.builder()
		}
		if b.String() != "" && !strings.HasSuffix(b.String(), "/") {
			b.write("/")
		}
		b.write(m.text(part))
	}
	return str(b.String())
}

func relativePath(m *machine, a bound) Value {
	if !path.IsAbs(a.text(0)) || !a.given(1) || !path.IsAbs(a.text(1)) {
		m.refuse("a path that depends on the working directory")
	}
	m.reserve(len(a.text(0))+len(a.text(1)), 4)
	to := strings.TrimSuffix(path.Clean(a.text(0)), "/") + "/"
	from := strings.TrimSuffix(path.Clean(a.text(1)), "/") + "/"
	shared := 0
	for i := 0; i < min(len(to), len(from)) && to[i] == from[i]; i++ {
		if to[i] == '/' {
			shared = i + 1
		}
	}
	up := strings.Repeat("../", strings.Count(from[shared:], "/"))
	return str(path.Clean(up + to[shared:]))
}
