//go:build integration

package integration

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

// Each run has a new host, and is timed there. dpkg syncs as it does on any host.
func TestBenchTwelvePackages(t *testing.T) {
	testkit.Long(t, "HOLDFAST_BENCH")
	const count, rounds = 12, 5
	names := make([]string, count)
	for i := range names {
		names[i] = "item" + strconv.Itoa(i)
	}
	commands := []string{"holdfast converge --from /root/src", "env DEBIAN_FRONTEND=noninteractive apt-get -qq install -y " + strings.Join(names, " ")}
	var milliseconds [2][]int
	for run := range rounds * len(commands) {
		t.Run(strconv.Itoa(run), func(t *testing.T) {
			h := aptHost{bootBare(t)}
			h.Must(makeDeb+`for name; do
					mkdir -p /root/tree/usr/share/$name; seq 2000 >/root/tree/usr/share/$name/file; deb /srv/repo $name 1 ''
				done
				cd /srv/repo; apt-ftparchive packages . >Packages
				echo 'deb [trusted=yes] file:/srv/repo ./' >/etc/apt/sources.list; apt-get -qq update`, names...)
			h.release("src", `- {id: p, kind: package, for_each: items, packages: ["{{ item }}"]}`,
				"vars: {items: ["+strings.Join(names, ", ")+"]}")
			took := h.Must(`began=$(date +%s%N); $1 >/run/printed 2>&1; echo $((($(date +%s%N) - began) / 1000000))`, commands[run%2])
			milliseconds[run%2] = append(milliseconds[run%2], testkit.Must(strconv.Atoi(took)))
			h.Want(strconv.Itoa(count), `ls /usr/share/item*/file | wc -l`)
		})
	}
	if t.Failed() {
		return
	}
	ours := slices.Sorted(slices.Values(milliseconds[0]))[rounds/2]
	theirs := slices.Sorted(slices.Values(milliseconds[1]))[rounds/2]
	ratio := float64(ours) / float64(theirs)
	measured := fmt.Sprintf("%d / %d ms = %.2f, medians of %d", ours, theirs, ratio, rounds)
	testkit.Target(t, ratio <= 1.5, "12 packages through for_each, over apt-get install", measured, "at most 1.5")
}
