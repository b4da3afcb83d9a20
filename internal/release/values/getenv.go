package values

import (
	"errors"

	"holdfast/internal/base/envfile"
	"holdfast/internal/release/jinja"
)

// getenv answers a template's lookup('env', NAME) with the value of that name.
func (sc *Scope) getenv(key string, optional bool) (jinja.Value, error) {
	_, found := sc.set.all[key]
	if !found && optional {
		sc.Varies = true
		return nil, nil
	}
	if !envfile.ValidKey(key) {
		return nil, errors.New("the lookup env needs a default, or the key of a value, which is in capitals")
	}
	return sc.namedValue(key)
}
