package jinja

import (
	"encoding/hex"
	"fmt"
	"net/netip"
	"path"
	"strings"
)

func addPathFilters() {
	filters.lacks("realpath fileglob")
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
		return m.tuple(like(a.values[0], str(strings.TrimSuffix(a.text(0), extension))), like(a.values[0], str(extension)))
	})
	filters.add("path_join", "_", pathJoin)
	filters.add("relpath", "_ start?", relativePath)
}

// splitPath is Python's os.path.split, which cleans nothing.
func splitPath(s, separators string) (dir, name string) {
	i := strings.LastIndexAny(s, separators) + 1
	dir = strings.TrimRight(s[:i], separators)
	return either(dir == "", s[:i], dir), s[i:]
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
	} else if !isSequence(a.values[0]) || m.length(a.values[0]) == 0 {
		panic(m.mismatch(a.values[0], "text or a list of at least one"))
	}
	b := m.builder()
	for _, part := range m.items(a.values[0]) {
		if m.plain(part); strings.HasPrefix(m.needText(part), "/") {
			b = m.builder()
		}
		b.write(either(b.String() == "" || strings.HasSuffix(b.String(), "/"), "", "/"), m.text(part))
	}
	return str(b.String())
}

func relativePath(m *machine, a bound) Value {
	if !path.IsAbs(a.text(0)) || !a.given(1) || !path.IsAbs(a.text(1)) {
		m.refuse("a path that depends on the working directory")
	}
	m.reserve(len(a.text(0))+len(a.text(1)), 4)
	to, from := strings.TrimSuffix(path.Clean(a.text(0)), "/")+"/", strings.TrimSuffix(path.Clean(a.text(1)), "/")+"/"
	shared := 0
	for i := 0; i < min(len(to), len(from)) && to[i] == from[i]; i++ {
		shared = either(to[i] == '/', i+1, shared)
	}
	return str(path.Clean(strings.Repeat("../", strings.Count(from[shared:], "/")) + to[shared:]))
}

func addURLBuiltins() {
	filters.add("urlencode", "_", func(m *machine, a bound) Value {
		v := a.values[0]
		if _, sized := m.size(v); isText(v) || !sized {
			return str(m.urlQuote(m.text(v), false))
		} else if d, ok := v.(*Dict); ok {
			v = view{d, "items"}
		}
		return m.join(m.items(v), "&", func(item Value) string {
			pair := m.unpack(item, 2)
			return m.urlQuote(m.text(pair[0]), true) + "=" + m.urlQuote(m.text(pair[1]), true)
		})
	})
	filters.add("urldecode", "_ *", func(m *machine, a bound) Value {
		if len(a.rest) > 0 {
			m.refuse("an encoding")
		}
		b := m.builder()
		for rest := m.replace(a.text(0), "+", " ", -1); rest != ""; {
			m.spend(1)
			text, after, found := strings.Cut(rest, "%")
			if char, err := hex.DecodeString(after[:min(2, len(after))]); err == nil && len(char) == 1 {
				b.write(text, string(char))
				rest = after[2:]
			} else {
				b.write(text, either(found, "%", ""))
				rest = after
			}
		}
		return str(m.valid(b.String()))
	})
	filters.add("urlsplit", "_ query?", func(m *machine, a bound) Value {
		parts := m.splitURL(a.values[0])
		if port := parts.named("port"); isText(port) || is[bigInt](port) || is[Int](port) && port.(Int) > 65535 {
			m.fail("the port must be a number up to 65535")
		}
		if a.flag(1) {
			return m.needItem(parts, a.values[1])
		}
		return parts
	})
	for _, name := range []string{"uri", "url", "urn"} {
		tests.add(name, either(name == "urn", "_", "_ schemes?"), func(m *machine, a bound) Value {
			if is[*undefined](a.values[0]) && !isLenient(a.values[0]) {
				return Bool(false)
			}
			parts := m.splitURL(a.values[0])
			scheme := parts.named("scheme")
			if name == "urn" {
				return Bool(scheme == str("urn"))
			}
			return Bool((!a.flag(1) || m.contains(a.values[1], scheme)) && (name == "uri" || m.truth(parts.named("netloc")) || scheme == str("file")))
		})
	}
}

func (m *machine) urlQuote(s string, inQuery bool) string {
	b := m.builder()
	b.escaped(s, func(r rune) string {
		if strings.ContainsRune(alphanumeric+"_.-~", r) || r == '/' && !inQuery {
			return ""
		} else if r == ' ' && inQuery {
			return "+"
		}
		m.spend(3)
		return "%" + strings.ReplaceAll(fmt.Sprintf("% X", string(r)), " ", "%")
	})
	return b.String()
}

// splitURL is Python's urlsplit, which decodes nothing. A port that is no number stays text.
func (m *machine) splitURL(v Value) *Dict {
	if m.strict(v); !isText(v) {
		m.refuse("a URL that is not text")
	}
	s := m.substitute(m.pattern(`\A[\x00- ]+|[\t\r\n]`, 0), m.text(v), "")
	search := m.search(m.pattern(`(?s)(?:([A-Za-z][A-Za-z0-9+.-]*):)?(?://([^/?#]*))?([^?#]*)(?:\?([^#]*))?(?:#(.*))?`, 0), s)
	search.AtStart(false)
	group := func(n int) string {
		text, _ := search.Group(n)
		return text
	}
	login, address, hasLogin := cut(m.ascii(group(2)), "@", true)
	user, password, hasPassword := strings.Cut(login, ":")
	host, port, _ := strings.Cut(address, ":")
	if strings.ContainsAny(group(2), "[]") {
		inside, after, closed := strings.Cut(strings.TrimPrefix(address, "["), "]")
		host, port = inside, strings.TrimPrefix(after, ":")
		if ip, err := netip.ParseAddr(host); err != nil || !ip.Is6() || !closed || inside == address || port == after && after != "" || strings.ContainsAny(login, "[]") {
			m.refuse("a URL with brackets around anything but an IPv6 address")
		}
	}
	name, zone, zoned := strings.Cut(host, "%")
	var number Value = str(port)
	if port == "" {
		number = None{}
	} else if strings.Trim(port, "0123456789") == "" {
		number = m.needWhole(number)
	}
	optional := func(present bool, s string) Value { return either[Value](present, str(s), None{}) }
	values := []Value{
		str(group(5)), optional(host != "", strings.ToLower(name)+either(zoned, "%", "")+zone), str(group(2)), optional(hasPassword, password),
		str(group(3)), number, str(group(4)), str(strings.ToLower(group(1))), optional(hasLogin, user),
	}
	parts := m.dict()
	for i, key := range strings.Fields("fragment hostname netloc password path port query scheme username") {
		m.set(parts, str(key), values[i])
	}
	return parts
}
