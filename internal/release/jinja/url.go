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
		}
		if d, ok := v.(*Dict); ok {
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
		rest := m.replace(a.text(0), "+", " ", -1)
		for rest != "" {
			m.spend(1)
			text, after, found := strings.Cut(rest, "%")
			b.write(text)
			rest = after
			char, err := hex.DecodeString(after[:min(2, len(after))])
			if err == nil && len(char) == 1 {
				b.write(string(char))
				rest = after[2:]
			} else if found {
				b.write("%")
			}
		}
		return str(m.needUTF8(b.String()))
	})
	filters.add("urlsplit", "_ query?", func(m *machine, a bound) Value {
		parts := m.splitURL(a.values[0])
		port := parts.named("port")
		number, _ := asInt(port)
		if isText(port) || is[bigInt](port) || number > 65535 {
			m.fail("the port must be a number up to 65535")
		}
		if a.flag(1) {
			return m.needItem(parts, a.values[1])
		}
		return parts
	})
	tests.add("uri", "_ schemes?", func(m *machine, a bound) Value { return Bool(m.uriParts(a) != nil) })
	tests.add("url", "_ schemes?", func(m *machine, a bound) Value {
		parts := m.uriParts(a)
		if parts == nil {
			return Bool(false)
		}
		return Bool(m.truth(parts.named("netloc")) || parts.named("scheme") == str("file"))
	})
	addTest("urn", func(m *machine, v Value) bool {
		return !isStrictUndefined(v) && m.splitURL(v).named("scheme") == str("urn")
	})
}

// uriParts splits the input of a test. It returns nil if that is undefined, or has none of the schemes that are given.
func (m *machine) uriParts(a bound) *Dict {
	if isStrictUndefined(a.values[0]) {
		return nil
	}
	parts := m.splitURL(a.values[0])
	schemes := a.values[1]
	if a.given(1) && !isText(schemes) && !is[*List](schemes) {
		m.refuse("a list of schemes that is no list")
	}
	if a.flag(1) && !m.contains(schemes, parts.named("scheme")) {
		return nil
	}
	return parts
}

func (m *machine) urlQuote(s string, inQuery bool) string {
	b := m.builder()
	b.escaped(s, func(r rune) string {
		if strings.ContainsRune(alphanumeric+"_.-~", r) || (r == '/' && !inQuery) {
			return ""
		}
		if r == ' ' && inQuery {
			return "+"
		}
		m.spend(3)
		return "%" + strings.ReplaceAll(fmt.Sprintf("% X", string(r)), " ", "%")
	})
	return b.String()
}

// The groups of a URL are its scheme, netloc, path, query and fragment.
const urlPattern = `(?s)(?:([A-Za-z][A-Za-z0-9+.-]*):)?(?://([^/?#]*))?([^?#]*)(?:\?([^#]*))?(?:#(.*))?`

// splitURL is Python's urlsplit, which decodes nothing. A port that is no number stays text.
func (m *machine) splitURL(v Value) *Dict {
	m.needDefinedOrLenient(v)
	if !isText(v) {
		m.refuse("a URL that is not text")
	}
	s := m.substitute(m.pattern(`\A[\x00- ]+|[\t\r\n]`, 0), m.text(v), "")
	search := m.search(m.pattern(urlPattern, 0), s)
	search.AtStart(false)
	group := func(n int) string {
		text, _ := search.Group(n)
		return text
	}
	netloc := m.needASCII(group(2))
	login, address, hasLogin := cutLast(netloc, "@")
	user, password, hasPassword := strings.Cut(login, ":")
	host, port, _ := strings.Cut(address, ":")
	if strings.ContainsAny(netloc, "[]") {
		var ok bool
		host, port, ok = cutIPv6(address)
		if !ok || strings.ContainsAny(login, "[]") {
			m.refuse("a URL with brackets around anything but an IPv6 address")
		}
	}
	name, _, _ := strings.Cut(host, "%")
	hostname := strings.ToLower(name) + host[len(name):] // a zone keeps its case
	var number Value = str(port)
	if port == "" {
		number = None{}
	} else if strings.Trim(port, "0123456789") == "" {
		number = m.needAnyInt(number)
	}
	parts := m.dict()
	m.set(parts, str("fragment"), str(group(5)))
	m.set(parts, str("hostname"), textOrNone(hostname, host != ""))
	m.set(parts, str("netloc"), str(netloc))
	m.set(parts, str("password"), textOrNone(password, hasPassword))
	m.set(parts, str("path"), str(group(3)))
	m.set(parts, str("port"), number)
	m.set(parts, str("query"), str(group(4)))
	m.set(parts, str("scheme"), str(strings.ToLower(group(1))))
	m.set(parts, str("username"), textOrNone(user, hasLogin))
	return parts
}

// cutIPv6 splits an address of the form [IPV6] or [IPV6]:PORT.
func cutIPv6(address string) (host, port string, ok bool) {
	inside, opened := strings.CutPrefix(address, "[")
	host, after, closed := strings.Cut(inside, "]")
	port, hasPort := strings.CutPrefix(after, ":")
	if !opened || !closed || (after != "" && !hasPort) {
		return "", "", false
	}
	ip, err := netip.ParseAddr(host)
	return host, port, err == nil && ip.Is6()
}

func textOrNone(s string, present bool) Value {
	if !present {
		return None{}
	}
	return str(s)
}
