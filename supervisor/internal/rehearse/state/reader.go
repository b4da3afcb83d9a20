package state

import (
	"context"
	"fmt"
	"maps"
	"sync"

	"holdfast/internal/base/proc"
)

// Host is what a Reader needs of a running host.
type Host interface {
	// Root returns a path that leads to the host's files.
	Root() string
	// Output runs a command on the host.
	Output(context.Context, proc.Command) ([]byte, error)
	// Daemons names the processes that belong to no service.
	Daemons() []string
}

// Reader takes the states of one host, and remembers who has changed what.
type Reader struct {
	Host Host
	Base *Base
	// LeftOut reports whether a path is the top of data, or of something unmanaged.
	LeftOut func(path string) bool

	mu     sync.Mutex
	seen   map[string]seen
	made   map[Key]made
	seeded map[Key]bool
}

// made is how somebody has left a thing.
type made struct {
	Maker
	item Item
}

// Take returns the whole state, once systemd has started and stopped all that it was asked to.
func (r *Reader) Take(ctx context.Context) (*State, error) {
	running := map[Key]Item{}
	if err := readRunning(ctx, r.Host, running); err != nil {
		return nil, fmt.Errorf("read what runs on a host: %w", err)
	}
	s, err := r.Stored()
	if err != nil {
		return nil, err
	}
	maps.Copy(s.items, running)
	s.shippedBy = readShipments(r.Host.Root(), r.Base.Dir)
	s.automatic = readAutomatic(r.Host.Root())
	r.mu.Lock()
	defer r.mu.Unlock()
	s.seeded = maps.Clone(r.seeded)
	s.makers = map[Key]Maker{}
	for key, m := range r.made {
		if m.item.equal(s.get(key)) {
			s.makers[key] = m.Maker
		}
	}
	return s, nil
}

// Stored returns the part of the state that is on the disk. It starts no program, and so may be taken amid a converge.
func (r *Reader) Stored() (*State, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.seen == nil {
		r.seen = map[string]seen{}
		r.made = map[Key]made{}
		r.seeded = map[Key]bool{}
	}
	root := r.Host.Root()
	s := &State{items: make(map[Key]Item, len(r.seen)), base: r.Base}
	if err := r.walk(root, "/", s.items); err != nil {
		return nil, fmt.Errorf("read a host's disk: %w", err)
	}
	s.names = readAccounts(root, s.items)
	readPackages(root, s.items)
	return s, nil
}

// Credit notes that a maker has changed all that differs between two states.
func (r *Reader) Credit(maker Maker, before, after *State) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, key := range differing(before, after) {
		r.made[key] = made{maker, after.get(key)}
		if maker.Role == BySeed {
			r.seeded[key] = true
		}
	}
}
