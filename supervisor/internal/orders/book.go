package orders

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/evidence"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/base/stored"
	"holdfast/internal/feed/bundle"
	"holdfast/internal/feed/fleet"
)

const (
	fileName  = "orders.json"
	fileLimit = 4 << 20
)

// book is the stored file. Only the supervisor writes it.
type book struct {
	Held bool `json:"held"`
	// Serials has the last serial that was accepted from each key, by the key's id.
	Serials map[string]int64 `json:"serials"`
	// Floor is a serial that holds for every key. It is set when this file is found damaged.
	Floor int64 `json:"floor"`
	// Last is the order that is under way, or else the last one.
	Last entry `json:"last"`
	// Shared lists the evidence that the server has.
	Shared []failure `json:"shared"`
	// SharedUnder is a hash of the credential with which that evidence was sent.
	SharedUnder string `json:"shared_under"`
}

// entry is one order, from its acceptance until the next.
type entry struct {
	Ticket string       `json:"ticket"`
	Order  *fleet.Order `json:"order"`
	// Tries counts how often it was begun. Target is fixed before the first try changes anything.
	Tries  int    `json:"tries"`
	Target target `json:"target"`
	// Result is set once it has ended, and Reported once the server has that.
	Result   *fleet.Result      `json:"result"`
	Evidence *evidence.Evidence `json:"evidence"`
	Reported bool               `json:"reported"`
}

// target is the very thing that an order acts on. By it, a try after a kill sees whether the work is done.
type target struct {
	// Version is the one to retry, and FailedAt identifies its failure.
	Version  string    `json:"version"`
	FailedAt time.Time `json:"failed_at"`
	// Out is a data directory, and Copy the number of one of its copies.
	Out  string `json:"out"`
	Copy int    `json:"copy"`
	// Newest is the highest number among those copies.
	Newest int `json:"newest,omitempty"`
	// RolledBack is set once a rollback has written its markers, which a retry may remove.
	RolledBack bool `json:"rolled_back"`
}

func (e entry) underWay() bool { return e.Order != nil && e.Result == nil }

// readBook gives an empty book for a host that has never had an order.
func readBook(host layout.Layout) (b book) {
	path := host.State(fileName)
	data, err := durable.ReadFile(path, fileLimit)
	if errors.Is(err, fs.ErrNotExist) {
		return b
	}
	if err == nil && json.Unmarshal(data, &b) == nil {
		return b
	}
	// The serials are lost, so whatever was signed before the damage may be a replay.
	damaged := time.Now()
	if info, err := os.Stat(path); err == nil && info.ModTime().Before(damaged) {
		damaged = info.ModTime()
	}
	return book{Floor: damaged.UnixMicro()}
}

func (b book) write(host layout.Layout) error {
	data, err := json.Marshal(b)
	if err != nil {
		return err
	}
	path := host.State(fileName)
	old, _ := durable.ReadFile(path, fileLimit) // without it, there is nothing to keep
	data = stored.KeepUnknown[book](old, data, "version")
	return durable.WriteWithDirs(path, append(data, '\n'), 0o600)
}

// lastSerial returns the serial that an order must exceed. That of a retired key no longer
// counts: the key may have been stolen, and used to sign one that no later order could exceed.
func (b book) lastSerial(trusted bundle.Keys) int64 {
	last := b.Floor
	for id, serial := range b.Serials {
		if trusted.Accepts(id) {
			last = max(last, serial)
		}
	}
	return last
}

// ErrHeld is why a held host asks for no place in a wave.
var ErrHeld = errors.New("an order has put this host on hold")

// Held reports whether the host is to take no new release in waves.
func Held(host layout.Layout) bool { return readBook(host).Held }

// Findings tells of a hold.
func Findings(host layout.Layout) []report.Finding {
	if !Held(host) {
		return nil
	}
	f := report.Infof("fleet-hold", "%v, so it takes no new release in waves", ErrHeld)
	return []report.Finding{f.Then("end that with: holdfast-fleet unhold HOST")}
}
