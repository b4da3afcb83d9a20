package fleet

import "slices"

const (
	// SecretsLimit bounds the names that a host reports of each sort, and those that the server keeps.
	SecretsLimit = 1000
	// secretsBytes bounds the names of one sort in a report.
	secretsBytes = 16 << 10
)

// Secrets names the secrets that a host can read, so that the operator knows which to change if it is stolen.
type Secrets struct {
	// Files are the encrypted files of its releases that it can open, and Keys its own secrets.
	Files []string `json:"files,omitempty"`
	Keys  []string `json:"keys,omitempty"`
	// Identities holds the recipient of each identity that it has besides its own.
	Identities []string `json:"identities,omitempty"`
	// More is set if names are left out.
	More bool `json:"more,omitempty"`
}

// Bounded returns the names in order, each once, and as many as a report may have.
func (s Secrets) Bounded() Secrets {
	for _, list := range []*[]string{&s.Files, &s.Keys, &s.Identities} {
		var kept []string
		size := 0
		for _, name := range slices.Compact(slices.Sorted(slices.Values(*list))) {
			name = Clip(name, NameLimit)
			size += len(name)
			if size > secretsBytes || len(kept) == SecretsLimit {
				s.More = true
				break
			}
			kept = append(kept, name)
		}
		*list = kept
	}
	return s
}
