//go:build integration

package integration

import (
	"strings"
	"sync"
)

var onDebian13 = sync.OnceValue(func() bool {
	root, _ := testhost("", "root") // a boot reports the failure
	return strings.Contains(root, "root-trixie-")
})

// pg puts the major version of the test hosts' PostgreSQL in the place of each {pg}.
func pg(text string) string {
	version := "15"
	if onDebian13() {
		version = "17"
	}
	return strings.ReplaceAll(text, "{pg}", version)
}
