//go:build integration

package integration

import (
	"os"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

// followTutorial types the commands of docs/tutorial.md into one shell. Each
// must succeed, and print, in order, the lines that the page shows below it.
// In those, "..." stands for any text. Only a host that allowRehearsals has prepared can rehearse.
func followTutorial(t *testing.T, h *Host, rehearses bool) {
	t.Helper()
	page, err := os.ReadFile(testkit.Source("docs", "tutorial.md"))
	if err != nil {
		t.Fatal(err)
	}
	const mark = "--- next command ---"
	var commands []string
	var shown [][]string
	inside := false
	for line := range strings.SplitSeq(string(page), "\n") {
		command, typed := strings.CutPrefix(line, "$ ")
		switch {
		case strings.HasPrefix(line, "```"):
			inside = line == "```console"
		case inside && typed:
			commands, shown = append(commands, "echo "+mark+"\n"+command), append(shown, nil)
		case inside:
			shown[len(shown)-1] = append(shown[len(shown)-1], strings.Split(line, "...")...)
		}
	}
	if len(commands) == 0 {
		t.Fatal("the tutorial has no commands")
	}

	for i, command := range commands {
		if !rehearses && strings.Contains(command, "\nholdfast test ") {
			commands[i] = "echo " + mark
			shown[i] = nil
		}
	}

	h.awaitReloads()
	out, status := h.Run("cd\n" + strings.Join(commands, "\n"))
	t.Log(out)
	if status != 0 {
		t.Fatalf("the last of those commands exited %d", status)
	}
	for i, printed := range strings.Split(out, mark)[1:] {
		for _, want := range shown[i] {
			var found bool
			if _, printed, found = strings.Cut(printed, want); !found {
				t.Fatalf("%s\ndid not print %q", commands[i], want)
			}
		}
	}
	h.Want("4", `cat /var/lib/holdfast/known-good; test -s /var/lib/holdfast/failed/3`)
}

func TestTheReadmesCommandsForAHost(t *testing.T) {
	t.Parallel()
	h := Boot(t)
	// Both packages are there, as make deb leaves them. The host has no sudo, and its user is root.
	h.Must(`systemctl start nginx; mkdir -p /root/dist; ln -s /usr/bin/env /usr/local/bin/sudo`)
	h.Copy(testkit.Deb(t, PackageVersion), "/root/dist")
	h.Copy(testkit.FleetDeb(t, PackageVersion), "/root/dist")
	_, commands := testkit.ReadmeCommands(t)
	wantText(t, h.Must("cd /root/dist; ln -s . dist\n"+strings.Join(commands, "\n")), "1 has passed its trial", "<h1>example, release 1</h1>")
}

func TestTutorialWithTheDebAlone(t *testing.T) {
	t.Parallel()
	h := Boot(t)
	h.Must(`systemctl start nginx`)
	h.Dpkg(PackageVersion)
	followTutorial(t, h, false)
}

func TestTutorialAfterCloneAndMakeInstall(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "git")
	h, dir := Boot(t), t.TempDir()
	// The clone is of the files under test, committed or not. A test host has no Go, so it is built here.
	runLocally(t, `git init -q "$1/origin"
		git --git-dir "$1/origin/.git" --work-tree . add -A
		git -C "$1/origin" -c user.name=test -c user.email=test@example.org commit -qm test
		git clone -q "file://$1/origin" "$1/holdfast"
		make -C "$1/holdfast" build-host`, dir)
	h.Copy(dir+"/holdfast", "/root")
	h.Must(`systemctl start nginx; make -C /root/holdfast install; rm -rf /root/holdfast; holdfast service install`)
	followTutorial(t, h, false)
}
