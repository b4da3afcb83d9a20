// Command summary reads `go test -json`. It prints each package's result, the
// output of what failed, and what was skipped and why. With CI=true a skip is
// a failure, unless it is of a long form, which has a make target of its own.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
)

type event struct {
	Action, Package, Test, Output string
	Elapsed                       float64
}

func main() {
	if err := summarise(os.Stdin, os.Stdout, os.Getenv("CI") == "true"); err != nil {
		fmt.Println("FAIL:", err)
		os.Exit(1)
	}
}

func summarise(in io.Reader, out io.Writer, strict bool) error {
	printed := map[[2]string][]string{} // by package and test, until that ends
	skipped := map[string][]string{}    // by reason
	var faults []error
	started, ended := 0, 0
	for dec := json.NewDecoder(in); dec.More(); {
		var e event
		if err := dec.Decode(&e); err != nil {
			return err
		}
		key := [2]string{e.Package, e.Test}
		switch e.Action {
		case "start":
			started++
		case "build-output":
			fmt.Fprint(out, e.Output)
		case "output":
			line := strings.TrimSpace(e.Output)
			if !strings.HasPrefix(line, "=== ") && !strings.HasPrefix(line, "--- SKIP") {
				printed[key] = append(printed[key], e.Output)
			}
		case "fail":
			faults = append(faults, errors.New(e.Package+" "+e.Test))
			// A time-out ends a package while its tests still hold the explanation.
			for other, lines := range printed {
				if other == key || (e.Test == "" && other[0] == e.Package) {
					fmt.Fprint(out, strings.Join(lines, ""))
				}
			}
		case "pass":
			if e.Test == "" {
				fmt.Fprintf(out, "ok   %s %.1fs\n", e.Package, e.Elapsed)
			}
		case "skip":
			if e.Test != "" {
				why := reason(printed[key])
				skipped[why] = append(skipped[why], e.Test)
			}
		}
		if e.Action == "pass" || e.Action == "fail" || e.Action == "skip" {
			delete(printed, key)
			if e.Test == "" {
				ended++
			}
		}
	}
	for _, why := range slices.Sorted(maps.Keys(skipped)) {
		fmt.Fprintf(out, "skipped (%s):\n  %s\n", why, strings.Join(skipped[why], "\n  "))
		if strict && !strings.HasPrefix(why, "long form") {
			faults = append(faults, fmt.Errorf("CI=true allows no skip: %s", why))
		}
	}
	if started == 0 || ended < started {
		faults = append(faults, errors.New("go test did not finish"))
	}
	return errors.Join(faults...)
}

// reason returns a skipped test's last line, without the file and line before it.
func reason(lines []string) string {
	if len(lines) == 0 {
		return "no reason given"
	}
	last := strings.TrimSpace(lines[len(lines)-1])
	if place, rest, ok := strings.Cut(last, ": "); ok && strings.Contains(place, ".go:") {
		return rest
	}
	return last
}
