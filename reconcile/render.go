package reconcile

import (
	"cmp"
	"context"
	"io"

	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/plan"
	"holdfast/reconcile/internal/txn"
)

// File is one file as a converge would write it.
type File struct {
	Surface string
	// Path is where it goes, as the host sees it.
	Path string
	// Private content holds a secret or an override.
	Private bool
	// Open gives the content. It fails for a file that has yet to be downloaded.
	Open func() (io.ReadCloser, error)
}

// Value is one key, and where its value comes from: "environment", "secret",
// "state", "encrypted", "generate", "site", "probe", "default", "release", "sha_key",
// or "missing". A variable comes from "host", "site" or "manifest", a component's from "use" or "component", and a fact
// from "fact".
type Value struct {
	// Kind is "variable", "fact", or empty for a key.
	Kind   string `json:"-"`
	Key    string `json:"key"`
	Source string `json:"source"`
	// Value is empty if it is Hidden: a secret, the hash of a secret or overridden surface, or made from one.
	// A variable or fact that is not text is given as JSON.
	Value  string `json:"value"`
	Hidden bool   `json:"hidden"`
	// Error says why an encrypted value cannot be opened, or a variable cannot be rendered.
	Error string `json:"error,omitempty"`
}

// Values returns, sorted, the values that a converge would use and the keys that it would miss.
// If the release or the host has any use for variables, they follow, and then the facts.
func Values(ctx context.Context, o Options) ([]Value, error) {
	_, seen, err := look(ctx, o, false, plan.Request{Render: func(driver.Want) {}})
	// What is wrong with a surface is for a plan to say.
	if seen == nil || seen.Values == nil {
		return nil, err
	}
	list := []Value{}
	for _, key := range seen.Values.Keys() {
		v, _ := seen.Values.Lookup(key)
		shown := Value{Key: key, Source: cmp.Or(v.Source, "missing"), Hidden: v.Secret || v.Private}
		if !shown.Hidden {
			shown.Value = v.Text
		}
		if v.Err != nil {
			shown.Error = v.Err.Error()
		}
		list = append(list, shown)
	}
	if !seen.Values.HasVariables() {
		return list, nil
	}
	variables, err := seen.Values.Variables(ctx)
	for _, v := range variables {
		shown := Value{Kind: "variable", Key: v.Name, Source: v.Source, Value: v.Text(), Hidden: v.Hidden}
		if v.Err != nil {
			shown.Error = v.Err.Error()
		}
		list = append(list, shown)
	}
	for _, v := range seen.Values.Facts() {
		list = append(list, Value{Kind: "fact", Key: v.Name, Source: v.Source, Value: v.Text()})
	}
	return list, err
}

// Render returns the files of a release with this host's values and overrides.
// It compares nothing with the host, and changes nothing.
func Render(ctx context.Context, o Options) ([]File, error) {
	var files []File
	_, _, err := look(ctx, o, false, plan.Request{Render: func(w driver.Want) {
		if !w.HasContent() {
			return
		}
		path := txn.PathOf(w.Target)
		fromRelease := w.Surface.HasTemplate() || w.Surface.Synced().Source != "" || w.Basis != ""
		if path != "" && fromRelease {
			files = append(files, File{Surface: w.Surface.ID, Path: path, Private: w.Private, Open: w.Content()})
		}
	}})
	return files, err
}
