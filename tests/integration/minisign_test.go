//go:build integration

package integration

import (
	"path/filepath"
	"testing"

	"holdfast/internal/testkit"
)

// This needs no test host. It is here because a key's password is too slow under the race detector.
func TestMinisignAndWeShareKeysWithPasswords(t *testing.T) {
	testkit.Long(t, "HOLDFAST_LONG") // each use of a password takes a gigabyte, and seconds
	t.Parallel()
	testkit.Need(t, "minisign")
	dir := t.TempDir()
	testkit.WriteTree(t, dir, map[string]string{"site/manifest.yaml": "manifest_version: 1\n"})
	testkit.Shell(t, `cd "$1"; export HOLDFAST_ROOT="$1/root" PATH="$2:$PATH"
		export HOLDFAST_KEY_PASSWORD='two wörds'
		password() { echo "$HOLDFAST_KEY_PASSWORD"; echo "$HOLDFAST_KEY_PASSWORD"; }
		password | minisign -G -s theirs.key -p theirs.pub
		holdfast release build site --version 1 --key theirs.key --program "$(command -v holdfast)"
		minisign -V -p theirs.pub -m 1.tar.gz
		holdfast release keygen ours
		password | minisign -S -s ours.key -m 1.tar.gz
		install -D ours.pub root/etc/holdfast/keys/ours.pub
		holdfast deliver 1.tar.gz
		HOLDFAST_KEY_PASSWORD=other holdfast release build site --version 2 --key ours.key 2>&1 | grep 'wrong password'
		unset HOLDFAST_KEY_PASSWORD
		setsid -w holdfast release build site --version 2 --key ours.key 2>&1 | grep 'set HOLDFAST_KEY_PASSWORD'`,
		dir, filepath.Dir(testkit.Build(t, "holdfast/supervisor")))
}
