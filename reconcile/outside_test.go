package reconcile_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

func TestTheExampleWorksOutsideTheRepository(t *testing.T) {
	t.Parallel()
	repository := testkit.ReadTree(t, testkit.Source("reconcile"))
	read := func(name string) string {
		data, err := os.ReadFile(testkit.Source(name))
		if err != nil {
			t.Fatal(err)
		}
		return string(data)
	}
	program := strings.NewReplacer("package reconcile_test", "package main", "func Example()", "func main()").Replace(repository["example_test.go"])
	dir := t.TempDir()
	testkit.WriteTree(t, dir, map[string]string{
		"main.go":                     program,
		"go.mod":                      strings.Replace(read("go.mod"), "module holdfast", "module outside", 1) + "require holdfast v0.0.0\nreplace holdfast => " + testkit.Source() + "\n",
		"go.sum":                      read("go.sum"),
		"testdata/motd/manifest.yaml": repository["testdata/motd/manifest.yaml"],
		"testdata/motd/motd.tpl":      repository["testdata/motd/motd.tpl"],
	})
	cmd := exec.Command("go", "run", "-trimpath", ".")
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0")
	out, err := cmd.CombinedOutput()
	if err != nil || !strings.HasSuffix(string(out), "hello, world\n") {
		t.Fatalf("%v\n%s", err, out)
	}
}
