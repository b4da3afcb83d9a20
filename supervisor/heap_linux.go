package main

import (
	"runtime"
	"runtime/debug"
)

// prepareHeap suits the heap to a process that most often ends within milliseconds.
func prepareHeap() {
	// The collector first runs at 10 MiB. A converge that goes on from there collects as usual.
	usual := debug.SetGCPercent(250)
	runtime.AddCleanup(new(*int), func(percent int) { debug.SetGCPercent(percent) }, usual)
}
