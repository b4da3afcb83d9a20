// Package collect gathers the evidence of a failure, hides what is private in it, and stores it.
//
// An undo must not wait for a journal or a Docker that is slow. So the work goes on beside
// the caller, who waits only for a bounded time, and what has come by then is stored first.
package collect

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"holdfast/internal/base/evidence"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
	"holdfast/reconcile/internal/system"
)

const (
	// patience is how long Start and Finish together keep their caller waiting.
	patience = 900 * time.Millisecond
	// firstSave is when the evidence is stored although logs are missing.
	firstSave = 750 * time.Millisecond
	// textLimit is how much of a log is searched for secrets, which takes time.
	textLimit = 24 << 10
)

var (
	errLate = errors.New("it could not be read in time")
	// errBehind comes with the lines that were there.
	errBehind = errors.New("the journal was busy, so its last lines may not have come in time")
)

// Request says what has failed, and where to look.
type Request struct {
	Host layout.Layout
	// Evidence has all but the reason and the logs.
	Evidence evidence.Evidence
	Failure  error
	// Lasting is set if the failure may come at every try. The same evidence is then not stored again.
	Lasting bool
	// Dpkg holds the output of the runs of dpkg that worked.
	Dpkg []proc.Transcript
	// Services is nil if there are none to ask.
	Services *Services
	// Hider returns what knows the secrets. It is called once, on another goroutine.
	Hider func(context.Context) (*system.Hider, error)
}

// Collection is the gathering for one failure.
type Collection struct {
	Request
	hider   func() (*system.Hider, error)
	readers sync.WaitGroup
	// turns bounds the programs that run at once.
	turns chan struct{}

	mu   sync.Mutex
	logs []*evidence.Log

	// stored is what need not be written again.
	stored evidence.Evidence

	stop context.CancelFunc
	// left is what remains of the caller's patience.
	left time.Duration
	// done is closed when all is stored, and err says why it is not.
	done chan struct{}
	err  error
}

// Start returns once the evidence is stored, or its patience has ended. The caller must call Finish.
func Start(r Request) *Collection {
	// The caller's context would feed its watchdog.
	ctx, stop := context.WithCancel(context.Background())
	c := &Collection{Request: r, stop: stop, left: patience, turns: make(chan struct{}, 4), done: make(chan struct{})}
	c.Evidence.Reason = r.Failure.Error()
	c.hider = sync.OnceValues(func() (*system.Hider, error) {
		hider, err := r.Hider(ctx)
		if err == nil {
			hider.GuessSecrets()
		}
		return hider, err
	})
	c.addCommands(ctx)
	if r.Services != nil {
		c.addServices(ctx)
	}
	saved := make(chan struct{})
	go c.store(ctx, saved)
	c.await(saved)
	return c
}

// Finish ends the gathering, and stores what has come since Start returned.
func (c *Collection) Finish() error {
	c.stop()
	if !c.await(c.done) {
		return nil // it may yet be stored
	}
	return c.err
}

func (c *Collection) await(event <-chan struct{}) (happened bool) {
	began := time.Now()
	select {
	case <-event:
		happened = true
	case <-time.After(c.left):
	}
	c.left -= time.Since(began)
	return happened
}

func (c *Collection) store(ctx context.Context, saved chan<- struct{}) {
	defer close(c.done)
	if c.Lasting {
		c.stored, _ = evidence.Read(c.Host, "") // there may be none
		c.stored.Time = c.Evidence.Time
	}
	read := make(chan struct{})
	go func() {
		c.readers.Wait()
		close(read)
	}()
	select {
	case <-read:
	case <-time.After(firstSave):
	}
	c.err = c.save()
	close(saved)
	if c.err != nil {
		<-ctx.Done() // the undo may free the space that was lacking
	}
	select {
	case <-read:
	case <-ctx.Done():
	}
	c.err = c.save()
}

// save stores what has been read so far.
func (c *Collection) save() error {
	e := c.Evidence
	c.mu.Lock()
	for _, l := range c.logs {
		if l.Failed || len(l.Lines) > 0 || l.Missing != "" {
			e.Logs = append(e.Logs, *l)
		}
	}
	c.mu.Unlock()
	e = e.Bounded()
	if reflect.DeepEqual(c.stored, e) {
		return nil
	}
	err := evidence.Keep(c.Host, e)
	if err == nil {
		c.stored = e
	}
	return err
}

// add has a log read, unless that has been asked for already. Of those that have not failed, it takes only the first.
func (c *Collection) add(ctx context.Context, l evidence.Log, read func() (proc.Transcript, error)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	same := func(other *evidence.Log) bool { return other.Kind == l.Kind && other.Name == l.Name }
	if i := slices.IndexFunc(c.logs, same); i >= 0 && l.Kind != evidence.Command {
		c.logs[i].Failed = c.logs[i].Failed || l.Failed
		return
	}
	if len(c.logs) >= evidence.LogLimit && !l.Failed {
		return
	}
	l.Missing = errLate.Error()
	c.logs = append(c.logs, &l)
	c.readers.Go(func() {
		printed, err := read()
		if ctx.Err() != nil {
			return
		}
		lines, cut, missing := c.clean(printed, err)
		c.mu.Lock()
		defer c.mu.Unlock()
		l.Lines = lines
		l.Cut = cut
		l.Missing = missing
	})
}

// clean turns what was printed into lines with nothing private in them.
func (c *Collection) clean(printed proc.Transcript, readErr error) (lines []string, cut bool, missing string) {
	hider, err := c.hider()
	if err != nil {
		return nil, false, "it is left out, since the secrets to hide in it cannot be read"
	}
	if errors.Is(readErr, errBehind) {
		missing = readErr.Error()
	} else if readErr != nil {
		return nil, false, "it cannot be read: " + report.OneLine(hider.Hide(readErr.Error()))
	}
	text := strings.TrimRight(strings.ReplaceAll(printed.Text, "\r\n", "\n"), " \r\n")
	if text == "" {
		return nil, false, missing
	}
	lines = strings.Split(text, "\n")
	if printed.Cut && len(lines) > 1 {
		lines = lines[1:] // it has lost its beginning
	}
	// The lines are hidden together, and with more of them than is kept, so that a secret is still whole.
	first := len(lines)
	for size := 0; first > 0 && size < textLimit; {
		first--
		lines[first] = report.Shorten(lines[first], 4*evidence.LineLimit)
		size += len(lines[first]) + 1
	}
	text = hider.Hide(strings.Join(lines[first:], "\n"))
	return strings.Split(text, "\n"), printed.Cut || first > 0, missing
}
