package manifest

import (
	"path"
	"strings"
)

// ShipsCA reports whether the check's ca is a file of the release.
func (c Check) ShipsCA() bool { return c.CA != "" && !path.IsAbs(c.CA) }

// checkHTTPFields checks the fields that only an http check takes.
func checkHTTPFields(at place, check *Check) {
	aboutTLS := check.CA != "" || check.Insecure
	switch {
	case check.HTTP == "" && (aboutTLS || check.Contains != ""):
		at.Errorf("ca, insecure and contains apply only to an http check")
	case check.CA != "" && check.Insecure:
		at.Key("insecure").Errorf("a check has ca or insecure, not both")
	case aboutTLS && strings.HasPrefix(strings.ToLower(check.HTTP), "http://"):
		at.Key("http").Errorf("ca and insecure apply only to a URL that starts with https://")
	case check.ShipsCA():
		check.CA = path.Clean(releasePath(at, "ca", check.CA))
	case check.CA != "":
		check.CA = path.Clean(hostPath(at, "ca", check.CA))
	}
}
