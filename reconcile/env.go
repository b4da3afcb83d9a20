package reconcile

import (
	"context"
	"slices"
	"strings"

	"holdfast/internal/release"
	"holdfast/internal/release/manifest"
	"holdfast/internal/release/values"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// A plan makes the environments of its own commands. These are for commands that run with no plan at hand.

// hostValues returns the values that the host holds with no release.
func hostValues(ctx context.Context, sys *system.System, secretKeys []string) (*values.Set, error) {
	m := &manifest.Manifest{Schema: manifest.StateSchema{SecretKeys: secretKeys}}
	return values.Load(ctx, sys.Host, &release.Release{Manifest: m}, values.Edits{})
}

// withOldValues returns env with the values and secrets that go with the old files, which must be back by now.
func withOldValues(ctx context.Context, sys *system.System, env system.Env, j *txn.Journal) system.Env {
	env = env.WithValues(j.Env...)
	held, err := hostValues(ctx, sys, j.SecretKeys)
	if err != nil {
		return env // if the host's own files cannot be read, the undo still goes on
	}
	env = env.WithSecrets(held.Reopen(ctx, j.Encrypted)...)
	env = env.WithSecrets(held.Environ(true)...)
	sys.Hider.Secrets = append(sys.Hider.Secrets, held.Hidden()...)
	return env
}

// installedEnv returns the installed release's values, for commands that run in dir, and has their output
// checked against the installed private files. With an error, it returns an environment without values.
func installedEnv(
	ctx context.Context, sys *system.System, installed *record.Record, dir string, secretKeys []string,
) (system.Env, error) {
	for _, e := range installed.Entries {
		if path := txn.PathOf(e.Target); e.Private && path != "" {
			sys.HideFile(sys.Host.Path(path))
			sys.Hider.Public = append(sys.Hider.Public, []byte(path))
		}
	}
	sys.Hider.Public = append(sys.Hider.Public, []byte(strings.Join(installed.Env, "\n")))
	held, err := hostValues(ctx, sys, secretKeys)
	if err != nil {
		return system.NewEnv(dir, nil, nil), err
	}
	for _, key := range installed.Hidden {
		held.Conceal(key)
	}
	public := slices.Concat(held.Environ(false), installed.Env)
	decrypted := held.Reopen(ctx, installed.Encrypted)
	secrets := slices.Concat(decrypted, held.Environ(true))
	sys.Hider.Secrets = held.Hidden()
	return system.NewEnv(dir, public, secrets), nil
}
