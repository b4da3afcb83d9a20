package feed

import (
	"context"

	"holdfast/internal/base/report"
	"holdfast/internal/feed/bundle"
	"holdfast/internal/feed/feedstore"
)

// Rotate hands the feed from the publisher's key to another. If it is interrupted, running it again finishes it.
func (p Publisher) Rotate(ctx context.Context, to bundle.SecretKey) (Outcome, error) {
	from := p.Key
	p.Key = to
	p.Trusted = p.Trusted.And(to)
	s, err := newStaging(p.Store)
	if err != nil {
		return Outcome{}, err
	}
	defer s.close()
	return p.edit(ctx, false, func(ctx context.Context, d *draft) error {
		chain, err := d.chain.Rotate(from, to)
		if err != nil {
			return err
		}
		if _, err := d.pick(""); err != nil {
			return err
		}
		// A program that knows no rotations accepts a bundle only from a key that it has now.
		signatures := map[string][]byte{}
		for _, c := range d.channels {
			c.done = "handed from key " + from.ID() + " to key " + to.ID()
			for _, r := range c.Releases {
				if c.Revokes(r) || signatures[r.file()] != nil {
					continue
				}
				signature, err := s.sign(ctx, r, to)
				signatures[r.file()] = signature
				if err != nil {
					// A damaged bundle must not keep a stolen key in force.
					d.warn("not-signed", "%s keeps its old signature: %s", r.Version, err)
				}
			}
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		// The chain goes first, so that hosts can verify whatever the new key has signed.
		if chain.Len() > d.chain.Len() {
			if err := d.Store.Swap(ctx, bundle.ChainName, chain.File(), d.chainVersion); err != nil {
				return err
			}
		}
		d.chain = chain
		for name, signature := range signatures {
			if signature == nil {
				continue
			}
			if err := d.Store.Put(ctx, name+bundle.SignatureSuffix, feedstore.Bytes(signature)); err != nil {
				return report.Hint(err, "run the same command again to finish the rotation")
			}
		}
		return nil
	})
}
