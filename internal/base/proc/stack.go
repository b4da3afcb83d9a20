package proc

// stackRoom is enough for all that a converge calls.
const stackRoom = 24 << 10

// GrowStack gives the calling goroutine a large stack while it has few frames. Each time that Go moves a stack,
// it looks up every frame in the program's tables, and so pages in megabytes of them.
func GrowStack() { withRoom(nil) }

// withRoom has a large frame, none of whose pages it touches unless it is given something to do.
//
//go:noinline
func withRoom(first *byte) {
	if first != nil {
		var room [stackRoom]byte
		room[*first]++
		*first = room[0]
	}
}
