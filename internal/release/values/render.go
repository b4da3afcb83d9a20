package values

import (
	"errors"
	"fmt"
	"io/fs"

	"holdfast/internal/base/report"
	"holdfast/internal/release/jinja"
	"holdfast/internal/release/render"
)

// A Loader reads a file that a template or a variable asks for.
type Loader func(name string) ([]byte, error)

// Render renders a template at the end of buf.
func (sc *Scope) Render(t *jinja.Template, buf []byte, load Loader) ([]byte, error) {
	out, err := t.Append(buf, sc.env(load))
	sc.set.noteEndless(err)
	return out, sc.confine(err)
}

// Evaluate renders a variable, even if a value has the same name.
func (sc *Scope) Evaluate(v Variable) (jinja.Value, error) {
	value, err := sc.variable(v)
	if err != nil || !jinja.IsTemplated(value) {
		return value, err
	}
	value, err = jinja.Evaluate(v.Name, value, sc.env(sc.set.load))
	sc.set.noteEndless(err)
	return value, sc.confine(err)
}

func (sc *Scope) env(load Loader) jinja.Env {
	return jinja.Env{
		Lookup:    sc.Lookup,
		Load:      load,
		Root:      sc.component.Root(),
		Getenv:    sc.getenv,
		Templated: sc.templated,
		KeepText:  sc.set.keepText,
	}
}

func (sc *Scope) variable(v Variable) (jinja.Value, error) {
	if sc.set.guessing {
		sc.set.Used[v.Name] = true
	}
	sc.Varies = sc.Varies || v.Source != fromComponent
	sc.Host = sc.Host || v.Source == fromHost
	if sc.set.endless != nil && jinja.IsTemplated(v.Value) {
		return nil, fmt.Errorf("%s is not tried, since %w", v.Name, sc.set.endless)
	}
	return v.Value, nil
}

func (sc *Scope) templated(name string) bool {
	if c := sc.component; c != nil {
		return c.Given[name].Value == nil && jinja.IsTemplated(c.Defaults[name].Value)
	}
	vars, _ := sc.set.variables(sc.ctx) // using a variable reports the error
	return jinja.IsTemplated(vars[name].Value)
}

// noteEndless remembers a variable that has passed a limit. That takes long,
// and each variable that is made from it would take as long again.
func (s *Set) noteEndless(err error) {
	if s.endless != nil || !errors.Is(err, jinja.ErrLimit) {
		return
	}
	if inside, ok := errors.AsType[*jinja.VariableError](err); ok {
		s.endless = inside
	}
}

func (s *Set) load(name string) ([]byte, error) {
	if s.release == nil {
		return nil, fs.ErrNotExist
	}
	return s.release.ReadFile(name, render.SizeLimit)
}

// keepText lets a release that was sealed when variables were not rendered go on working:
// a text of its own that cannot be rendered, such as Prometheus's {{ $labels.job }}, stays as it is.
func (s *Set) keepText(file string, failure error) bool {
	if s.release == nil || file == s.host.Path(VarsPath) || !s.release.IsFirstFormat() {
		return false
	}
	if _, settled := errors.AsType[judged](failure); settled && !errors.Is(failure, ErrSecret) {
		return false
	}
	s.warnOnce(report.Warnf("unrendered", "a variable keeps its braces, since it cannot be rendered: %v", failure).
		Then("put !unsafe before text that is meant as it is, and build the release again"))
	return true
}

func (s *Set) warnOnce(f report.Finding) {
	if !s.warned[f] {
		s.warned[f] = true
		s.Findings = append(s.Findings, f)
	}
}
