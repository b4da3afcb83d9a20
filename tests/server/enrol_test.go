package server

import (
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

func TestEnrolRenamesAHostOrSaysWhyNot(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	v := s.serve()
	invitation := v.invite("--uses", "9")
	v.simulateAll([]string{"taken"})
	h := s.newHost("box").enrol(invitation)
	named := func(name string) *exec.Cmd {
		cmd := h.enrolCommand(invitation)
		cmd.Args = append(cmd.Args, "--name", name)
		return cmd
	}
	enrolled := s.fleet("host", "box", "--json")
	enrolment := h.read("etc/holdfast/enrolment.json")
	s.refuses(named("taken"), 1, "another host is named taken")
	s.refuses(named(" "), 2, "--name needs a name")
	if s.fleet("host", "box", "--json") != enrolled || h.read("etc/holdfast/enrolment.json") != enrolment {
		t.Fatal("a refusal changed the enrolment")
	}
	s.refuses(named("till 7"), 0, "enrolled as till 7 ")
	s.refuses(s.command("fleet", "host", "box", s.database), 1, `renamed to "till 7"`)
	// Without the flag, the host keeps the name that it was given.
	s.refuses(h.enrolCommand(invitation), 0, "enrolled as till 7 ")
	s.publish("1", "one")
	h.boot()
	testkit.Eventually(t, "a report under the new name", func() bool { return s.view("till 7").Version == "1" })

	earlier := newSite(t)
	earlier.fleetProgram = testkit.FirstFleet(t, "holdfast-fleet")
	invitation = earlier.serve().invite("--uses", "2")
	h = s.newHost("other").enrol(invitation)
	s.refuses(named("till 8"), 1, "has kept its name other")
}

func TestACopyOfAnEnrolledDiskGetsAnIdentityOfItsOwn(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	v := s.serve()
	invitation := v.invite("--uses", "9")
	original := s.newHost("original").enrol(invitation)
	recipient := original.holdfast("identity")
	key := original.read("etc/holdfast/identities/host.key")
	clone := s.newHost("clone")
	testkit.WriteTree(t, clone.path("etc/holdfast"), testkit.ReadTree(t, original.path("etc/holdfast")))
	identities := func() map[string]string { return testkit.ReadTree(t, clone.path("etc/holdfast/identities")) }

	spent := v.invite()
	s.newHost("other").enrol(spent)
	s.refuses(clone.enrolCommand(spent), 1, "make a new invitation")
	if len(identities()) != 1 || clone.holdfast("identity") != recipient {
		t.Fatal("a refusal changed the identities")
	}

	keys := clone.path("etc/holdfast/keys")
	testkit.Shell(t, `mv "$1" "$1.away"; touch "$1"`, keys)
	s.refuses(clone.enrolCommand(invitation), 1, "keys")
	if len(identities()) != 1 || clone.holdfast("identity") != recipient {
		t.Fatal("an enrolment that could not be stored changed the identities")
	}
	testkit.Shell(t, `rm "$1"; mv "$1.away" "$1"`, keys)

	s.refuses(clone.enrolCommand(invitation), 0, "has a new identity")
	own := clone.holdfast("identity")
	kept := slices.Collect(maps.Values(identities()))
	if own == recipient || len(kept) != 2 || !slices.Contains(kept, key+"\n") {
		t.Fatalf("the clone has %d identities, and the recipient %s", len(kept), own)
	}
	ofOriginal := original.enrol(invitation).holdfast("identity")
	ofClone := clone.enrol(invitation).holdfast("identity")
	if ofOriginal != recipient || ofClone != own {
		t.Error("enrolling the same machine again has changed its identity")
	}
}

func TestAHostThatEnrolsBeforeTheFirstReleaseIsToldToPublish(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	h := s.newHost("box")
	h.says("add one with: holdfast deliver DIR")
	h.enrol(s.serve().invite()).boot()
	h.says("nothing may have been published in the channel stable yet")
	for _, command := range []string{"status", "converge"} {
		out, _ := run(h.command("holdfast", command, "--root", h.root))
		if strings.Contains(out, "holdfast deliver") || !strings.Contains(out, "publish one in the channel stable") {
			t.Errorf("%s says:\n%s", command, out)
		}
	}
}

func TestNoInvitationPinsACertificateThatWillBeRenewed(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	ca, chain, key := testkit.Certificate(t, "127.0.0.1")
	testkit.WriteTree(t, s.dir, map[string]string{"ca.pem": ca, "leaf.pem": strings.TrimSuffix(chain, ca), "tls.key": key})
	v := s.serve()
	v.kill()
	v.flags = []string{"--tls-cert=leaf.pem", "--tls-key=tls.key"}
	v.url = strings.Replace(v.url, "http:", "https:", 1)
	v.start()
	s.refuses(s.command("fleet", "invite", "--url", v.url, s.database), 1, "lacks the CA")
	s.newHost("box").enrol(v.invite("--ca", "ca.pem"))
}
