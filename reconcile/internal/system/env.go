package system

import (
	"os"
	"slices"
)

// Env is where a release's commands run, and the variables that they get. It never
// changes: each method returns a new one. Of two variables with one name, the later wins.
type Env struct {
	dir    string
	values []string
	// secrets are only for the commands of a secret surface.
	secrets []string
}

// NewEnv returns the environment of the release in dir.
func NewEnv(dir string, values, secrets []string) Env {
	return Env{dir: dir, values: slices.Clone(values), secrets: slices.Clone(secrets)}
}

// Dir returns the directory in which commands run.
func (e Env) Dir() string { return e.dir }

// Values returns the variables that every command gets.
func (e Env) Values() []string { return slices.Clone(e.values) }

// In returns the environment with another release's directory, unless that release has been retired.
func (e Env) In(dir string) Env {
	if _, err := os.Stat(dir); err == nil {
		e.dir = dir
	}
	return e
}

// WithValues returns the environment with further variables for every command.
func (e Env) WithValues(values ...string) Env {
	e.values = slices.Concat(e.values, values)
	return e
}

// WithSecrets returns the environment with further variables for the commands of a secret surface.
func (e Env) WithSecrets(secrets ...string) Env {
	e.secrets = slices.Concat(e.secrets, secrets)
	return e
}
