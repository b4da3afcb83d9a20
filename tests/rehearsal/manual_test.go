//go:build linux

package rehearsal

import (
	"os"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

func TestTheManualsJobPublishesOnlyWhatHasBeenRehearsed(t *testing.T) {
	long(t)
	t.Parallel()
	_, job, _ := strings.Cut(string(testkit.Must(os.ReadFile(testkit.Source("docs", "publishing.md")))), "```bash\n")
	job, _, _ = strings.Cut(job, "```")
	v := newVendor(t, map[string]string{
		"job":                     "sudo() { \"$@\"; }\n" + job,
		"repo/site/manifest.yaml": plain,
		"flawed/manifest.yaml":    withAction("sync", "touch /etc/leftover"),
	})
	v.shell(`holdfast release keygen --no-password; export RELEASE_KEY="$(cat release.key)" FEED="$PWD/feed"
		tag() { git -C repo add .; git -C repo -c user.name=ci -c user.email=ci@example.org commit -qm "$1"; git -C repo tag "$1"; }
		job() { git clone -q -b "$1" repo "$1"; (cd "$1"; bash ../job); }
		git init -q repo; tag v1; cp flawed/manifest.yaml repo/site; tag v2
		job v1
		if job v2; then exit 1; fi
		holdfast release show --feed feed >shown`)
	wantText(t, string(testkit.Must(os.ReadFile(v.dir+"/v2/rehearsal.xml"))), `failures="1"`, "/etc/leftover")
	if shown := string(testkit.Must(os.ReadFile(v.dir + "/shown"))); !strings.Contains(shown, "v1") || strings.Contains(shown, "v2") {
		t.Errorf("the feed has:\n%s", shown)
	}
}
