package jinja

import (
	"encoding/hex"
	"fmt"
	"net/netip"
	"strings"
)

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
			} else if a.given(1) && !isText(a.values[1]) && !is[*List](a.values[1]) {
				m.refuse("a list of schemes that is no list")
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
