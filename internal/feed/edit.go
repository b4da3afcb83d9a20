package feed

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/base/stored"
	"holdfast/internal/feed/bundle"
	"holdfast/internal/feed/feedstore"
)

// editTries bounds how often an edit starts again because a writer without the lock changed the feed.
const editTries = 10

// Publisher changes a feed.
type Publisher struct {
	Store feedstore.Store
	Key   bundle.SecretKey
	// Trusted must have signed the indexes that are already there. The store may be on a
	// server, and signing its files unchecked would approve whatever that server sent.
	Trusted bundle.Keys
	// Lifetime is how long each index that is written stays valid.
	Lifetime time.Duration
	// DryRun writes nothing, and takes no lock. With no trusted key it believes any index.
	DryRun bool
}

// Outcome is what a command did to a feed.
type Outcome struct {
	// Channels are the indexes that were written, and Done says what happened to each.
	Channels []Index  `json:"channels"`
	Done     []string `json:"-"`
	// Deleted are the files that were pruned.
	Deleted  []string         `json:"deleted,omitempty"`
	Findings []report.Finding `json:"findings"`
}

// draft is a feed as it was read, with the changes that are about to be written.
type draft struct {
	Publisher
	channels []*channel
	chain    bundle.Chain
	// chainVersion is the store's version of the chain's file.
	chainVersion string
	findings     []report.Finding
	// unnamed are the files to delete once the indexes are written.
	unnamed []string
}

type channel struct {
	Index
	file feedstore.File
	// err is why the index cannot be trusted. It stops only the commands that need this channel.
	err error
	// done says what was changed. If it is empty, the index is not written.
	done string
}

// edit reads the feed, lets change alter it, and signs what changed, all under the
// feed's lock. change may be called again, also on a feed that has its changes already.
func (p Publisher) edit(ctx context.Context, create bool, change func(context.Context, *draft) error) (Outcome, error) {
	var out Outcome
	work := func(ctx context.Context) error {
		d, err := p.read(ctx)
		if err != nil {
			return err
		}
		if err := change(ctx, d); err != nil {
			return err
		}
		out, err = d.commit(ctx)
		return err
	}
	if p.DryRun {
		err := work(ctx)
		return out, err
	}
	err := p.Store.Lock(ctx, create, func(ctx context.Context) (err error) {
		for range editTries {
			if err = work(ctx); !errors.Is(err, feedstore.ErrChanged) {
				break
			}
		}
		return err
	})
	return out, err
}

func (p Publisher) read(ctx context.Context) (*draft, error) {
	d := &draft{Publisher: p, findings: []report.Finding{}}
	names, err := listChannels(ctx, p.Store)
	if err != nil {
		return nil, err
	}
	if err := d.readChain(ctx); err != nil {
		return nil, err
	}
	for _, name := range names {
		c, err := p.readChannel(ctx, name)
		if err != nil {
			return nil, err
		}
		if errors.Is(c.err, bundle.ErrUnknownKey) && d.chain.LeadsTo(p.Key.ID()) {
			c.err = report.Hint(c.err, "if a rotation was interrupted, run the same holdfast release rotate again")
		}
		if c.RotatedTo != "" && !d.chain.LeadsTo(c.RotatedTo) {
			return nil, d.chainError(fmt.Errorf("broken key chain: the rotation to key %s is missing", c.RotatedTo))
		}
		c.Channel = name
		d.channels = append(d.channels, c)
	}
	return d, nil
}

// readChannel fails only if the store does. What is wrong with the index itself goes into the channel's err.
func (p Publisher) readChannel(ctx context.Context, name string) (*channel, error) {
	file, err := p.Store.Read(ctx, name+indexSuffix, indexLimit)
	if _, tooLarge := errors.AsType[*durable.LimitError](err); tooLarge {
		return &channel{file: file, err: err}, nil
	}
	if err != nil {
		return nil, err
	}
	c := &channel{file: file}
	if p.DryRun && len(p.Trusted.Current()) == 0 {
		c.Index, err = unverifiedIndex(name, file.Data)
	} else {
		c.Index, err = openIndex(p.Trusted, name, file.Data)
	}
	if err != nil {
		c.err = fmt.Errorf("%s/%s: %w", p.Store, name+indexSuffix, err)
	}
	return c, nil
}

func (d *draft) readChain(ctx context.Context) error {
	file, err := d.Store.Read(ctx, bundle.ChainName, bundle.ChainLimit)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if d.chain, err = bundle.ParseChain(file.Data); err != nil {
		return d.chainError(err)
	}
	d.chainVersion = file.Version
	return report.Hint(d.chain.Retired(d.Key), "sign with the new key")
}

func (d *draft) chainError(err error) error {
	return report.Hint(fmt.Errorf("%s/%s: %w", d.Store, bundle.ChainName, err),
		"restore that file; each host that followed the rotation has a copy in /var/lib/holdfast/feed")
}

// find returns a channel of the feed, trusted or not, or nil.
func (d *draft) find(name string) *channel {
	if i := slices.IndexFunc(d.channels, func(c *channel) bool { return c.Channel == name }); i >= 0 {
		return d.channels[i]
	}
	return nil
}

// pick returns one channel or, for "", all. Each must be there, and be trusted.
func (d *draft) pick(name string) ([]*channel, error) {
	picked := d.channels
	if len(picked) == 0 {
		return nil, NoChannel(d.Store.String())
	}
	if name != "" {
		c := d.find(name)
		if c == nil {
			err := fmt.Errorf("%s has no channel %s", d.Store, name)
			return nil, report.Hint(err, "its channels are: %s", strings.Join(d.names(), ", "))
		}
		picked = []*channel{c}
	}
	for _, c := range picked {
		if c.err != nil {
			return nil, c.err
		}
	}
	return picked, nil
}

func (d *draft) names() (names []string) {
	for _, c := range d.channels {
		names = append(names, c.Channel)
	}
	slices.Sort(names)
	return names
}

func (d *draft) warn(code, format string, args ...any) {
	if f := report.Warnf(code, format, args...); !slices.Contains(d.findings, f) {
		d.findings = append(d.findings, f)
	}
}

// commit writes the indexes, and only then deletes the files that they no longer name.
func (d *draft) commit(ctx context.Context) (Outcome, error) {
	out := Outcome{Channels: []Index{}, Deleted: d.unnamed, Findings: d.findings}
	for _, c := range d.channels {
		if c.done == "" {
			continue
		}
		if !d.DryRun {
			if err := d.write(ctx, c); err != nil {
				return out, err
			}
		}
		out.Channels = append(out.Channels, c.Index)
		out.Done = append(out.Done, c.done)
	}
	if d.DryRun || len(out.Channels) == 0 {
		return out, nil
	}
	for _, name := range d.unnamed {
		if err := d.Store.Delete(ctx, name); err != nil {
			return out, err
		}
	}
	err := d.writeChannelList(ctx)
	return out, err
}

// writeChannelList writes nothing if the list is right.
func (d *draft) writeChannelList(ctx context.Context) error {
	list := strings.Join(d.names(), "\n") + "\n"
	was, err := d.Store.Read(ctx, channelsName, indexLimit)
	missing := errors.Is(err, fs.ErrNotExist)
	if err != nil && !missing {
		return err
	}
	if !missing && string(was.Data) == list {
		return nil
	}
	return d.Store.Swap(ctx, channelsName, []byte(list), was.Version)
}

func (d *draft) write(ctx context.Context, c *channel) error {
	// A serial from the clock lets hosts follow a feed that was lost and made again.
	now := time.Now().UTC()
	c.Serial = max(c.Serial+1, now.Unix())
	c.Expires = now.Add(d.Lifetime).Truncate(time.Second)
	// An empty list is written as [], and not as null.
	c.Releases = append([]Release{}, c.Releases...)
	c.Revoked = append([]string{}, c.Revoked...)
	c.RotatedTo = ""
	if d.chain.LeadsTo(d.Key.ID()) {
		c.RotatedTo = d.Key.ID()
	}
	content, err := json.Marshal(c.Index)
	if err != nil {
		return err
	}
	if err := c.check(); err != nil {
		return err
	}
	if was, err := bundle.IndexContent(c.file.Data); err == nil {
		content = stored.KeepUnknown[Index](was, content, "sha256")
	}
	file := d.Key.SealIndex(append(content, '\n'))
	if len(file) > indexLimit {
		err := &durable.LimitError{Name: "the index of " + c.Channel, Limit: indexLimit}
		return report.Hint(err, "drop old releases with: holdfast release prune")
	}
	return d.Store.Swap(ctx, c.Channel+indexSuffix, file, c.file.Version)
}
