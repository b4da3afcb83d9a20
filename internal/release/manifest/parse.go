package manifest

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"
	"time"
	"unicode"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/envfile"
	"holdfast/internal/base/report"
	"holdfast/internal/base/yamlfile"
)

const (
	code          = "manifest"
	version       = 1
	healthTimeout = 10 * time.Second
)

type place = yamlfile.Place

// checker checks a decoded manifest, and normalises it on the way.
type checker struct {
	*Manifest
	actionNames []string
	claims      map[claimKey]*claim
	secret      map[string]bool
	packaged    packageClaims
	// current is the surface that is being checked, and shared the claims of others that it may agree with.
	current *Surface
	shared  []claimKey
}

func fileOptions() yamlfile.Options { return yamlfile.Options{Code: code, Unknown: report.Error} }

// Parse is Load for a manifest by itself. It leaves out the components.
func Parse(name string, data []byte) (*Manifest, []report.Finding) { return Load(name, data, nil) }

// Load reads a manifest with its components, and reports every fault that needs neither the
// release's other files nor a host. The manifest is nil if its text cannot be read at
// all, and must not be acted on if any finding is an error.
func Load(name string, data []byte, finder Finder) (*Manifest, []report.Finding) {
	refuse := func(f report.Finding) (*Manifest, []report.Finding) { return nil, []report.Finding{f} }
	if len(data) > SizeLimit {
		return refuse(report.FromError(report.Error, code, &durable.LimitError{Name: name, Limit: SizeLimit}))
	}
	top, err := yamlfile.Open(name, data, fileOptions())
	if err != nil {
		return refuse(report.FromError(report.Error, code, err))
	}
	vars := readVars(top.Key("vars"))
	m := &Manifest{Vars: vars.Vars, Respelled: vars.Respelled}
	if finder != nil {
		top = m.addComponents(finder, top)
	}
	m.source = top
	words := &standIns{}
	findings := m.check(m.findLoops(top, words), func(i int, s *Surface) {
		if l := m.loops.surfaces[i]; l != nil {
			l.surface = s
			s.Fault = errNotExpanded
		}
	})
	if m.Version > version || len(m.Surfaces) > SurfaceLimit || len(m.VarChecks) > 0 {
		return nil, findings
	}
	if len(m.Components)+len(m.loops.surfaces) == 0 {
		m.source = top.Afresh().AtLine(1) // a large manifest's YAML need not stay in memory
	}
	for i := range findings {
		findings[i].Message = words.restore(findings[i].Message)
	}
	return m, findings
}

// check decodes the file into m, and returns its faults. complete gives a surface what its fields do not say.
func (m *Manifest) check(top place, complete func(index int, s *Surface)) []report.Finding {
	top.Decode(m)
	for i, s := range m.Surfaces {
		s.Component = m.ComponentAt(s.Line)
		complete(i, s)
	}
	name := top.File()
	at := top.Key("manifest_version")
	if m.Version > version {
		// Nothing else about it can be judged.
		const format = "%s:%d: manifest_version %d is newer than this program, which reads version %d"
		finding := report.Errorf(code, format, name, at.Line(), m.Version, version)
		return []report.Finding{finding.Then("deliver the release together with a newer program")}
	}
	if len(m.Surfaces) > SurfaceLimit {
		const format = "%s: %d surfaces are more than the limit of %d"
		return []report.Finding{report.Errorf(code, format, name, len(m.Surfaces), SurfaceLimit)}
	}
	if len(m.VarChecks) > 0 {
		// As a release, it would have a fault wherever it uses a variable.
		finding := report.Errorf(code, "%s: only a component has var_checks", top.Key("var_checks").Where())
		return []report.Finding{finding.Then("to check a component, lint a release that uses it")}
	}
	if m.Version != version {
		at.Errorf("manifest_version must be %d\nstart the file with: manifest_version: %[1]d", version)
	}
	c := &checker{
		Manifest:    m,
		actionNames: slices.Sorted(maps.Keys(m.Actions)),
		claims:      make(map[claimKey]*claim, 2*len(m.Surfaces)),
		secret:      map[string]bool{},
	}
	if m.ComposeFile != "" {
		m.ComposeFile = hostPath(top, "compose_file", m.ComposeFile)
	}
	m.joinHealth()
	c.unmanaged(top.Key("unmanaged"))
	c.actions(top.Key("actions"))
	c.values(top.Key("values"), top.Key("state_schema"))
	c.health(top.Key("health").Key("checks"))
	c.surfaces(top.Key("surfaces"))
	m.Surfaces = slices.DeleteFunc(m.Surfaces, func(s *Surface) bool { return s.partOf != nil })
	m.nameOnHost()
	return top.Findings()
}

func (c *checker) values(values, schema place) {
	for _, key := range c.Schema.SecretKeys {
		c.secret[key] = true
	}
	for key, at := range values.Entries() {
		v, declared := c.Values[key]
		if !declared {
			continue
		}
		checkKey(at, key)
		if key == TagKey {
			at.Errorf("%s comes from release_tag, and takes no default or probe", key)
		}
		unusedTimeout := v.Timeout != 0 && v.Generate == ""
		if v.Probe == "" && (v.Record != nil || unusedTimeout) {
			at.Errorf("%q: record and timeout apply only to a probe, and timeout to generate", key)
		}
		if at.Key("generate").Present() {
			c.generatedValue(at, key, v)
		}
		if at.Key("encrypted").Present() {
			c.encrypted(at, key, v)
		}
	}
	if c.Schema.Version < 0 {
		schema.Key("version").Errorf("version must not be negative")
	}
	list := func(at place, keys []string) {
		for i, key := range keys {
			checkKey(at.Index(i), key)
		}
	}
	list(schema.Key("required_keys"), c.Schema.RequiredKeys)
	list(schema.Key("derivable_keys"), c.Schema.DerivableKeys)
	list(schema.Key("secret_keys"), c.Schema.SecretKeys)
}

func (c *checker) encrypted(at place, key string, v Value) {
	// The path is checked as if each placeholder were a name.
	p := releasePath(at, "encrypted", strings.ReplaceAll(v.Encrypted, "{{", ""))
	if strings.HasSuffix(p, "/") {
		at.Key("encrypted").Errorf("encrypted must be a file")
	}
	if v.Probe != "" {
		at.Key("probe").Errorf("%q: a value is encrypted or probed, not both", key)
	}
	c.markSecret(key)
}

func (c *checker) markSecret(key string) {
	if envfile.ValidKey(key) && !c.secret[key] {
		c.secret[key] = true
		c.Schema.SecretKeys = append(c.Schema.SecretKeys, key)
	}
}

func (c *checker) health(checks place) {
	c.Health.Timeout = cmp.Or(c.Health.Timeout, healthTimeout)
	for i := range c.Health.Checks {
		check := &c.Health.Checks[i]
		at := checks.Index(i).About(check.ID)
		checkWhen(at, check.When)
		checkHTTPFields(at, check)
		if checkID(at, check.ID) {
			c.claim(at, "id", "check", check.ID, check.When)
		}
		switch {
		case count(check.HTTP, check.TCP, check.Unit, check.Command) != 1:
			at.Errorf("a check needs exactly one of http, tcp, unit and command")
		case check.HTTP != "" && !IsURL(check.HTTP) && !strings.HasPrefix(check.HTTP, "{{"):
			at.Key("http").Errorf("http must be a URL that starts with http:// or https://")
		case check.TCP != "" && (strings.Contains(check.TCP, "/") || !strings.ContainsAny(check.TCP, ":{")):
			at.Key("tcp").Errorf("tcp must be HOST:PORT")
		case check.Unit != "":
			check.Unit = unitName(at.Key("unit"), check.Unit)
		}
	}
}

func checkWhen(parent place, w *When) {
	if w == nil {
		return
	}
	at := parent.Key("when")
	switch {
	case count(w.Value, w.Exists, w.Command) != 1:
		at.Errorf("when needs exactly one of value, exists and command")
	case (w.Value != "") != (len(w.In) > 0):
		at.Key("in").Errorf("value and in go together\nwrite it as when: {value: ROLE, in: [edge]}")
	case w.Value != "":
		checkKey(at.Key("value"), w.Value)
	case w.Exists != "":
		w.Exists = path.Clean(hostPath(at, "exists", w.Exists))
	}
}

func checkID(at place, id string) bool {
	if id == "" {
		at.Key("id").Errorf("id is missing")
	} else if strings.ContainsFunc(id, unicode.IsControl) {
		at.Key("id").Errorf("id must be one line of plain text")
	}
	return id != ""
}

func checkKey(at place, key string) {
	if !envfile.ValidKey(key) {
		at.Errorf("%q is not a valid key\na key is a capital letter, then capitals, digits and _", key)
	}
}

// count returns how many of the fields are set.
func count(fields ...string) (n int) {
	for _, f := range fields {
		if f != "" {
			n++
		}
	}
	return n
}
