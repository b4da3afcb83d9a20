package testkit

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// ReadmeBlocks returns the lines of the README's blocks of one language, such as "sh".
func ReadmeBlocks(t testing.TB, language string) (lines []string) {
	t.Helper()
	return strings.Split(strings.TrimSpace(strings.Join(inReadme(t, "(?ms)^```"+language+"\n(.*?)^```"), "")), "\n")
}

// ReadmeCommands returns the README's commands, without their comments. Those for a clone
// start with make, and may also stand in a sentence. All others are for a host.
func ReadmeCommands(t testing.TB) (inClone, onHost []string) {
	t.Helper()
	if len(inReadme(t, "(?m)^```(console|bash|shell)$")) > 0 {
		t.Fatal("the README's commands must be in blocks marked sh, or no test runs them")
	}
	for _, line := range slices.Concat(ReadmeBlocks(t, "sh"), inReadme(t, "`(make [^`]+)`")) {
		line, _, _ = strings.Cut(" "+line, " #")
		line = strings.TrimSpace(line)
		if line == "" || slices.Contains(inClone, line) {
			continue
		}
		if strings.HasPrefix(line, "make ") {
			inClone = append(inClone, line)
		} else {
			onHost = append(onHost, line)
		}
	}
	if len(inClone) == 0 || len(onHost) == 0 {
		t.Fatalf("the README has only the commands %q and %q", inClone, onHost)
	}
	return inClone, onHost
}

// inReadme returns the first group of every match.
func inReadme(t testing.TB, pattern string) (found []string) {
	t.Helper()
	page, err := os.ReadFile(Source("README.md"))
	Check(t, err)
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(string(page), -1) {
		found = append(found, match[1])
	}
	return found
}
