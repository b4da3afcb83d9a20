package orders

import (
	"context"
	"os"
	"slices"
	"strings"

	"holdfast/internal/base/envfile"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/proc"
	"holdfast/internal/feed/fleet"
	"holdfast/internal/release/secret"
	"holdfast/internal/release/values"
	"holdfast/internal/versions"
)

// readableSecrets is what the host tells the server of the secrets that it can read.
type readableSecrets struct {
	// wanted stands for the enrolment, releases, identities and secrets that the host
	// has, and found for those that were last looked through.
	wanted, found string
	unsent        *fleet.Secrets
}

func namesIn(dir string) (names []string) {
	entries, _ := os.ReadDir(dir) // a converge reports a directory that cannot be read
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), ".") {
			names = append(names, entry.Name())
		}
	}
	return names
}

// unsentSecrets returns a list that the server lacks. Making one reads every release, so
// it leaves that to Run. The caller holds the lock.
func (d *Desk) unsentSecrets(credential string) *fleet.Secrets {
	sources := append(namesIn(d.Host.Versions()), credential)
	for _, dir := range []string{secret.IdentitiesDir, values.SecretsDir, values.GeneratedDir} {
		sources = append(sources, strings.Join(namesIn(d.Host.Path(dir)), "/"))
	}
	d.readable.wanted = strings.Join(sources, "\n")
	if d.readable.wanted != d.readable.found {
		proc.Ring(d.work)
	}
	return d.readable.unsent
}

// findSecrets makes the list anew, if it may have changed.
func (d *Desk) findSecrets(ctx context.Context) {
	d.mu.Lock()
	was := d.readable
	d.mu.Unlock()
	if was.wanted == was.found {
		return
	}
	list := listSecrets(ctx, d.Host)
	d.mu.Lock()
	d.readable.found = was.wanted
	d.readable.unsent = &list
	d.mu.Unlock()
	d.News()
}

func listSecrets(ctx context.Context, host layout.Layout) (s fleet.Secrets) {
	own, _ := secret.HostRecipient(ctx, host)
	identities, _ := secret.HostIdentities(ctx, host) // it gives those that it could read
	s.Identities = slices.DeleteFunc(slices.Clone(identities.Recipients), func(r string) bool { return r == own })
	for _, name := range slices.Concat(namesIn(host.Path(values.SecretsDir)), namesIn(host.Path(values.GeneratedDir))) {
		if key := strings.ToUpper(name); envfile.ValidKey(key) {
			s.Keys = append(s.Keys, key)
		}
	}
	for _, v := range versions.On(host).Read().Versions {
		if v.Release() != "" {
			s.Files = append(s.Files, secret.Readable(ctx, v.Release(), identities)...)
		}
	}
	return s.Bounded()
}
