package main

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"holdfast/internal/testkit"
)

func TestARenewedCertificateIsUsedOnceItIsWhole(t *testing.T) {
	dir := t.TempDir()
	c := certificate{certFile: filepath.Join(dir, "chain"), keyFile: filepath.Join(dir, "key")}
	first, chain, key := testkit.Certificate(t, "127.0.0.1")
	second, nextChain, nextKey := testkit.Certificate(t, "127.0.0.1")
	saved := func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") }
	for i, step := range []struct{ chain, key, ca string }{{chain, key, first}, {nextChain, key, first}, {nextChain, nextKey, second}, {saved(chain), saved(key), first}} {
		testkit.WriteTree(t, dir, map[string]string{"chain": step.chain, "key": step.key})
		c.read = time.Now().Add(-rereadAfter)
		if ca, err := c.privateCA(); err != nil || ca != step.ca {
			t.Fatalf("step %d has the wrong certificate: %v", i, err)
		}
	}
}
