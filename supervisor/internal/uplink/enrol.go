// Package uplink joins a host to a fleet server, sends its reports, and asks for its place in a wave.
//
// It runs beside the supervisor's loop, and nothing that the loop does waits for it.
// The server's answers decide whether the host now takes a release that the signed
// index offers in waves. They also bring orders, which the package orders judges.
package uplink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"aead.dev/minisign"

	"holdfast/internal/base/config"
	"holdfast/internal/base/durable"
	"holdfast/internal/base/envfile"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
	"holdfast/internal/base/textfile"
	"holdfast/internal/feed"
	"holdfast/internal/feed/bundle"
	"holdfast/internal/feed/fleet"
	"holdfast/internal/release/secret"
)

const (
	// InvitationName is the file, in the operator's directory, with which the supervisor enrols by itself.
	InvitationName = config.InvitationName
	caName         = "enrolment-ca.pem"
	// pendingName holds the credential of an enrolment whose answer has not arrived.
	pendingName = "enrolling"
	smallLimit  = 4 << 10
	usedKept    = 20
)

// identify returns a client that says which machine and which boot this is, without giving away their ids.
func identify(host layout.Layout) *fleet.Client {
	return &fleet.Client{
		Machine: fleet.Hash("holdfast fleet " + feed.MachineID(host))[:16],
		Boot:    fleet.Hash(proc.BootID() + host.Root)[:16],
	}
}

// hostName returns the kernel's name for the host. A directory that stands in for a host may have its own.
func hostName(host layout.Layout) string {
	name, _ := os.Hostname()
	if text, err := durable.ReadFile(host.Path("/etc/hostname"), smallLimit); err == nil && host.Rooted() {
		name = cmp.Or(textfile.Trim(text), name)
	}
	return name
}

func hashOf(i fleet.Invitation) string { return fleet.Hash(i.Secret)[:16] }

// Copied reports whether the host's enrolment was made by another machine.
func Copied(host layout.Layout) bool {
	e, _ := config.LoadEnrolment(host) // a damaged one names no machine
	return e.Machine != "" && e.Machine != identify(host).Machine
}

// Enrol trades an invitation for a credential, and sets the host up to follow its feed.
// If the server refuses, the host stays as it was. An empty name means the host's own.
func Enrol(ctx context.Context, host layout.Layout, i fleet.Invitation, name string) (e config.Enrolment, err error) {
	c := identify(host)
	c.Server = i.Server
	c.Name = name
	if name == "" {
		c.Name = hostName(host)
	}
	c.Rename = name != ""
	if c.Transport, err = checkInvitation(i); err != nil {
		return e, err
	}
	unlock, err := config.LockEnrolment(ctx, host)
	if err != nil {
		return e, err
	}
	defer unlock()
	old, _ := config.LoadEnrolment(host) // enrolling again is how a damaged one is mended
	e = enrolmentOf(i)
	e.Used = old.Used
	// The old credential lets the host keep its name. It is sent only to the server that knows it,
	// and not from a copy of an enrolled disk, which must not take the original's name.
	previous := ""
	if old.Server == i.Server && old.Machine == c.Machine && old.Credential != "" {
		previous = old.Credential
	}
	if c.Credential, err = pendingCredential(host, hashOf(i)+c.Machine); err != nil {
		return e, err
	}
	if err = c.Enrol(ctx, i.Secret, previous); err != nil {
		if refusal, ok := errors.AsType[*fleet.Refusal](err); ok && refusal.Status < http.StatusInternalServerError {
			if refusal.Status != http.StatusConflict { // that one is about the name
				err = report.Hint(err, "make a new invitation with: holdfast-fleet invite")
			}
			return e, errors.Join(err, durable.Delete(host.State(pendingName)))
		}
		return e, err
	}
	e.Name = c.Name
	e.Credential = c.Credential
	e.Machine = c.Machine
	e.Used = append(slices.Clone(e.Used[max(0, len(e.Used)-usedKept+1):]), hashOf(i))
	if err := install(ctx, host, i, e); err != nil {
		return e, err
	}
	return e, durable.Delete(host.State(pendingName))
}

// checkInvitation refuses keys, values or a CA that cannot be used, and returns the way to the invitation's server.
func checkInvitation(i fleet.Invitation) (http.RoundTripper, error) {
	transport, err := fleet.Transport([]byte(i.CA))
	if err != nil {
		return nil, fmt.Errorf("the invitation: %w", err)
	}
	if _, err := envfile.Set("state.env", nil, i.Values); err != nil {
		return nil, fmt.Errorf("the invitation: %w", err)
	}
	for _, key := range i.Keys {
		if new(minisign.PublicKey).UnmarshalText([]byte(key)) != nil || strings.Contains(key, "\n") {
			return nil, errors.New("the invitation's key is not a minisign public key")
		}
	}
	return transport, nil
}

// enrolmentOf returns what an invitation says, without what only its server can.
func enrolmentOf(i fleet.Invitation) config.Enrolment {
	e := config.Enrolment{Server: i.Server, Feed: i.Feed, Channel: i.Channel}
	if i.CA != "" {
		e.CAFile = filepath.Join(layout.EtcDir, caName)
	}
	return e
}

// pendingCredential returns the credential to enrol with. It is on the disk before the server
// hears of it, so that after a lost answer the next try uses the invitation no further.
func pendingCredential(host layout.Layout, purpose string) (string, error) {
	text, _ := durable.ReadFile(host.State(pendingName), smallLimit)
	if credential, found := strings.CutPrefix(string(text), purpose+" "); found {
		return credential, nil
	}
	credential := fleet.NewSecret("hfh")
	return credential, durable.WriteWithDirs(host.State(pendingName), []byte(purpose+" "+credential), 0o600)
}

// install writes the first values, the keys and the CA, and then the enrolment that needs them.
func install(ctx context.Context, host layout.Layout, i fleet.Invitation, e config.Enrolment) error {
	if err := addFirstValues(ctx, host, i.Values); err != nil {
		return err
	}
	keys := map[string][]byte{}
	for _, key := range i.Keys {
		name := "enrolment-" + fleet.Hash(key)[:8] + ".pub"
		keys[name] = []byte("untrusted comment: from an invitation\n" + key + "\n")
	}
	if err := bundle.Trust(ctx, host, keys); err != nil {
		return err
	}
	if e.CAFile != "" {
		if err := durable.WriteWithDirs(host.Path(e.CAFile), []byte(i.CA), 0o644); err != nil {
			return err
		}
	}
	// This comes just before the new enrolment, after which nothing shows that the disk is a copy.
	if Copied(host) {
		if err := secret.ReplaceCopiedIdentity(ctx, host); err != nil {
			return fmt.Errorf("replace the identity that was copied from another machine: %w", err)
		}
	}
	if err := e.Write(host); err != nil {
		return err
	}
	// The host stops trusting the keys of a fleet that it has left.
	return bundle.Distrust(ctx, host, func(name string) bool {
		return strings.HasPrefix(name, "enrolment-") && keys[name] == nil
	})
}
