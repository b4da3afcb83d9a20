package values

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/release/jinja"
	"holdfast/internal/release/manifest"
)

// VarsPath is the host's own file of variables.
const VarsPath = layout.EtcDir + "/vars.yaml"

// Where a variable came from, besides fromSite.
const (
	fromHost      = "host"
	fromManifest  = "manifest"
	fromFact      = "fact"
	fromComponent = "component"
	fromUse       = "use"
)

// Variable is a variable or a fact, with its source.
type Variable struct {
	Name, Source string
	// Var's Value is nil for a fact that the host lacks.
	manifest.Var
}

// Text spells a variable for people: text as it is, and anything else as JSON.
func (v Variable) Text() string {
	if text, ok := v.Value.(jinja.Str); ok || v.Value == nil {
		return string(text)
	}
	text, err := jinja.JSON(v.Value)
	if err != nil {
		return "(" + err.Error() + ")"
	}
	return text
}

// HasVariables reports whether the release or the host has any variables, or a template that could use one.
func (s *Set) HasVariables() bool {
	_, err := os.Stat(s.host.Path(VarsPath))
	return err == nil || len(s.manifest.Vars) > 0 || s.manifest.UsesVariables()
}

// variables reads the files of variables when they are first needed, so that a release without any pays nothing.
func (s *Set) variables(ctx context.Context) (map[string]Variable, error) {
	if s.vars == nil {
		s.vars = map[string]Variable{}
		s.varsErr = s.readVariables(ctx)
	}
	return s.vars, s.varsErr
}

func (s *Set) readVariables(ctx context.Context) error {
	own, err := s.hostVariables(ctx)
	if err != nil {
		return report.BlameHost(err)
	}
	if !s.Elsewhere {
		s.addVariables(fromHost, own)
	}
	for _, name := range slices.Backward(s.site.Vars) {
		file, err := ReadSiteVars(s.release, name, name)
		if err == nil {
			s.addVariables(fromSite, file.Vars)
		}
		if err := s.siteFault(name, err); err != nil {
			return err
		}
	}
	s.addVariables(fromManifest, s.manifest.Vars)
	s.addVariables(fromHost, own) // for another site, they only fill gaps
	return nil
}

// addVariables fills in the names that no earlier source has given.
func (s *Set) addVariables(source string, given manifest.Vars) {
	for name, v := range given {
		if _, ok := s.vars[name]; !ok {
			s.vars[name] = Variable{name, source, v}
		}
	}
}

func (s *Set) hostVariables(ctx context.Context) (manifest.Vars, error) {
	path, err := s.host.Resolve(VarsPath)
	if err != nil {
		return nil, err
	}
	data, err := durable.ReadSettled(ctx, path, manifest.SizeLimit)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	file, err := manifest.ParseVars(s.host.Path(VarsPath), data)
	for _, respelled := range file.Respelled {
		// The hint is left out, since a log must not quote the host's file.
		s.warnOnce(report.Warnf("unquoted", "%v", respelled.Err))
	}
	return file.Vars, err
}

// A Shown is a variable, rendered for people to read.
type Shown struct {
	Variable
	// Hidden is set if it is made from a secret, and so has no Value.
	Hidden bool
	// Err says why it cannot be rendered. Its Value is then as it is written.
	Err error
}

// Variables returns the variables, sorted, and then those of each component.
func (s *Set) Variables(ctx context.Context) (list []Shown, err error) {
	vars, err := s.variables(ctx)
	for _, name := range slices.Sorted(maps.Keys(vars)) {
		list = append(list, s.show(ctx, vars[name], nil))
	}
	for _, c := range s.manifest.Components {
		for _, name := range c.Settable() {
			v, owner, _ := s.definition(ctx, name, c) // only the release's own variables can be missing
			shown := s.show(ctx, v, owner)
			shown.Name = c.ID + "/" + name
			if owner != c {
				shown.Source = fromUse
			}
			list = append(list, shown)
		}
	}
	return list, err
}

func (s *Set) show(ctx context.Context, v Variable, in *manifest.Component) Shown {
	shown := Shown{Variable: v}
	sc := s.Scope(ctx, nil, false).In(in)
	shown.Value, shown.Err = sc.Evaluate(v)
	if sc.Private || errors.Is(shown.Err, ErrSecret) {
		return Shown{Variable: Variable{Name: v.Name, Source: v.Source}, Hidden: true}
	}
	if shown.Err != nil {
		shown.Value, _ = jinja.AsWritten(v.Value) // one that is too large for that is not shown
	}
	// A variable that uses item has a value for each item, and none of its own.
	if undefined, ok := errors.AsType[*jinja.UndefinedError](shown.Err); ok && undefined.Name == "item" {
		shown.Err = nil
	}
	return shown
}

// Facts reads and returns every fact.
func (s *Set) Facts() (list []Variable) {
	for _, name := range factNames {
		fact := Variable{Name: "facts." + name, Source: fromFact}
		fact.Value = s.fact(name)
		if fact.Value == nil {
			fact.Source = "missing"
		}
		list = append(list, fact)
	}
	return list
}

func (s *Set) fact(name string) jinja.Value {
	if s.guessing && (name == "cpus" || name == "memory_mb") {
		return jinja.Int(1)
	}
	if s.guesses(name) {
		system := map[string]string{"os.id": "debian", "os.version_id": "12", "os.codename": "bookworm"}
		return jinja.Str(cmp.Or(system[name], standIn))
	}
	if s.facts == nil {
		s.facts = newFacts(s.host)
	}
	return s.facts[name]()
}
