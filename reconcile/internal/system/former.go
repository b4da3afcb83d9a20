package system

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/proc"
)

// A service's log outlasts a secret, and a check may print that log. A secret that has left this host may also
// be in use on others, as after a rollback. So the host keeps a hash of each secret that a commit or a prepare
// command has had.

const (
	formerFile = "former-secrets.json"
	// formerKept bounds those that are out of use. Those that have been out of use longest go first.
	formerKept = 1000
	// longestFormer is in bytes. A longer secret is known by its lines, or by its parts of this length.
	longestFormer = 128
)

// former is what recognises a secret in a text.
type former struct {
	Length int `json:"length"`
	// Total is the sum of its bytes, modulo 256, which spares most places in a text the hash.
	Total  byte   `json:"total"`
	SHA256 string `json:"sha256"`
}

func formerOf(secret string) former {
	sum := sha256.Sum256([]byte(secret))
	f := former{Length: len(secret), SHA256: hex.EncodeToString(sum[:])}
	for i := range len(secret) {
		f.Total += secret[i]
	}
	return f
}

// asFormer returns what will recognise the present secrets.
func (h *Hider) asFormer() (all []former) {
	for _, secret := range slices.Compact(slices.Sorted(slices.Values(h.Secrets))) {
		for start := 0; len(secret) >= pieceLength && start < len(secret); start += longestFormer {
			end := min(start+longestFormer, len(secret))
			all = append(all, formerOf(secret[max(0, end-longestFormer):end]))
		}
	}
	return all
}

// readFormer returns the list, oldest first. One that cannot be read is empty.
func (s *System) readFormer() (all []former) {
	data, _ := durable.ReadFile(s.Host.State(formerFile), proc.OutputLimit)
	_ = json.Unmarshal(data, &all)
	return all
}

// RememberSecrets has later commands hide the secrets that are hidden now, even once the host no longer has them.
func (s *System) RememberSecrets() error {
	now := s.Hider.asFormer()
	if len(now) == 0 {
		return nil
	}
	inUse := map[former]bool{}
	for _, f := range now {
		inUse[f] = true
	}
	known := s.readFormer()
	all := slices.DeleteFunc(slices.Clone(known), func(f former) bool { return inUse[f] })
	all = append(all[max(0, len(all)-formerKept):], now...)
	if slices.Equal(all, known) {
		return nil
	}
	data, _ := json.Marshal(all) // it holds only strings and numbers
	return durable.WriteFile(s.Host.State(formerFile), data, 0o600)
}

// hideFormer replaces the former secrets in a text. It looks for the present ones
// in the same pass, since hiding either first might break up one that overlaps it.
func (h *Hider) hideFormer(text string) string {
	if h.former == nil {
		return text
	}
	all := h.former()
	if len(all) == 0 {
		return text
	}
	all = append(all, h.asFormer()...)
	totals := make([]byte, len(text)+1)
	for i := range len(text) {
		totals[i+1] = totals[i] + text[i]
	}
	known := map[former]bool{}
	totalsOf := map[int]*[256]bool{}
	for _, f := range all {
		known[f] = true
		if totalsOf[f.Length] == nil {
			totalsOf[f.Length] = new([256]bool)
		}
		totalsOf[f.Length][f.Total] = true
	}
	covered := make([]bool, len(text))
	for length, possible := range totalsOf {
		for start := 0; length > 0 && start+length <= len(text); start++ {
			end := start + length
			if !possible[totals[end]-totals[start]] || !known[formerOf(text[start:end])] {
				continue
			}
			for i := start; i < end; i++ {
				covered[i] = true
			}
		}
	}
	return replaceMarked(text, covered)
}
