package proc

import (
	"context"
	"slices"
	"sync"
)

const (
	// transcriptLimit bounds what is kept of a command's output as evidence.
	transcriptLimit = 16 << 10
	// transcriptsKept is how many a Recorder holds.
	transcriptsKept = 3
)

// Transcript is the end of what a command printed. Nothing in it is hidden yet.
type Transcript struct {
	Text string
	// Cut is set if the command printed more.
	Cut bool
}

// Recorder holds the transcripts of the last commands that had Recorded set, and that worked.
// That of a command which failed is in its Error.
type Recorder struct {
	mu   sync.Mutex
	kept []Transcript
}

type recorderKey struct{}

// Context returns a context whose commands the recorder hears.
func (r *Recorder) Context(ctx context.Context) context.Context {
	return context.WithValue(ctx, recorderKey{}, r)
}

// Transcripts returns what the recorder holds, oldest first.
func (r *Recorder) Transcripts() []Transcript {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.kept)
}

func record(ctx context.Context, t Transcript) {
	r, ok := ctx.Value(recorderKey{}).(*Recorder)
	if !ok || t.Text == "" {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.kept = append(r.kept, t)
	r.kept = r.kept[max(0, len(r.kept)-transcriptsKept):]
}

// tail keeps the end of what is written to it.
type tail struct {
	data []byte
	cut  bool
}

func (t *tail) Write(p []byte) (int, error) {
	t.data = append(t.data, p...)
	if surplus := len(t.data) - transcriptLimit; surplus > 0 {
		t.data = slices.Delete(t.data, 0, surplus)
		t.cut = true
	}
	return len(p), nil
}

func (t *tail) transcript() Transcript { return Transcript{Text: string(t.data), Cut: t.cut} }

// quoted returns the part that an error quotes.
func (t *tail) quoted() string { return string(t.data[max(0, len(t.data)-tailLimit):]) }
