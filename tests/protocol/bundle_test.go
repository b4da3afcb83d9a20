package protocol

import (
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"holdfast/internal/feed/bundle"
	"holdfast/internal/testkit"
)

// bundle builds one from the source with a new key, which the host then trusts.
func (h *host) bundle(name, source string, flags ...string) string {
	dir := h.TempDir()
	key, out := filepath.Join(dir, "release.key"), filepath.Join(dir, name+".tar.gz")
	must(h, os.MkdirAll(h.Etc("keys"), 0o755))
	_, err := bundle.GenerateKey(key, h.Etc("keys", name+".pub"), func() (string, error) { return "", nil })
	must(h, err)
	h.ok(append([]string{h.holdfast(), "release", "build", source, "--version", name, "--key", key, "-o", out}, flags...)...)
	return out
}

func TestLargeBundleIsDeliveredInLittleMemory(t *testing.T) {
	t.Parallel()
	const memoryLimit = 40 << 20
	size := int64(64 << 20)
	if long {
		size = 1 << 30
	}
	h := newHost(t)
	source, _ := h.inputs(good)
	f, err := os.Create(filepath.Join(source, "large"))
	must(t, err)
	_, err = io.CopyN(f, rand.NewChaCha8([32]byte{}), size)
	must(t, errors.Join(err, f.Close()))

	// The peak covers the incoming program's lint too.
	program := testkit.Build(t, "holdfast/supervisor")
	peak, err := strconv.Atoi(h.ok(h.actor(), "peak", program, "deliver", h.bundle("large", source, "--program", program)))
	must(t, err)
	if t.Logf("%d MiB delivered with a peak of %d KiB", size>>20, peak); peak<<10 > memoryLimit {
		t.Errorf("that is over %d MiB", memoryLimit>>20)
	}
	if info, err := os.Stat(h.Versions("large", "release", "large")); err != nil || info.Size() != size {
		t.Errorf("the file did not arrive whole: %v", err)
	}
}
