// Package stack gives a goroutine a large stack while it has few frames. Each time that Go moves a stack,
// it looks up every frame in the program's tables, and so pages in megabytes of them.
package stack

// room is enough for all that a converge calls.
const room = 24 << 10

// This package imports nothing, so it is initialised before the libraries whose own initialisation goes deep.
func init() { Grow() }

// Grow makes room on the calling goroutine's stack. The main goroutine has it from the start.
func Grow() { withRoom(nil) }

// withRoom has a large frame, none of whose pages it touches unless it is given something to do.
//
//go:noinline
func withRoom(first *byte) {
	if first != nil {
		var frame [room]byte
		frame[*first]++
		*first = frame[0]
	}
}
