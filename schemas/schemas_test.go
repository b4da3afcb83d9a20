// Package schemas holds JSON Schemas for editors. Its tests hold them to the parsers.
package schemas

import (
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v4"

	"holdfast/internal/base/config"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/release/manifest"
	"holdfast/internal/release/shipped"
	"holdfast/internal/testkit"
)

func compile(t *testing.T, name string) *jsonschema.Schema {
	t.Helper()
	schema, err := jsonschema.NewCompiler().Compile(name + ".schema.json")
	if err != nil {
		t.Fatal(err)
	}
	return schema
}

func TestSchemasHaveExactlyTheParsersFields(t *testing.T) {
	var compare func(where string, s *jsonschema.Schema, typ reflect.Type)
	compare = func(where string, s *jsonschema.Schema, typ reflect.Type) {
		if s.Ref != nil {
			s = s.Ref
		}
		switch typ.Kind() {
		case reflect.Pointer:
			compare(where, s, typ.Elem())
		case reflect.Slice:
			compare(where, s.Items2020, typ.Elem())
		case reflect.Map:
			if typ == reflect.TypeFor[manifest.Vars]() {
				return
			}
			item, _ := s.AdditionalProperties.(*jsonschema.Schema)
			for pattern, matching := range s.PatternProperties {
				if pattern.MatchString("KEY") {
					item = matching
				}
			}
			compare(where, item, typ.Elem())
		case reflect.Struct:
			left := maps.Clone(s.Properties)
			fields := reflect.VisibleFields(typ)
			for _, kind := range manifest.Kinds {
				if typ == reflect.TypeFor[manifest.Surface]() && kind.Spec != nil {
					fields = append(fields, reflect.VisibleFields(reflect.TypeOf(kind.Spec()).Elem())...)
				}
			}
			for _, f := range fields {
				if name := f.Tag.Get("yaml"); name == "" || name == "-" || f.Anonymous {
					continue
				} else if s.Properties[name] == nil {
					t.Errorf("the schema lacks %s.%s", where, name)
				} else {
					compare(where+"."+name, s.Properties[name], f.Type)
					delete(left, name)
				}
			}
			if len(left) > 0 || s.AdditionalProperties != false {
				t.Errorf("the schema of %s allows more than the parser: %v", where, slices.Collect(maps.Keys(left)))
			}
		}
	}
	compare("manifest", compile(t, "manifest"), reflect.TypeFor[manifest.Manifest]())
	compare("config", compile(t, "config"), reflect.TypeFor[config.Config]())
}

func TestSchemaGivesEachKindTheFieldsOfItsSpec(t *testing.T) {
	surface := compile(t, "manifest").Properties["surfaces"].Items2020.Ref
	for _, kind := range manifest.Kinds {
		i := slices.IndexFunc(surface.AllOf, func(rule *jsonschema.Schema) bool {
			name := rule.If.Properties["kind"]
			return name != nil && name.Validate(kind.Name) == nil && rule.Then.PropertyNames != nil
		})
		if i < 0 || surface.Properties["kind"].Validate(kind.Name) != nil {
			t.Errorf("the schema lacks the kind %s, or the list of its fields", kind.Name)
			continue
		}
		for field := range surface.Properties {
			allowed := surface.AllOf[i].Then.PropertyNames.Validate(field) == nil
			if takes := kind.Takes(field) || slices.Contains(kind.OwnFields(), field); allowed != takes {
				t.Errorf("%s.%s: the schema allows it: %t; the kind takes it: %t", kind.Name, field, allowed, takes)
			}
		}
	}
}

func agree(t *testing.T, schema *jsonschema.Schema, text string, findings []report.Finding) {
	t.Helper()
	var doc any
	if err := yaml.Load([]byte(text), &doc); err != nil {
		t.Fatal(err)
	}
	if err := schema.Validate(doc); (err == nil) != (findings == nil) {
		t.Errorf("%s\nthe schema says: %v\nthe parser says: %v", text, err, findings)
	}
}

func TestManifestSchemaAndParserAgree(t *testing.T) {
	schema := compile(t, "manifest")
	var texts []string
	examples, _ := filepath.Glob("../examples/*/manifest.yaml")
	if len(examples) == 0 {
		t.Fatal("no examples")
	}
	for _, name := range examples {
		data, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		texts = append(texts, string(data))
	}
	// Every kind meets every field that only some kinds take.
	for _, kind := range []string{
		"kind: render_from_state, template: t, out: /a", "kind: persist_rendered, template: t, out: /a, secret_surface: true",
		"kind: sync_verified, source: s/, out: /a/, checksum_source: S", "kind: network_apply, applier: sysctl, scope: net, template: t",
		"kind: render_from_state", "kind: persist_rendered, out: /a", "kind: network_apply, applier: nftables", "kind: other",
		"x-kind: none, out: /a", "content: c, out: /a", "kind: persist_rendered, out: /a, generate: g", "kind: block, out: /a",
	} {
		for _, field := range []string{
			"x-note: 1", "other: 1", "out: /a", "template: t", "renderer: json", "placeholder_completeness: false", "sha_key: K", "sha_key: k",
			"images: {a: 1}", "patch_only: [image_tags]", "source: s", "checksum_source: S", "accept: [a]", "writable_copy: true", "applier: a", "scope: a",
			"mode: 644", "mode: '0644'", "mode: rw", "owner: 0", "group: g", "in_place: true", "gate: true", "timeout: 5s", "timeout: 5", "notify: a",
			"syntax: jinja", "syntax: mustache", "for_each: a.b", "for_each: '{{ a }}'", "for_each: [a]",
			"content: c", "generate: g", "exclusive: true",
			"restart_process: a", "when: {exists: /a}", "when: {value: A}", "when: {exists: /a, command: b}",
		} {
			if name, _, _ := strings.Cut(field, " "); !strings.Contains(" "+kind, " "+name) {
				texts = append(texts, "manifest_version: 1\nsurfaces: [{id: a, "+kind+", "+field+"}]")
			}
		}
	}
	for _, rest := range []string{
		"surfaces:", "values: {A: {default: 1}, B: , x-c: 1}", "values: {a: {}}", "values: {A: {record: true}}", "actions: {a: {}}",
		"vars: {a: [1, {b: c}]}", "vars: [a]", "values: {A: {encrypted: a.age}}", "values: {A: {encrypted: /a}}", "values: {A: {encrypted: a, probe: b}}",
		"actions: {a: {run: a, fallback: b}}", "health: {settle: 0, checks: [{id: a, unit: a}]}", "health: {checks: [{id: a}]}", "unmanaged: [{}]",
		"values: {A: {generate: a, timeout: 1s}}", "values: {A: {generate: a, default: b}}", "values: {A: {generate: a, record: true}}",
		"health: {checks: [{id: a, http: 'https://a', ca: c, contains: d}]}", "health: {checks: [{id: a, unit: a, contains: d}]}",
	} {
		texts = append(texts, "manifest_version: 1\n"+rest)
	}
	for _, text := range append(texts, "manifest_version: 2", "surfaces: []") {
		_, findings := manifest.Parse("m", []byte(text))
		agree(t, schema, text, findings)
	}
}

func TestSchemaTakesTheShippedComponents(t *testing.T) {
	schema := compile(t, "manifest")
	for _, name := range shipped.Names() {
		agree(t, schema, string(testkit.Must(shipped.Manifest(name))), nil)
	}
}

func TestConfigSchemaAndParserAgree(t *testing.T) {
	// An editor cannot know whether the host is enrolled, so the schema allows what an enrolled host does.
	schema, host := compile(t, "config"), layout.Layout{Root: t.TempDir()}
	testkit.WriteTree(t, host.Etc(), map[string]string{config.EnrolmentName: `{"server": "https://h", "feed": "https://h/a", "channel": "beta"}`})
	for _, text := range []string{
		"{}", "interval: 1m30s", "interval: 60", "settle: 0", "other: 1", "x-other: 1", "release: local", "release: other", "checkout: a",
		"{release: local, checkout: /a, on_event: cat, metrics_file: /m}", "feed:", "feed: {}", "feed: {window: Sat}", "feed: {url: 'ftp://h'}",
		"feed: {url: 'https://h/a', channel: beta, interval: 1h, window: Sat, ca_file: /c, token_file: /t}",
	} {
		_, findings := config.ParseOn(host, "c", []byte(text))
		agree(t, schema, text, findings)
	}
}
