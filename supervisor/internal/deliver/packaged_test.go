package deliver

import (
	"strings"
	"testing"
)

func TestPackagedName(t *testing.T) {
	for version, want := range map[string]string{
		"1.2.3":                  "1.2.3-0123456789ab",
		"1:2.0~rc1+b1-3":         "1_2.0~rc1+b1-3-0123456789ab",
		"../é":                   "0123456789ab",
		strings.Repeat("9", 200): strings.Repeat("9", 100) + "-0123456789ab",
	} {
		if got := packagedName(version, "0123456789abcdef"); got != want {
			t.Errorf("%q is named %q, want %q", version, got, want)
		}
	}
}
