package main

import (
	"runtime"
	"runtime/debug"
	"unsafe"

	"golang.org/x/sys/unix"
)

// prepareHeap suits the heap to a process that most often ends within milliseconds.
func prepareHeap() {
	// The collector first runs at 10 MiB. A converge that goes on from there collects as usual.
	usual := debug.SetGCPercent(250)
	runtime.AddCleanup(new(*int), func(percent int) { debug.SetGCPercent(percent) }, usual)
	mapHeapAhead()
}

// mapHeapAhead has the kernel supply the heap's next pages in one call, where each would cost a page fault.
// The call changes no byte. If it fails, as it does before Linux 5.14, the pages come one by one.
func mapHeapAhead() {
	// An object of this size gets whole pages of its own, at the end of what the heap has used so far.
	const ownPages, ahead = 40 << 10, 1400 << 10
	go func(end []byte) {
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, uintptr(unsafe.Pointer(&end[0])), ahead, unix.MADV_POPULATE_WRITE)
	}(make([]byte, ownPages))
}
