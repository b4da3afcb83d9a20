package envfile

import (
	"fmt"
	"strings"
)

// ParseArguments reads the KEY=VALUE words of a command line.
func ParseArguments(args []string) (map[string]string, error) {
	edits := map[string]string{}
	for i, arg := range args {
		key, value, ok := strings.Cut(arg, "=")
		if !ok {
			// Not quoted: it may be the rest of a value that holds a space.
			return nil, fmt.Errorf("argument %d is not KEY=VALUE", i+1)
		}
		key = strings.TrimSpace(key)
		if !ValidKey(key) {
			return nil, fmt.Errorf("%q is not a key: use capital letters, digits and _, starting with a letter", key)
		}
		if earlier, ok := edits[key]; ok && earlier != value {
			return nil, fmt.Errorf("%s is given two values", key)
		}
		edits[key] = value
	}
	return edits, nil
}
