package fleet

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"strings"

	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/base/textfile"
	"holdfast/internal/feed/fetch"
)

const (
	// InvitationLimit leaves room for a few certificates.
	InvitationLimit  = 64 << 10
	invitationPrefix = "holdfast-invitation-1."
)

// Invitation is all that a host needs to join a fleet. Whoever writes it chooses
// the key that the host trusts, so it must reach the host by a way that root trusts.
type Invitation struct {
	Server  string `json:"server"`
	Feed    string `json:"feed"`
	Channel string `json:"channel"`
	// Keys are the texts of minisign public keys, and CA is in PEM.
	Keys   []string `json:"keys"`
	CA     string   `json:"ca,omitempty"`
	Secret string   `json:"secret"`
	// Values go into the host's state.env, unless it has a value for the key.
	Values map[string]string `json:"values,omitempty"`
}

// Line spells the invitation as one word: a prefix, the JSON in base64, and a checksum.
func (i Invitation) Line() string {
	data, _ := json.Marshal(i) // strings always encode
	body := base64.RawURLEncoding.EncodeToString(data)
	return invitationPrefix + body + "." + Hash(body)[:8]
}

// ParseInvitation reads a line, also one that a mail program has wrapped. Its errors never quote it.
func ParseInvitation(text string) (Invitation, error) {
	var i Invitation
	text = strings.Join(strings.Fields(textfile.TrimBOM(text)), "")
	rest, found := strings.CutPrefix(text, invitationPrefix)
	if !found {
		err := fmt.Errorf("this is not an invitation, which starts with %q", invitationPrefix)
		return i, report.Hint(err, "make one with: holdfast-fleet invite")
	}
	if strings.Contains(rest, invitationPrefix) {
		return i, errors.New("there is more than one invitation here")
	}
	if !i.decode(rest) {
		err := errors.New("the invitation is cut short or damaged")
		return i, report.Hint(err, "copy the whole line again, and nothing else")
	}
	if !i.complete() {
		return i, errors.New("the invitation lacks a feed, a channel, a key or a secret")
	}
	return i, CheckURL(i.Server)
}

// decode reads what follows the prefix, and reports whether that is whole.
func (i *Invitation) decode(text string) bool {
	body, sum, _ := strings.Cut(text, ".")
	data, err := base64.RawURLEncoding.DecodeString(body)
	if err != nil || sum != Hash(body)[:8] {
		return false
	}
	return json.Unmarshal(data, i) == nil
}

func (i Invitation) complete() bool {
	if _, err := fetch.ParseURL(i.Feed); err != nil {
		return false
	}
	return layout.ValidName(i.Channel) && len(i.Keys) > 0 && i.Secret != ""
}

// plainWebURL reports whether u is an HTTP or HTTPS address with no more than a path.
func plainWebURL(u *url.URL) bool {
	web := u.Scheme == "https" || u.Scheme == "http"
	extras := u.User != nil || u.RawQuery != "" || u.Fragment != ""
	return web && u.Hostname() != "" && !extras
}

// CheckURL refuses a server's URL to which a credential would travel in the clear.
func CheckURL(text string) error {
	u, err := url.Parse(text)
	if err != nil || !plainWebURL(u) {
		return errors.New("the server's URL must be like https://fleet.example.org, with no password or query")
	}
	if u.Scheme == "http" && !Loopback(u.Hostname()) {
		return errors.New("the server's URL must start with https://, unless it is on loopback")
	}
	return nil
}

// Loopback reports whether a host name or address means this machine alone.
func Loopback(host string) bool {
	if strings.EqualFold(host, "localhost") {
		return true
	}
	address, err := netip.ParseAddr(host)
	return err == nil && address.IsLoopback()
}

// NewSecret returns a secret of 130 random bits, after a prefix that says what it is for.
func NewSecret(prefix string) string { return prefix + "_" + rand.Text() }

// Hash is how a secret is stored. Secrets are random, so a slow hash would add nothing.
func Hash(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}
