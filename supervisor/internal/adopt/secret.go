package adopt

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"sync"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/release/render"
)

// privateKey matches a key of TLS, SSH, PGP, age or minisign.
var privateKey = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`-----BEGIN [A-Z0-9 ]*PRIVATE KEY( BLOCK)?-----` +
		`|AGE-SECRET-KEY-(PQ-)?1` +
		`|untrusted comment: .*secret key`)
})

// whySecret says why a regular file must stay out of a release, or returns "".
func whySecret(host layout.Layout, path string, info fs.FileInfo) string {
	// A file that cannot be read now is reported when it is copied.
	text, _ := durable.ReadFile(path, render.SizeLimit)
	isText := bytes.IndexByte(text, 0) < 0
	if isText && privateKey().Match(text) {
		return "it holds a private key"
	}
	if info.Mode()&0o004 == 0 {
		return "not everyone may read it"
	}
	for dir := filepath.Dir(path); host.HostPath(dir) != "/"; dir = filepath.Dir(dir) {
		if info, err := os.Stat(dir); err != nil || info.Mode()&0o001 == 0 {
			return "not everyone may look into " + host.HostPath(dir)
		}
	}
	return ""
}
