package server

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v4"

	"holdfast/fleet/internal/store"
	"holdfast/internal/feed"
	"holdfast/internal/feed/bundle"
	"holdfast/internal/feed/fleet"
	"holdfast/internal/testkit"
)

type schema struct {
	Ref        string             `yaml:"$ref"`
	AllOf      []*schema          `yaml:"allOf"`
	Items      *schema            `yaml:"items"`
	Properties map[string]*schema `yaml:"properties"`
}

type document struct {
	Paths      map[string]map[string]yaml.Node
	Components struct{ Schemas map[string]*schema }
}

func readDocument(t *testing.T) (d document) {
	if err := yaml.Unmarshal(openAPI, &d); err != nil {
		t.Fatal(err)
	}
	return d
}

func TestEachRouteIsDescribedAndNeedsItsRole(t *testing.T) {
	db, err := store.OpenSQLite(t.Context(), t.TempDir(), true)
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	viewer, err := db.CreateToken(t.Context(), "test", "", store.Viewer)
	if err != nil {
		t.Fatal(err)
	}
	s, described := New(Options{Store: db}), map[string]store.Role{}
	for route, methods := range readDocument(t).Paths {
		delete(methods, "parameters")
		for method, node := range methods {
			var operation struct {
				Role store.Role `yaml:"x-role"`
			}
			if err := node.Decode(&operation); err != nil {
				t.Fatal(err)
			}
			method = strings.ToUpper(method)
			described[method+" "+route] = operation.Role
			r := httptest.NewRequest(method, regexp.MustCompile(`{\w+}`).ReplaceAllString(route, "1"), nil)
			if _, pattern := s.mux.Handler(r); strings.Replace(pattern, "...", "", 1) != method+" "+route {
				t.Errorf("%s %s is described, and %q answers it", method, route, pattern)
			}
			status := func() int { w := httptest.NewRecorder(); s.ServeHTTP(w, r); return w.Code }
			if operation.Role != "" && status() != http.StatusUnauthorized {
				t.Errorf("%s %s answers without a token", method, route)
			}
			if r.Header.Set("Authorization", "bearer "+viewer.Secret); (status() == http.StatusForbidden) != (operation.Role == store.Operator) {
				t.Errorf("%s %s is for the role %q, and answers a viewer %d", method, route, operation.Role, status())
			}
		}
	}
	for _, r := range apiRoutes {
		if described[r.pattern] != r.role {
			t.Errorf("%s is not described, with the role %s", r.pattern, r.role)
		}
	}
}

func TestTheSchemasHaveExactlyTheFields(t *testing.T) {
	schemas := readDocument(t).Components.Schemas
	var flat func(*schema) schema
	flat = func(s *schema) schema {
		if s.Ref != "" {
			return flat(schemas[path.Base(s.Ref)])
		}
		all := schema{Items: s.Items, Properties: map[string]*schema{}}
		for _, part := range s.AllOf {
			maps.Copy(all.Properties, flat(part).Properties)
		}
		maps.Copy(all.Properties, s.Properties)
		return all
	}
	var compare func(string, *schema, reflect.Type)
	compare = func(where string, of *schema, typ reflect.Type) {
		switch s := flat(of); {
		case typ.Kind() == reflect.Pointer:
			compare(where, of, typ.Elem())
		case typ.Kind() == reflect.Slice:
			compare(where, s.Items, typ.Elem())
		case typ.Kind() == reflect.Struct:
			for _, f := range reflect.VisibleFields(typ) {
				name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
				if s.Properties[name] != nil {
					compare(where+"."+name, s.Properties[name], f.Type)
				} else if name != "" && name != "-" {
					t.Errorf("%s.%s is not described", where, name)
				}
				delete(s.Properties, name)
			}
			if len(s.Properties) > 0 {
				t.Errorf("%s has no %q", where, slices.Collect(maps.Keys(s.Properties)))
			}
		}
	}
	for _, v := range []any{
		fleet.Enrolment{}, fleet.Report{}, fleet.Answer{}, fleet.Refusal{}, store.HostDetail{}, store.RolloutDetail{},
		store.Notice{}, store.Entry{}, store.Token{}, store.Invite{}, store.Invitation{},
		fleet.PackageList{}, store.PackageNames{}, store.Relabelling{}, Renaming{},
		store.Order{}, store.NewOrder{}, store.Recipient{}, store.Exposure{},
	} {
		typ := reflect.TypeOf(v)
		compare(typ.Name(), schemas[typ.Name()], typ)
	}
}

func TestAMissingFeedIsAFaultOnlyOnceItHasBeenRead(t *testing.T) {
	db, err := store.OpenSQLite(t.Context(), t.TempDir(), true)
	testkit.Check(t, err)
	defer db.Close()
	reader, err := feed.NewReader(path.Join(t.TempDir(), "feed"), bundle.Keys{})
	testkit.Check(t, err)
	s := New(Options{Store: db, Feed: reader})
	testkit.Check(t, s.follow(t.Context()))
	testkit.Check(t, db.Follow(t.Context(), feed.Index{Channel: "stable", Serial: 1}, 0))
	testkit.WantError(t, s.follow(t.Context()), "no such file")
}

func TestStrikesCountForAMinuteByTheProxysWord(t *testing.T) {
	r := httptest.NewRequest("GET", "/", nil)
	r.Header.Set("X-Forwarded-For", "198.51.100.1, 2001:db8::1")
	if got := (&Server{}).address(r).String(); got != "192.0.2.1" {
		t.Errorf("with no proxy, the address is %s", got)
	}
	s, now := &Server{Options: Options{BehindProxy: true}}, time.Now()
	for range wrongLimit {
		if s.wrong.add(s.address(r), now) {
			t.Fatal("refused within the limit")
		}
	}
	neighbour, stranger := netip.MustParseAddr("2001:db8::2"), netip.MustParseAddr("198.51.100.1")
	if !s.wrong.add(neighbour, now) || s.wrong.add(stranger, now) || s.wrong.add(neighbour, now.Add(2*wrongSpan)) {
		t.Error("the limit must hold for one network and one minute")
	}
}
