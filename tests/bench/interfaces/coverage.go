package interfaces

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"

	"holdfast/internal/testkit"
)

// LeftOut is a command or a route that has no row.
type LeftOut struct{ Name, Reason string }

// Cover fails the test unless the rows and what is left out name all that exists, and nothing else.
func Cover[I any](t *testing.T, existing []string, rows []Row[I], leftOut ...LeftOut) {
	var named []string
	for _, row := range rows {
		named = append(named, row.Name)
	}
	for _, left := range leftOut {
		named = append(named, left.Name)
		t.Logf("%s is left out: %s", left.Name, left.Reason)
	}
	for _, name := range existing {
		if !slices.Contains(named, name) {
			t.Errorf("%s is neither timed nor left out with a reason", name)
		}
	}
	for _, name := range named {
		if !slices.Contains(existing, name) {
			t.Errorf("%s is listed, but does not exist", name)
		}
	}
}

// subcommand matches a line of a list of commands.
var subcommand = regexp.MustCompile(`(?m)^  ([a-z][\w-]*) +\S`)

// Commands returns each command at or below name, such as "holdfast data", that has no commands of its own.
func Commands(t *testing.T, program, name string) (all []string) {
	args := append(strings.Fields(name)[1:], "--help")
	cmd := exec.Command(program, args...)
	cmd.Env = []string{"HOLDFAST_ROOT=" + t.TempDir()}
	help, err := cmd.Output()
	testkit.Check(t, err)
	_, usage, _ := strings.Cut(string(help), "Usage:\n")
	if !strings.Contains(usage, name+" [command]\n") {
		return []string{name}
	}
	for _, section := range strings.Split(usage, "\n\n")[1:] {
		if strings.HasPrefix(section, "Examples:") {
			continue
		}
		for _, match := range subcommand.FindAllStringSubmatch(section, -1) {
			all = append(all, Commands(t, program, name+" "+match[1])...)
		}
	}
	return all
}

// Routes returns each method and path of an OpenAPI file, such as "GET /v1/status".
func Routes(t *testing.T, file string) (all []string) {
	text, err := os.ReadFile(file)
	testkit.Check(t, err)
	var api struct {
		Paths map[string]map[string]yaml.Node
	}
	testkit.Check(t, yaml.Unmarshal(text, &api))
	for path, fields := range api.Paths {
		for _, method := range []string{"get", "head", "post", "put", "patch", "delete", "options", "trace"} {
			if _, has := fields[method]; has {
				all = append(all, strings.ToUpper(method)+" "+path)
			}
		}
	}
	return all
}
