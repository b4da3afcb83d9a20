package fleet

import (
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

// withReleased returns a function that runs a script and checks what it prints.
// In the script, old is the released program, and "ship PROGRAM V FLAGS" builds and publishes.
func withReleased(t *testing.T) func(script, want string) {
	_, run := shell(t, "file://DIR/feed")
	released := testkit.Released(t, "usr/bin/holdfast")
	return func(script, want string) {
		t.Helper()
		got := run(`old() { "$RELEASED" "$@"; }; key=release.key
			ship() { $1 release build repo/site --version $2 --key $key; $1 release publish $2.tar.gz --feed feed --key $key "${@:3}"; }
			release() { holdfast release "$@" --feed feed --key $key; }
			exec 2>&1; `+script, "RELEASED="+released)
		if !strings.Contains(got, want) {
			t.Fatalf("%s\nwant %q in:\n%s", script, want, got)
		}
	}
}

func TestTheReleasedProgramFollowsAFeedWithDeltasAndWaves(t *testing.T) {
	says := withReleased(t)
	says(`ship holdfast 1; old update; ship holdfast 2; grep -q '"deltas"' feed/stable.index; old update`, "delivered 2")
	says(`ship holdfast 3 --waves 1,100%; old update`, "nothing new")
	says(`holdfast update`, "nothing new for this host in channel stable\nversion 3 waits: it goes out in waves")
	says(`release rollout 3 100; old update`, "delivered 3")
	// A version that the released program unpacked serves as a delta's base.
	says(`ship holdfast 4; rm -r feed/bundles; holdfast update`, "delivered 4")
}

func TestEveryCommandWorksOnAFeedOfTheReleasedProgram(t *testing.T) {
	says := withReleased(t)
	says(`ship old 1; ship old 2; ship old 3 --channel beta; ship old bad; old release revoke bad --feed feed --key $key; old update`, "delivered 2")
	says(`holdfast release show --feed feed --trust release.pub`, "revoked: bad")
	says(`release promote 3 --from beta --to stable --rollout 0; release rollout 3 100; release publish 3 --urgent; release refresh
		release prune --keep 1; ls feed/bundles | wc -l; old update`, "\n2\ndelivered 3")
	says(`holdfast release keygen next --no-password; release rotate --to next.key; key=next.key; ship holdfast 4; holdfast update`, "delivered 4")
	// The released program can go on publishing, and a host that missed the rotation still finds the chain.
	says(`key=next.key; ship old 5; rm -r root/var/lib/holdfast/feed root/etc/holdfast/keys/*; cp release.pub root/etc/holdfast/keys; holdfast update`, "delivered 5")
}

func TestARollbackToTheReleasedProgramKeepsARotation(t *testing.T) {
	says := withReleased(t)
	says(`ship holdfast 1; old update; ship holdfast 2 --rollout 0; cp -r feed stolen
		for k in second third; do holdfast release keygen $k --no-password; release rotate --to $k.key; key=$k.key; done; holdfast update`, "2 waits: its rollout")
	// That bundle was built with the first key.
	says(`key=third.key; release rollout 2 100; old update`, "delivered 2")
	says(`mv feed genuine; mv stolen feed; ship old evil; ! old update`, "not trusted")
	says(`! holdfast update`, "is retired")
	says(`rm -r feed; mv genuine feed; key=third.key; ship holdfast 3; old update; ls root/usr/lib/holdfast/versions | xargs`, "delivered 3\n1 2 3")
}
