// Package filehash hashes many files at once, on every core and with four system calls for a small file.
//
// It only makes the common case fast. What is no regular file, or cannot be read, gets no hash,
// and the caller then reads it in its usual way, which says what is wrong.
package filehash

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
)

// File is what was found at a path. It is the zero value if that could not be read.
type File struct {
	SHA256 string
	Size   int64
	// Mode holds the permission bits.
	Mode     uint32
	UID, GID int
	// Linked is set if the file has more names than one.
	Linked bool
}

// Pair is a file, and what should be a copy of it.
type Pair[T any] struct{ Source, Copy T }

// All reads each of the files, unless it is larger than limit.
func All(ctx context.Context, paths []string, limit int64) []File {
	files := make([]File, len(paths))
	each(ctx, len(paths), limit, func(w *worker, i int) {
		if f, ok := w.source.open(paths[i]); ok {
			defer f.close()
			sum, _ := w.hash(ctx, &f, nil)
			files[i] = f.described(sum)
		}
	})
	return files
}

// Pairs is All for files that come in pairs. A copy is only compared with its source, unless the two differ.
// It does not read a file again whose hash is Remembered.
func Pairs(ctx context.Context, paths []Pair[string], limit int64) []Pair[File] {
	files := make([]Pair[File], len(paths))
	each(ctx, len(paths), limit, func(w *worker, i int) { files[i] = w.readPair(ctx, paths[i]) })
	return files
}

func (w *worker) readPair(ctx context.Context, paths Pair[string]) (found Pair[File]) {
	source, ok := w.source.open(paths.Source)
	if !ok {
		return found
	}
	defer source.close()
	var other *opened
	if copied, ok := w.copied.open(paths.Copy); ok {
		defer copied.close()
		other = &copied
	}
	same := false
	sum := source.remembered(func() (sum string) {
		sum, same = w.hash(ctx, &source, other)
		return sum
	})
	found.Source = source.described(sum)
	if other == nil {
		return found
	}
	found.Copy = other.described(other.remembered(func() string {
		if same {
			return sum
		}
		own, _ := w.hash(ctx, other, nil)
		return own
	}))
	return found
}

// each calls read for each number below count. A worker takes several in a row, since those share a directory.
func each(ctx context.Context, count int, limit int64, read func(w *worker, i int)) {
	const mostInARow, mostWorkers = 50, 8
	workers := min(runtime.GOMAXPROCS(0), mostWorkers, count)
	inARow := int64(min(mostInARow, count/(4*mostWorkers)+1))
	var taken atomic.Int64
	work := func() {
		w := newWorker(limit)
		defer w.close()
		for ctx.Err() == nil {
			end := taken.Add(inARow)
			for i := int(end - inARow); i < min(int(end), count); i++ {
				read(w, i)
			}
			if int(end) >= count {
				return
			}
		}
	}
	var others sync.WaitGroup
	for range workers - 1 {
		others.Go(work)
	}
	if count > 0 {
		work()
	}
	others.Wait()
}
