// Package values resolves the keys that templates and commands use.
//
// A key comes from the first of: the environment, a secret's file, state.env,
// the release's file for the host's site, the manifest's probe, its default.
package values

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"holdfast/internal/durable"
	"holdfast/internal/envfile"
	"holdfast/internal/layout"
	"holdfast/internal/manifest"
	"holdfast/internal/proc"
	"holdfast/internal/release"
	"holdfast/internal/render"
	"holdfast/internal/report"
)

// Where a value came from.
const (
	fromEnvironment = "environment"
	fromSecret      = "secret"
	fromState       = "state"
	fromSite        = "site"
	fromProbe       = "probe"
	fromDefault     = "default"
	fromRelease     = "release"
	fromSurface     = "sha_key"
)

const schemaKey = "SCHEMA_VERSION"

// Value is one resolved key.
type Value struct {
	Text   string
	Source string
	// Secret values may be used only by a secret surface.
	Secret bool
	// Private values, the hashes of secret and overridden surfaces, may be used but not shown.
	Private bool
}

// Set holds a host's values for one release.
type Set struct {
	// Findings are what resolving and using the values brought up.
	Findings []report.Finding

	host        layout.Layout
	manifest    *manifest.Manifest
	all         map[string]Value
	state       *state
	secretEdits []SecretEdit
	probeErr    map[string]error
	// asked holds the keys that were looked up and came from the environment, or from nowhere.
	asked map[string]bool
}

// Edits are changes to the host's own files that are yet to be written.
type Edits struct {
	// State holds values for state.env, and Secrets the content of files in secrets/.
	State   map[string]string
	Secrets map[string][]byte
}

// Load resolves every value as if the edits had been made. A nil
// release leaves only what the host itself holds.
func Load(ctx context.Context, host layout.Layout, rel *release.Release, edits Edits) (*Set, error) {
	s := &Set{host: host, manifest: &manifest.Manifest{}, all: map[string]Value{}, probeErr: map[string]error{}, asked: map[string]bool{}}
	if rel != nil {
		s.manifest = rel.Manifest
	}
	if rel != nil && rel.Tag != "" {
		s.add(fromRelease, map[string]string{manifest.TagKey: rel.Tag})
	}
	secrets, err := s.readSecrets(ctx, edits.Secrets)
	if err != nil {
		return nil, err
	}
	if s.state, err = readState(ctx, host); err != nil {
		return nil, err
	}
	for _, key := range slices.Sorted(maps.Keys(edits.State)) {
		if err := s.edit(key, edits.State[key], secrets); err != nil {
			return nil, err
		}
	}
	s.add(fromEnvironment, environment())
	s.add(fromSecret, secrets)
	s.add(fromState, s.state.values)
	for key := range secrets {
		s.all[key] = Value{Text: s.all[key].Text, Source: s.all[key].Source, Secret: true}
	}
	if rel == nil {
		return s, nil
	}
	if err := s.addSite(rel.Dir); err != nil {
		return nil, err
	}
	s.add(fromDefault, map[string]string{manifest.TagKey: "local"})
	// Probes come last, so that they see the defaults.
	for _, probed := range []bool{false, true} {
		for _, key := range slices.Sorted(maps.Keys(s.manifest.Values)) {
			if (s.manifest.Values[key].Probe != "") == probed {
				s.addDeclared(ctx, rel.Dir, key)
			}
		}
	}
	// Migration only adds, so an older release leaves a newer number alone.
	if have, _ := strconv.Atoi(s.state.values[schemaKey]); have < s.manifest.Schema.Version {
		s.state.values[schemaKey] = strconv.Itoa(s.manifest.Schema.Version)
		s.all[schemaKey] = Value{Text: s.state.values[schemaKey], Source: fromState}
	}
	return s, nil
}

// add fills in the keys that no earlier tier has.
func (s *Set) add(source string, tier map[string]string) {
	for key, text := range tier {
		if _, ok := s.all[key]; !ok {
			s.all[key] = Value{Text: text, Source: source, Secret: slices.Contains(s.manifest.Schema.SecretKeys, key)}
		}
	}
}

func (s *Set) edit(key, text string, secrets map[string]string) error {
	if err := s.settable(key); err != nil {
		return err
	}
	if _, ok := secrets[key]; ok {
		return report.Hint(fmt.Errorf("%s is a secret, so state.env has no say in it", key), "change it with: holdfast set --secret %s", key)
	}
	s.state.values[key] = text
	return nil
}

func (s *Set) settable(key string) error {
	if !envfile.ValidKey(key) {
		return fmt.Errorf("%q is not a key: use capital letters, digits and _, starting with a letter", key)
	}
	if s.derivable()[key] || s.all[key].Source == fromRelease {
		return fmt.Errorf("%s is filled in by holdfast and cannot be set", key)
	}
	return nil
}

// derivable returns the keys that holdfast records itself.
func (s *Set) derivable() map[string]bool {
	keys := map[string]bool{}
	for _, key := range s.manifest.Schema.DerivableKeys {
		keys[key] = true
	}
	for _, surface := range s.manifest.Surfaces {
		if surface.SHAKey != "" {
			keys[surface.SHAKey] = true
		}
	}
	return keys
}

func (s *Set) addSite(releaseDir string) error {
	site := s.all["SITE"].Text
	if site == "" {
		return nil
	}
	if strings.ContainsAny(site, "/\x00") {
		return report.Hint(errors.New("SITE must be a plain name, with no slash"), "set it with: holdfast set SITE=NAME")
	}
	files, _ := os.ReadDir(filepath.Join(releaseDir, "sites")) // most releases have none
	i := slices.IndexFunc(files, func(f fs.DirEntry) bool { return f.Name() == site+".env" })
	if i < 0 {
		i = slices.IndexFunc(files, func(f fs.DirEntry) bool { return strings.EqualFold(f.Name(), site+".env") })
	}
	if i < 0 {
		if len(files) > 0 {
			s.Findings = append(s.Findings, report.Infof("no-site-file", "the release has no file in sites/ for this host's SITE"))
		}
		return nil
	}
	name := "sites/" + files[i].Name()
	data, err := durable.ReadFile(filepath.Join(releaseDir, name), envfile.SizeLimit)
	if err != nil {
		return report.BlameRelease(err)
	}
	tier, err := envfile.Parse(name, data)
	s.add(fromSite, tier)
	return report.BlameRelease(err)
}

// addDeclared gives a key that the host does not set its probe's result, or else its default.
func (s *Set) addDeclared(ctx context.Context, releaseDir, key string) {
	declared := s.manifest.Values[key]
	if _, ok := s.all[key]; ok {
		return
	}
	if declared.Probe != "" {
		probe := proc.Command{Args: proc.Shell(declared.Probe), Dir: releaseDir, Env: s.Environ(false), Timeout: declared.Timeout}
		out, err := probe.Output(ctx)
		if err == nil {
			text := strings.TrimSpace(string(out))
			s.add(fromProbe, map[string]string{key: text})
			if declared.Record == nil || *declared.Record {
				s.state.values[key] = text
			}
			return
		}
		// A probe runs before anything is known of what its output must not show.
		if failure, ok := errors.AsType[*proc.Error](err); ok && (len(s.manifest.Schema.SecretKeys) > 0 || len(s.Hidden()) > 0) {
			failure.Output = ""
		}
		s.probeErr[key] = err
	}
	if declared.Default != nil {
		s.add(fromDefault, map[string]string{key: *declared.Default})
		if err := s.probeErr[key]; err != nil {
			s.Findings = append(s.Findings, report.Warnf("probe-failed", "%s has its default, because its probe failed: %v", key, err))
		}
	}
}

// Lookup returns a key's value, and notes the use of one from the environment.
func (s *Set) Lookup(key string) (Value, bool) {
	v, ok := s.all[key]
	if ok && v.Source != fromEnvironment || s.asked[key] {
		return v, ok
	}
	if s.asked[key] = true; ok {
		s.Findings = append(s.Findings, report.Warnf("value-from-environment", "%s comes from the environment, which the supervisor does not see", key).
			Then("keep it with: holdfast set %s=VALUE", key))
	}
	return v, ok
}

// Known reports whether the host or the release names the key. A variable that
// merely happens to be in the environment does not count.
func (s *Set) Known(key string) bool {
	_, declared := s.manifest.Values[key]
	_, inState := s.state.values[key]
	return declared || inState || cmp.Or(s.all[key].Source, fromEnvironment) != fromEnvironment ||
		slices.Contains(s.manifest.Schema.RequiredKeys, key) || slices.Contains(s.manifest.Schema.SecretKeys, key)
}

// Keys returns, sorted, the known keys and those that were looked up.
func (s *Set) Keys() []string {
	keys := slices.Concat(slices.Collect(maps.Keys(s.all)), slices.Collect(maps.Keys(s.manifest.Values)), slices.Collect(maps.Keys(s.asked)))
	keys = slices.DeleteFunc(keys, func(key string) bool { return !s.Known(key) && !s.asked[key] })
	slices.Sort(keys)
	return slices.Compact(keys)
}

// Derive records a surface's hash under key.
func (s *Set) Derive(key, hash string, private bool) {
	s.all[key] = Value{Text: hash, Source: fromSurface, Private: private}
	s.state.values[key] = hash
}

// Conceal keeps a recorded value from being shown, unless it is derived again.
func (s *Set) Conceal(key string) {
	if v, ok := s.all[key]; ok {
		v.Private = true
		s.all[key] = v
	}
}

// Hidden returns the texts that no output may show.
func (s *Set) Hidden() []string {
	var texts []string
	for _, v := range s.all {
		if (v.Secret || v.Private) && v.Text != "" {
			texts = append(texts, render.Spellings(v.Text)...)
			// A command may print one line of a key or a certificate.
			for line := range strings.Lines(v.Text) {
				if line = strings.TrimSpace(line); len(line) > 3 && line != v.Text {
					texts = append(texts, line)
				}
			}
		}
	}
	return texts
}

// HiddenState returns, sorted, the keys of state.env whose values no output may show.
func (s *Set) HiddenState() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.state.values)), func(key string) bool { return !s.all[key].Secret && !s.all[key].Private })
}

// Environ returns, sorted, the secret values or the others as a command's variables.
func (s *Set) Environ(secret bool) []string {
	return s.variables(func(v Value) bool { return v.Secret == secret })
}

// Public returns, as Environ does, the values that may be stored and shown.
func (s *Set) Public() []string {
	return s.variables(func(v Value) bool { return !v.Secret && !v.Private })
}

func (s *Set) variables(wanted func(Value) bool) []string {
	var env []string
	for key, v := range s.all {
		if wanted(v) && v.Source != fromEnvironment && key != "PATH" && !strings.HasPrefix(key, "HOLDFAST_") &&
			len(key)+len(v.Text) < proc.ArgumentLimit && !strings.Contains(v.Text, "\x00") {
			env = append(env, key+"="+v.Text)
		}
	}
	slices.Sort(env)
	return env
}

// environment returns the variables that count as values: not those that a
// login, sudo or systemd sets, which would make a converge depend on who runs it.
func environment() map[string]string {
	const names = " HOME USER USERNAME LOGNAME PATH LANG LANGUAGE SHELL SHLVL PWD OLDPWD TERM COLORTERM MAIL HOSTNAME HOST TZ TMPDIR DISPLAY" +
		" EDITOR VISUAL PAGER COLUMNS LINES LS_COLORS NO_COLOR MOTD_SHOWN TMUX TMUX_PANE UID PS1 PS2 INVOCATION_ID JOURNAL_STREAM NOTIFY_SOCKET" +
		" WATCHDOG_PID WATCHDOG_USEC SYSTEMD_EXEC_PID RUNTIME_DIRECTORY STATE_DIRECTORY CREDENTIALS_DIRECTORY DBUS_SESSION_BUS_ADDRESS" +
		" SSH_CLIENT SSH_CONNECTION SSH_TTY SSH_AUTH_SOCK SSH_AGENT_PID "
	tier := map[string]string{}
	for _, variable := range os.Environ() {
		key, text, _ := strings.Cut(variable, "=")
		family, _, _ := strings.Cut(key, "_")
		if envfile.ValidKey(key) && !strings.Contains(names, " "+key+" ") && !slices.Contains([]string{"LC", "XDG", "SUDO", "HOLDFAST"}, family) {
			tier[key] = text
		}
	}
	return tier
}
