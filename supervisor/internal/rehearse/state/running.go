package state

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"time"

	"holdfast/internal/base/proc"
	"holdfast/internal/release"
)

// runningScript prints the units, the containers and the firewall, with a form feed between them.
// A job that never ends is not waited for beyond a minute: its unit then counts as not running.
const runningScript = `
tries=0
while [ -n "$(systemctl list-jobs --no-legend)" ] && [ $((tries += 1)) -lt 600 ]; do sleep 0.1; done
systemctl show -p Id,ActiveState,SubState,Type,TriggeredBy,UnitFileState,ConditionResult,ConditionTimestampMonotonic \
	--all '*.service' '*.socket' '*.timer' '*.path'
printf '\f'
if [ -S /run/docker.sock ] && systemctl -q is-active docker.service; then
	docker ps --format '{{.Names}} {{.Image}} {{.Label "com.docker.compose.project.config_files"}}' |
		while read -r name image files; do
			# A tag may stand for another image by now.
			echo "$name $image@$(docker inspect --format '{{slice .Image 7 19}}' "$name") $files"
		done
fi
printf '\f'
if command -v nft >/dev/null; then nft --stateless list ruleset; fi`

func readRunning(ctx context.Context, h Host, items map[Key]Item) error {
	out, err := h.Output(ctx, proc.Command{Args: []string{"sh", "-ec", runningScript}, Timeout: 5 * time.Minute})
	if err != nil {
		return err
	}
	units, rest, _ := strings.Cut(string(out), "\f")
	containers, ruleset, _ := strings.Cut(rest, "\f")
	readUnits(units, items)
	for line := range strings.Lines(containers) {
		name, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
		image, files, _ := strings.Cut(rest, " ")
		file, _, _ := strings.Cut(files, ",")
		items[Key{Container, name}] = Item{Exists: true, Value: "of the image " + image, ComposeFile: file}
	}
	readFirewall(ruleset, items)
	for _, name := range h.Daemons() {
		items[Key{Daemon, name}] = Item{Exists: true}
	}
	return nil
}

// readUnits adds the units that run or wait. It leaves out those that run only when something asks for them.
func readUnits(text string, items map[Key]Item) {
	for paragraph := range strings.SplitSeq(text, "\n\n") {
		unit := map[string]string{}
		for line := range strings.Lines(paragraph) {
			name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
			unit[name] = value
		}
		name := unit["Id"]
		ofSessions := strings.HasPrefix(name, "user@") || strings.HasPrefix(name, "user-runtime-dir@")
		onRequest := unit["TriggeredBy"] != "" || unit["Type"] == "dbus"
		onlyOnRequest := onRequest && unit["UnitFileState"] != "enabled"
		isActive := unit["ActiveState"] == "active" || unit["ActiveState"] == "reloading"
		hasEnded := unit["SubState"] == "exited" || unit["SubState"] == "elapsed"
		isForBoot := unit["UnitFileState"] == "enabled" || unit["UnitFileState"] == "disabled"
		// A unit that sets something up once has a condition, which then keeps it from running again.
		wasSkipped := unit["ConditionResult"] == "no" && unit["ConditionTimestampMonotonic"] != "0"
		switch {
		case ofSessions || onlyOnRequest:
		case isActive && !hasEnded:
			items[Key{Unit, name}] = Item{Exists: true}
		case isForBoot && unit["Type"] == "oneshot" && (isActive || wasSkipped):
			items[Key{Oneshot, name}] = Item{Exists: true}
		}
	}
}

// readFirewall adds each chain, set and other object of nft's listing, apart from what Docker manages.
func readFirewall(ruleset string, items map[Key]Item) {
	namesDocker := regexp.MustCompile(`DOCKER|"docker0"|"br-[0-9a-f]{12}"|ip saddr 172\.\S+ ip daddr 172\..*masquerade`)
	var table, object string
	var body []string
	ofDocker := func(text string) bool {
		switch {
		case !strings.HasPrefix(table, "table ip"):
			return false // Docker has tables only for ip and ip6
		case object == "chain DOCKER-USER":
			return text == "return" || text == "counter return" // it leaves the rest of this chain to the host
		}
		return namesDocker.MatchString(text)
	}
	for line := range strings.SplitSeq(ruleset, "\n") {
		text := strings.TrimSpace(line)
		switch {
		case strings.HasPrefix(line, "table "):
			table = strings.TrimSuffix(text, " {")
		case strings.HasPrefix(line, "\t\t") && !ofDocker(text):
			body = append(body, text)
		case strings.HasPrefix(line, "\t\t"):
		case strings.HasSuffix(line, " {"):
			object = strings.TrimSuffix(text, " {")
			body = nil
		case line == "\t}" && !ofDocker(object) && !isIdleChain(body):
			rules := strings.Join(withoutRuntimeElements(body), "\n")
			items[Key{Firewall, object + " of " + table}] = Item{Exists: true, Value: release.Hash([]byte(rules))}
		}
	}
}

// isIdleChain reports whether a chain does nothing, as those do that iptables leaves behind.
func isIdleChain(body []string) bool {
	return len(body) == 0 || (len(body) == 1 && strings.HasSuffix(body[0], "policy accept;"))
}

// withoutRuntimeElements drops the elements of a set that fills or empties by itself.
func withoutRuntimeElements(body []string) []string {
	fillsItself := slices.ContainsFunc(body, func(line string) bool {
		if strings.HasPrefix(line, "flags ") {
			return strings.Contains(line, "dynamic") || strings.Contains(line, "timeout")
		}
		return strings.HasPrefix(line, "timeout ")
	})
	start := slices.IndexFunc(body, func(line string) bool { return strings.HasPrefix(line, "elements = ") })
	if fillsItself && start >= 0 {
		return body[:start]
	}
	return body
}
