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
		if m.reserve(len(data), 6); m.isUTF16(a.textOr(1, "utf-8")) {
			data, _ = binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune(m.valid(a.printed(0)))))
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
	filters.add("hash", "_ hashtype?", func(m *machine, a bound) Value { return m.hexDigest(a.textOr(1, "sha1"), a.printed(0)) })
	filters.add("md5", "_", func(m *machine, a bound) Value { return m.hexDigest("md5", a.printed(0)) })
	filters.add("sha1 checksum", "_", func(m *machine, a bound) Value { return m.hexDigest("sha1", a.printed(0)) })
	filters.add("password_hash", "_ hashtype? salt? salt_size? rounds?", passwordHash)
	filters.add("to_uuid", "_ namespace?", func(m *machine, a bound) Value {
		digits := strings.TrimPrefix(strings.Trim(a.textOr(1, "361E6D51-FAEC-444A-9079-341386DA8E2E"), "{}"), "urn:uuid:")
		space, err := hex.DecodeString(strings.ReplaceAll(digits, "-", ""))
		if err != nil || len(space) != 16 {
			m.fail("the namespace must be a UUID")
		}
		id := m.digest("sha1", string(space), m.valid(a.printed(0)))
		id[6], id[8] = id[6]&0x0f|0x50, id[8]&0x3f|0x80
		return m.str(fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:16]))
	})
	filters.add("quote", "_", func(m *machine, a bound) Value {
		s := either(is[None](a.values[0]), "", a.printed(0))
		if s != "" && strings.Trim(s, alphanumeric+"_@%+=:,./-") == "" {
			return m.soft(a.values[0])
		} else if is[markup](a.values[0]) {
			m.refuse("quoting the result of escape, safe or tojson")
		}
		return m.str("'" + m.replace(s, "'", `'"'"'`, -1) + "'")
	})
}

const alphanumeric = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"

func (m *machine) isUTF16(encoding string) bool {
	name := strings.Map(func(r rune) rune { return either(r == '-' || r == '_', -1, r) }, strings.ToLower(encoding))
	if name != "utf8" && name != "utf16le" {
		m.refuse("an encoding other than utf-8 and utf-16-le")
	}
	return name == "utf16le"
}

// fromBase64 skips other characters and stops after the padding, as Python does.
func (m *machine) fromBase64(s string) []byte {
	m.spend(len(s) / 4)
	m.reserve(len(s), 3)
	digits, pads := make([]byte, 0, len(s)), 0
	for i := 0; i < len(s) && len(digits)%4+pads < 4; i++ {
		if s[i] == '=' && len(digits)%4 >= 2 {
			pads++
		} else if strings.IndexByte(alphanumeric+"+/", s[i]) >= 0 {
			digits, pads = append(digits, s[i]), 0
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

// passwordHash is the C library's SHA-crypt, which Ansible calls where Python has no passlib.
func passwordHash(m *machine, a bound) Value {
	name := strings.TrimSuffix(a.textOr(1, "sha512"), "_crypt")
	if name != "sha256" && name != "sha512" {
		m.refuse("a scheme other than sha256 and sha512")
	} else if !a.flag(2) {
		m.refuse("a random salt (give one)")
	}
	password, salt, rounds := m.valid(a.text(0)), a.text(2), 5000
	if len(salt) > 16 || strings.Trim(salt, alphanumeric+"./") != "" {
		m.fail("the salt must be at most 16 letters, digits, dots and slashes")
	} else if len(password) > 511 || strings.Contains(password, "\x00") {
		m.fail("the password is longer than 511 bytes, or holds a zero byte")
	}
	prefix := either(name == "sha512", "$6$", "$5$")
	// Ansible drops the rounds if they are passlib's default.
	if a.flag(4) && a.intOr(4, 0) != either(name == "sha512", 656_000, 535_000) {
		if rounds = a.intOr(4, 0); rounds < 1000 {
			m.fail("there must be at least 1,000 rounds")
		}
		prefix += fmt.Sprintf("rounds=%d$", rounds)
	}
	sum := func(parts ...string) string { return string(m.digest(name, parts...)) }
	stretch := func(s string, length int) string { return strings.Repeat(s, length/len(s)+1)[:length] }
	other := sum(password, salt, password)
	start := []string{password, salt, stretch(other, len(password))}
	for n := len(password); n > 0; n >>= 1 {
		start = append(start, either(n&1 == 1, other, password))
	}
	result := sum(start...)
	p, s := stretch(sum(strings.Repeat(password, len(password))), len(password)), stretch(sum(strings.Repeat(salt, 16+int(result[0]))), len(salt))
	for i := range rounds {
		result = sum(either(i%2 == 1, p, result), either(i%3 != 0, s, ""), either(i%7 != 0, p, ""), either(i%2 == 1, result, p))
	}
	return m.str(prefix + salt + "$" + cryptText(result))
}

// cryptText spells a digest in crypt's own base 64, which takes a byte from each third in turn.
func cryptText(sum string) string {
	var text []byte
	spell := func(bits, digits int) {
		for i := range digits {
			text = append(text, ("./" + alphanumeric)[bits>>(6*i)&63])
		}
	}
	third, turn := len(sum)/3, either(len(sum) == 64, 1, 2)
	for i := range third {
		at := func(n int) int { return int(sum[i+(i*turn+n)%3*third]) }
		spell(at(0)<<16|at(1)<<8|at(2), 4)
	}
	if len(sum) == 64 {
		spell(int(sum[63]), 2)
	} else {
		spell(int(sum[31])<<8|int(sum[30]), 3)
	}
	return string(text)
}
