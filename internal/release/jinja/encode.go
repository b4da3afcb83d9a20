package jinja

import (
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha3"
	"crypto/sha512"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"hash"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

func addEncodingFilters() {
	filters.add("b64encode", "_ encoding?", func(m *machine, a bound) Value {
		data := []byte(a.printed(0))
		m.reserve(len(data), 6)
		if m.isUTF16(a.textOr(1, "utf-8")) {
			units := utf16.Encode([]rune(m.needUTF8(a.printed(0))))
			data, _ = binary.Append(nil, binary.LittleEndian, units)
		}
		return str(base64.StdEncoding.EncodeToString(data))
	})
	filters.add("b64decode", "_ encoding?", func(m *machine, a bound) Value {
		data := m.fromBase64(a.printed(0))
		if !m.isUTF16(a.textOr(1, "utf-8")) {
			return str(data)
		}
		units := make([]uint16, len(data)/2)
		_, _ = binary.Decode(data, binary.LittleEndian, units) // they fit
		text := string(utf16.Decode(units))
		if len(data)%2 != 0 || strings.ContainsRune(text, utf8.RuneError) {
			m.refuse("data that is not UTF-16")
		}
		return m.str(text)
	})
	filters.add("hash", "_ hashtype?", func(m *machine, a bound) Value {
		return m.hexDigest(a.textOr(1, "sha1"), a.printed(0))
	})
	filters.add("md5", "_", func(m *machine, a bound) Value { return m.hexDigest("md5", a.printed(0)) })
	filters.add("sha1 checksum", "_", func(m *machine, a bound) Value { return m.hexDigest("sha1", a.printed(0)) })
	filters.add("password_hash", "_ hashtype? salt? salt_size? rounds?", passwordHash)
	filters.add("to_uuid", "_ namespace?", func(m *machine, a bound) Value {
		const ansibleNamespace = "361E6D51-FAEC-444A-9079-341386DA8E2E"
		digits := strings.Trim(a.textOr(1, ansibleNamespace), "{}")
		digits = strings.TrimPrefix(digits, "urn:uuid:")
		space, err := hex.DecodeString(strings.ReplaceAll(digits, "-", ""))
		if err != nil || len(space) != 16 {
			m.fail("the namespace must be a UUID")
		}
		id := m.digest("sha1", string(space), m.needUTF8(a.printed(0)))
		id[6] = id[6]&0x0f | 0x50 // the version
		id[8] = id[8]&0x3f | 0x80 // the variant
		return m.str(fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:16]))
	})
	filters.add("quote", "_", func(m *machine, a bound) Value {
		s := a.printed(0)
		if is[None](a.values[0]) {
			s = ""
		}
		if s != "" && strings.Trim(s, alphanumeric+"_@%+=:,./-") == "" {
			return m.softText(a.values[0])
		}
		if is[markup](a.values[0]) {
			m.refuse("quoting the result of escape, safe or tojson")
		}
		return m.str("'" + m.replace(s, "'", `'"'"'`, -1) + "'")
	})
}

const alphanumeric = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"

func (m *machine) isUTF16(encoding string) bool {
	name := strings.ToLower(encoding)
	name = strings.ReplaceAll(name, "-", "")
	name = strings.ReplaceAll(name, "_", "")
	if name != "utf8" && name != "utf16le" {
		m.refuse("an encoding other than utf-8 and utf-16-le")
	}
	return name == "utf16le"
}

// fromBase64 skips other characters and stops after the padding, as Python does.
func (m *machine) fromBase64(s string) []byte {
	m.spend(len(s) / 4)
	m.reserve(len(s), 3)
	digits := make([]byte, 0, len(s))
	pads := 0
	for i := 0; i < len(s) && len(digits)%4+pads < 4; i++ {
		if s[i] == '=' && len(digits)%4 >= 2 {
			pads++
		} else if strings.IndexByte(alphanumeric+"+/", s[i]) >= 0 {
			digits = append(digits, s[i])
			pads = 0
		}
	}
	data, err := base64.RawStdEncoding.AppendDecode(nil, digits)
	if err != nil || (len(digits)+pads)%4 != 0 {
		m.fail("the text is not base64")
	}
	return data
}

func (m *machine) hasher(name string) hash.Hash {
	switch strings.ToLower(name) {
	case "md5":
		return md5.New()
	case "sha1", "sha-1":
		return sha1.New()
	case "sha224":
		return sha256.New224()
	case "sha256", "sha-256":
		return sha256.New()
	case "sha384":
		return sha512.New384()
	case "sha512", "sha-512":
		return sha512.New()
	case "sha3_256":
		return sha3.New256()
	case "sha3_512":
		return sha3.New512()
	}
	m.refuse("a hash other than md5, sha1, sha224, sha256, sha384, sha512, sha3_256 and sha3_512")
	return nil
}

func (m *machine) digest(name string, parts ...string) []byte {
	h := m.hasher(name)
	m.spend(6)
	for _, part := range parts {
		m.scan(part)
		h.Write([]byte(part))
	}
	return h.Sum(nil)
}

func (m *machine) hexDigest(name, s string) Value {
	return m.str(hex.EncodeToString(m.digest(name, s)))
}
