package jinja

import (
	"fmt"
	"strings"
)

// passwordHash is the C library's SHA-crypt, which Ansible calls where Python has no passlib.
func passwordHash(m *machine, a bound) Value {
	name := strings.TrimSuffix(a.textOr(1, "sha512"), "_crypt")
	if name != "sha256" && name != "sha512" {
		m.refuse("a scheme other than sha256 and sha512")
	}
	if !a.flag(2) {
		m.refuse("a random salt (give one)")
	}
	password := m.needUTF8(a.text(0))
	salt := a.text(2)
	rounds := 5000
	if len(salt) > 16 || strings.Trim(salt, alphanumeric+"./") != "" {
		m.fail("the salt must be at most 16 letters, digits, dots and slashes")
	}
	if len(password) > 511 || strings.Contains(password, "\x00") {
		m.fail("the password is longer than 511 bytes, or holds a zero byte")
	}
	prefix := "$5$"
	passlibRounds := 535_000
	if name == "sha512" {
		prefix = "$6$"
		passlibRounds = 656_000
	}
	// Ansible drops the rounds if they are passlib's default.
	if a.flag(4) && a.intOr(4, 0) != passlibRounds {
		rounds = a.intOr(4, 0)
		if rounds < 1000 {
			m.fail("there must be at least 1,000 rounds")
		}
		prefix += fmt.Sprintf("rounds=%d$", rounds)
	}
	sum := m.shaCrypt(name, password, salt, rounds)
	return m.str(prefix + salt + "$" + cryptText(sum))
}

// shaCrypt returns the digest of SHA-crypt with the named hash.
func (m *machine) shaCrypt(name, password, salt string, rounds int) string {
	sum := func(parts ...string) string { return string(m.digest(name, parts...)) }
	stretch := func(s string, length int) string { return strings.Repeat(s, length/len(s)+1)[:length] }

	alternate := sum(password, salt, password)
	start := []string{password, salt, stretch(alternate, len(password))}
	for n := len(password); n > 0; n >>= 1 {
		if n&1 == 1 {
			start = append(start, alternate)
		} else {
			start = append(start, password)
		}
	}
	result := sum(start...)

	passwordSum := sum(strings.Repeat(password, len(password)))
	passwordBytes := stretch(passwordSum, len(password))
	saltSum := sum(strings.Repeat(salt, 16+int(result[0])))
	saltBytes := stretch(saltSum, len(salt))
	for i := range rounds {
		parts := [4]string{result, "", "", passwordBytes}
		if i%2 == 1 {
			parts[0], parts[3] = parts[3], parts[0]
		}
		if i%3 != 0 {
			parts[1] = saltBytes
		}
		if i%7 != 0 {
			parts[2] = passwordBytes
		}
		result = sum(parts[:]...)
	}
	return result
}

// cryptText spells a digest in crypt's own base 64, which takes a byte from each third in turn.
func cryptText(sum string) string {
	var text []byte
	spell := func(bits, digits int) {
		for i := range digits {
			text = append(text, ("./" + alphanumeric)[bits>>(6*i)&63])
		}
	}
	third := len(sum) / 3
	turn := 2
	if len(sum) == 64 {
		turn = 1
	}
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
