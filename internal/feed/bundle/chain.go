package bundle

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"aead.dev/minisign"

	"holdfast/internal/base/report"
	"holdfast/internal/base/textfile"
)

const (
	// ChainName is the chain's file, both in a feed and in a host's copy of it.
	ChainName = "keys.chain"
	// ChainLimit bounds that file.
	ChainLimit = 1 << 20

	chainFormat = 1
)

// Chain holds the rotations by which one key took over from another. Each is
// signed by both keys, so a chain needs no signature of its own. In a Chain, no
// key has two successors, and none comes back after it was retired.
type Chain struct {
	links []link
	// successors has the same links, by the key that each retires. Anyone who serves a feed
	// can send a long chain, and searching the list at each step would take cubic time.
	successors map[string]minisign.PublicKey
}

func (c *Chain) add(l link) {
	if c.successors == nil {
		c.successors = map[string]minisign.PublicKey{}
	}
	c.links = append(c.links, l)
	c.successors[l.From.String()] = l.To
}

type link struct {
	From          minisign.PublicKey `json:"from"`
	To            minisign.PublicKey `json:"to"`
	FromSignature string             `json:"from_signature"`
	ToSignature   string             `json:"to_signature"`
}

type chainFile struct {
	Format int    `json:"format"`
	Links  []link `json:"links"`
}

// statement is what both keys sign.
func (l link) statement() io.Reader {
	return strings.NewReader(fmt.Sprintf("%s\n%s\n%s\n", rotationComment, l.From, l.To))
}

// signedBy reports whether signature is that key's signature of the link.
func (l link) signedBy(key minisign.PublicKey, signature string) bool {
	only := Keys{keys: []minisign.PublicKey{key}}
	return only.verify(l.statement(), []byte(signature), rotationComment) == nil
}

// ParseChain verifies every link of a chain's file.
func ParseChain(file []byte) (Chain, error) {
	var parsed chainFile
	if err := json.Unmarshal(textfile.TrimBOM(file), &parsed); err != nil {
		return Chain{}, fmt.Errorf("broken key chain: %w", err)
	}
	if parsed.Format != chainFormat {
		const message = "broken key chain: it has format %d, and this program reads format %d"
		return Chain{}, fmt.Errorf(message, parsed.Format, chainFormat)
	}
	for i, l := range parsed.Links {
		const unsigned = "broken key chain: link %d is not signed by key %s"
		if !l.signedBy(l.From, l.FromSignature) {
			return Chain{}, fmt.Errorf(unsigned, i+1, keyID(l.From.ID()))
		}
		if !l.signedBy(l.To, l.ToSignature) {
			return Chain{}, fmt.Errorf(unsigned, i+1, keyID(l.To.ID()))
		}
	}
	return Chain{}.Join(Chain{links: parsed.Links})
}

// File returns the chain as it is stored.
func (c Chain) File() []byte {
	file, _ := json.MarshalIndent(chainFile{chainFormat, c.links}, "", " ") // keys and strings always encode
	return append(file, '\n')
}

// Len counts the rotations.
func (c Chain) Len() int { return len(c.links) }

// ErrFork says that one key was handed over to two others.
var ErrFork = errors.New("forked key chain")

// Join returns the rotations of both chains, unless they contradict each other.
func (c Chain) Join(other Chain) (Chain, error) {
	joined := Chain{links: slices.Clone(c.links), successors: maps.Clone(c.successors)}
	for _, l := range other.links {
		next, retired := joined.next(l.From)
		if retired && next.Equal(l.To) {
			continue // both chains have this link
		}
		if retired {
			const message = "%w: key %s was handed over to key %s, and now also to key %s"
			return c, fmt.Errorf(message, ErrFork, keyID(l.From.ID()), keyID(next.ID()), keyID(l.To.ID()))
		}
		if joined.last(l.To).Equal(l.From) {
			const message = "broken key chain: it leads back to key %s, and a retired key cannot return"
			return c, fmt.Errorf(message, keyID(l.To.ID()))
		}
		joined.add(l)
	}
	return joined, nil
}

// Rotate returns the chain with a link from one key to another.
func (c Chain) Rotate(from, to SecretKey) (Chain, error) {
	l := link{From: from.public(), To: to.public()}
	if l.From.Equal(l.To) {
		err := errors.New("the old and the new key are the same")
		return c, report.Hint(err, "make a new key with: holdfast release keygen NAME")
	}
	if next, retired := c.next(l.From); retired && !next.Equal(l.To) {
		return c, c.retiredError(l.From)
	}
	if err := c.Retired(to); err != nil {
		return c, err
	}
	l.FromSignature = string(from.sign(l.statement(), rotationComment))
	l.ToSignature = string(to.sign(l.statement(), rotationComment))
	return c.Join(Chain{links: []link{l}})
}

// Retired returns an error if the key has been handed over to another.
func (c Chain) Retired(key SecretKey) error { return c.retiredError(key.public()) }

func (c Chain) retiredError(key minisign.PublicKey) error {
	if _, retired := c.next(key); !retired {
		return nil
	}
	return fmt.Errorf("key %s is retired: the feed was handed over to key %s", keyID(key.ID()), keyID(c.last(key).ID()))
}

// LeadsTo reports whether a rotation ends at the key with that id.
func (c Chain) LeadsTo(id string) bool {
	return slices.ContainsFunc(c.links, func(l link) bool { return keyID(l.To.ID()) == id })
}

func (c Chain) next(key minisign.PublicKey) (minisign.PublicKey, bool) {
	if successor, retired := c.successors[key.String()]; retired {
		return successor, true
	}
	return key, false
}

// last returns the key that stands in this one's place today, which may be itself.
func (c Chain) last(key minisign.PublicKey) minisign.PublicKey {
	for {
		successor, retired := c.next(key)
		if !retired {
			return key
		}
		key = successor
	}
}

// Follow returns the keys with each one that the chain retired replaced by its
// last successor. Links that have nothing to do with these keys are ignored.
func (k Keys) Follow(c Chain) (Keys, error) {
	all, err := k.chain.Join(c)
	if err != nil {
		return k, err
	}
	given := k.keys
	k.keys = nil
	k.chain = Chain{}
	for _, key := range given {
		if last := all.last(key); !k.has(last) {
			k.keys = append(k.keys, last)
		}
	}
	for _, l := range all.links {
		if k.has(all.last(l.To)) {
			k.chain.add(l)
		}
	}
	return k, nil
}

func (k Keys) has(key minisign.PublicKey) bool {
	return slices.ContainsFunc(k.keys, func(own minisign.PublicKey) bool { return own.Equal(key) })
}

// Chain returns the rotations that lead to these keys.
func (k Keys) Chain() Chain { return k.chain }

// WithRetired also accepts the keys that these took over from. It is for a
// bundle whose hash stands in an index that a current key signed.
func (k Keys) WithRetired() Keys {
	k.keys = slices.Clone(k.keys)
	for _, l := range k.chain.links {
		k.keys = append(k.keys, l.From)
	}
	return k
}

// Current returns the keys that are accepted, each as the second line of its .pub file.
func (k Keys) Current() (lines []string) {
	for _, key := range k.keys {
		lines = append(lines, key.String())
	}
	return lines
}
