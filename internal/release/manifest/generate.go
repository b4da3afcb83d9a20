package manifest

import "strings"

func (c *checker) generatedValue(at place, key string, v Value) {
	v.GenerateAt = checkGenerate(at, v.Generate)
	c.Values[key] = v
	if v.Probe != "" || v.Encrypted != "" || v.Default != nil {
		at.Key("generate").Errorf("%q: a value with generate takes no default, probe or encrypted", key)
	}
	c.markSecret(key)
}

func checkGeneratedFile(at place, s *Surface, spec *PersistedSpec) {
	spec.GenerateAt = checkGenerate(at, spec.Generate)
	if s.HasTemplate() {
		at.Key("generate").Errorf("a file is made by generate or from a template, not both")
	}
	if !at.Key("secret_surface").Present() {
		s.Secret = true
	}
}

// checkGenerate returns the file and line of a generate field.
func checkGenerate(at place, command string) string {
	if strings.TrimSpace(command) == "" {
		at.Key("generate").Errorf("generate needs a command")
	}
	return at.Key("generate").Where()
}
