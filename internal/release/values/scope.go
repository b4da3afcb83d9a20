package values

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"holdfast/internal/base/envfile"
	"holdfast/internal/base/report"
	"holdfast/internal/release/jinja"
	"holdfast/internal/release/manifest"
)

// Scope is what one Jinja render sees. It notes what the render used, which
// decides whether the result may be shown, and whose fault a failure is.
type Scope struct {
	// Private is set once the render has used a value that may not be shown.
	Private bool
	// Overridden is set by the caller once the render has read an override.
	Overridden bool
	// Varies is set once the render has used something that may differ among hosts, and Guessed if that was a stand-in.
	Varies, Guessed bool

	// Host is set once it has used something that only the host can mend: a variable of its own, or a
	// fact that it lacks.
	Host bool

	// hostValue is set once it has used any value or fact of the host's.
	hostValue bool

	ctx     context.Context
	set     *Set
	item    *manifest.Item
	secrets bool
	// masked is set if stand-ins take the place of all that may not be shown.
	masked bool
	// component is the one whose variables the render sees, or nil. given holds those that it has asked a user for.
	component *manifest.Component
	given     map[givenKey]jinja.Value
}

// Scope starts a render. item may be nil, and secrets says whether the render may use them.
func (s *Set) Scope(ctx context.Context, item *manifest.Item, secrets bool) *Scope {
	return &Scope{ctx: ctx, set: s, item: item, secrets: secrets}
}

// Lookup gives the engine a name's value, or nil if there is none.
func (sc *Scope) Lookup(name string) (jinja.Value, error) {
	if name == "item" && sc.item != nil {
		sc.Varies = true
		sc.Host = sc.Host || sc.item.FromHost
		sc.Private = sc.Private || sc.item.Masked != nil
		return sc.item.Value, nil
	}
	if _, isValue := sc.set.all[name]; isValue {
		return sc.value(name)
	}
	if v, err := sc.lookupVariable(name); v != nil || err != nil {
		return v, err
	}
	switch name {
	case "facts":
		return sc.facts(""), nil
	case "value":
		return oneText(name, sc.namedValue), nil
	case "decrypt":
		return oneText(name, sc.decrypt), nil
	}
	// A host may define any name that the release does not, but none of a component's.
	sc.Varies = sc.Varies || (name != "range" && sc.component == nil)
	return sc.ansibleName(name), nil
}

// ErrSecret marks the use of a secret outside a secret surface.
var ErrSecret = errors.New("only a secret surface's template may use")

// judged is an error whose blame is already settled, so that Judge does not change it.
type judged struct{ error }

func (e judged) Unwrap() error { return e.error }

func oneText(name string, call func(string) (jinja.Value, error)) jinja.Func {
	return func(args []jinja.Value) (jinja.Value, error) {
		if len(args) == 1 {
			if text, ok := args[0].(jinja.Str); ok {
				return call(string(text))
			}
		}
		return nil, fmt.Errorf("%s takes one argument, which is text in quotes", name)
	}
}

func (sc *Scope) value(key string) (jinja.Value, error) {
	if sc.set.all[key].Secret && !sc.secrets {
		err := fmt.Errorf("%s is a secret, which %w", key, ErrSecret)
		err = report.Hint(err, "give the surface secret_surface: true")
		if !slices.Contains(sc.set.manifest.Schema.SecretKeys, key) {
			return nil, judged{err} // it is this host that made it a secret
		}
		return nil, err
	}
	v, _, err := sc.set.Use(key)
	if err != nil {
		return nil, judged{err}
	}
	sc.Private = sc.Private || v.Private || v.Secret
	sc.Varies = true
	sc.Guessed = sc.Guessed || v.Source == fromGuess
	ofTheHost := slices.Contains([]string{fromEnvironment, fromState, fromProbe, fromGuess}, v.Source)
	sc.hostValue = sc.hostValue || ofTheHost
	return sc.text(v.Text, v.Private || v.Secret), nil
}

func (sc *Scope) text(text string, private bool) jinja.Value {
	if private && sc.masked {
		return jinja.Verbatim(standIn)
	}
	return jinja.Verbatim(text)
}

// namedValue is value(NAME). The name is computed, so it is not quoted once it could hold a secret.
func (sc *Scope) namedValue(key string) (jinja.Value, error) {
	if _, ok := sc.set.all[key]; ok {
		return sc.value(key)
	}
	if !envfile.ValidKey(key) {
		return nil, errors.New("value takes a key: a capital letter, then capitals, digits and _")
	}
	if (sc.Private || sc.Overridden) && !sc.set.Known(key) {
		return nil, judged{errors.New("value was given a key that has no value")}
	}
	return nil, &jinja.UndefinedError{Name: key, What: key}
}

func (sc *Scope) decrypt(name string) (jinja.Value, error) {
	if !sc.secrets {
		return nil, report.Hint(fmt.Errorf("%w decrypt", ErrSecret), "give the surface secret_surface: true")
	}
	mayBeSecret := sc.Private || sc.Overridden
	o := sc.set.decrypt(sc.ctx, sc.inRelease(name))
	switch {
	case o.err == nil:
		sc.Private = true
		sc.Varies = true
		sc.Guessed = sc.set.guessing
		return sc.text(o.text, true), nil
	case o.file != nil:
		return nil, judged{o.err}
	case mayBeSecret: // a path that the release does not have may be made of a secret
		return nil, errors.New("decrypt was given a path that is not a file of the release")
	}
	return nil, o.err
}

// facts returns the mapping of the facts whose names start with prefix.
func (sc *Scope) facts(prefix string) *jinja.Lazy {
	var keys []string
	for _, name := range factNames {
		if rest, ok := strings.CutPrefix(name, prefix); ok {
			key, _, _ := strings.Cut(rest, ".")
			keys = append(keys, key)
		}
	}
	return &jinja.Lazy{Keys: slices.Compact(keys), Get: func(key string) (jinja.Value, error) {
		if !slices.Contains(factNames, prefix+key) {
			return sc.facts(prefix + key + "."), nil
		}
		return sc.fact(prefix + key), nil
	}}
}

// fact returns one of the host's facts, or nil if the host lacks it.
func (sc *Scope) fact(name string) jinja.Value {
	v := sc.set.fact(name)
	sc.Host = sc.Host || v == nil
	// No host can change its system to suit a component.
	ofTheSystem := sc.component != nil && strings.HasPrefix(name, "os.")
	sc.hostValue = sc.hostValue || !ofTheSystem
	sc.Varies = true
	sc.Guessed = sc.Guessed || sc.set.guesses(name)
	return v
}

// Judge turns a render's failure into the error to report, with its blame.
func (sc *Scope) Judge(err error) error {
	if _, settled := errors.AsType[judged](err); settled || err == nil {
		return err
	}
	undefined, ok := errors.AsType[*jinja.UndefinedError](err)
	if !ok || undefined.Name == "" {
		return sc.blame(err)
	}
	name := undefined.Name
	at, placed := errors.AsType[*jinja.Error](err)
	switch {
	case envfile.ValidKey(name) && placed:
		sc.set.Lookup(name) // so that holdfast values lists it
		missing := &MissingError{}
		missing.Add(name, fmt.Sprintf("%s:%d", at.File, at.Line))
		return missing
	case envfile.ValidKey(name):
		return report.BlameHost(report.Hint(err, "set it with: holdfast set %s=VALUE", name))
	case name == "item":
		return sc.blame(report.Hint(err, "only a surface with for_each has an item"))
	case strings.HasPrefix(name, "ansible_"), strings.HasPrefix(name, "inventory_hostname"):
		const next = "define it under vars, or use what holdfast knows of the host: facts.%s"
		return report.BlameHost(report.Hint(err, next, strings.Join(factNames, ", facts.")))
	}
	return sc.set.undefined(err)
}

func (sc *Scope) blame(err error) error {
	if sc.Host || sc.Overridden {
		return report.BlameHost(err)
	}
	return report.BlameRelease(err)
}
