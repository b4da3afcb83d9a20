package manifest

import (
	"path"
	"strconv"
	"strings"
	"testing"

	"holdfast/internal/base/report"
	"holdfast/internal/release/jinja"
)

// oneItem is a host whose every variable is a list of that text.
type oneItem string

func (oneItem) Applies(*Surface) bool { return true }

func (o oneItem) List(string, *Surface) (List, error) {
	return List{Var: Var{Value: jinja.NewList(jinja.Str(o))}}, nil
}

func (oneItem) Fill(t *jinja.Template, item *Item, _ *Component) (string, bool, error) {
	out, err := t.Render(jinja.Env{Lookup: func(string) (jinja.Value, error) { return item.Value, nil }})
	return string(out), false, err
}

func (oneItem) Test(*jinja.Template, *Component) (bool, bool, error) { return true, false, nil }

// Whatever the pattern and the item are, the path is below the directory that is spelled before the first tag.
func FuzzAnItemStaysInItsDirectory(f *testing.F) {
	for _, pattern := range []string{"{{ item }}", ".{{ item }}/x", "{{ item | replace('/', '_') }}", "{% if item %}a/b{% endif %}", "{{ item }}{{ item }}/", "{{", "}{%"} {
		for _, item := range []string{"a", ".", "..", "", "../a", "a\nb", "{{ item }}"} {
			f.Add(pattern, item)
		}
	}
	f.Fuzz(func(t *testing.T, pattern, item string) {
		m, findings := Parse("m", []byte("manifest_version: 1\nsurfaces: [{id: a, kind: render_from_state, template: t, for_each: l, out: "+strconv.Quote("/srv/app/"+pattern)+"}]"))
		if report.Err(findings) != nil {
			return
		}
		expanded, err := m.Expand(oneItem(item))
		if err != nil || expanded.Surfaces[0].Fault != nil {
			return
		}
		if out := expanded.Surfaces[0].Out; !strings.HasPrefix(path.Clean(out)+"/", "/srv/app/") || strings.Count(out, "/") > 3+strings.Count(pattern, "/") || strings.Contains(out, "\n") {
			t.Errorf("%q with %q gives %q", pattern, item, out)
		}
	})
}
