package values

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"holdfast/internal/base/envfile"
	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
)

// Environ returns, sorted, the secret values or the others as a command's variables.
func (s *Set) Environ(secret bool) []string {
	return s.environ(func(v Value) bool { return v.Secret == secret })
}

// Public returns, as Environ does, the values that may be stored and shown.
func (s *Set) Public() []string {
	return s.environ(func(v Value) bool { return !v.Secret && !v.Private })
}

func (s *Set) environ(wanted func(Value) bool) []string {
	var env []string
	for key, v := range s.all {
		if wanted(v) && v.Source != fromEnvironment && v.Err == nil && reachesCommands(key, v.Text) {
			env = append(env, key+"="+v.Text)
		}
	}
	slices.Sort(env)
	return env
}

func reachesCommands(key, text string) bool {
	return key != "PATH" && !strings.HasPrefix(key, "HOLDFAST_") && fitsEnvironment(key, text)
}

func fitsEnvironment(key, text string) bool {
	return len(key)+len(text) < proc.ArgumentLimit && !strings.Contains(text, "\x00")
}

// checkWithheld refuses a command that names a value which no command can get. It would run with an empty one.
func (s *Set) checkWithheld() error {
	for key, v := range s.all {
		if fitsEnvironment(key, v.Text) {
			continue
		}
		use := regexp.MustCompile(`\$\{?` + regexp.QuoteMeta(key) + `\b`)
		for _, c := range s.manifest.Commands() {
			if use.MatchString(c.Text) && !s.release.IsFirstFormat() {
				const format = "%s: a command uses %s, which is binary or past the kernel's limit of 128 KiB"
				err := fmt.Errorf(format, s.manifest.Where(c.Line), key)
				return report.Hint(err, "render the value into a file, and have the command read that")
			}
		}
	}
	return nil
}

// environment returns the variables that count as values: not those that a
// login, sudo or systemd sets, which would make a converge depend on who runs it.
func environment() map[string]string {
	found := map[string]string{}
	for _, variable := range os.Environ() {
		key, text, _ := strings.Cut(variable, "=")
		family, _, _ := strings.Cut(key, "_")
		ofTheSession := slices.Contains(sessionVariables, key) || slices.Contains(sessionFamilies, family)
		if envfile.ValidKey(key) && !ofTheSession {
			found[key] = text
		}
	}
	return found
}

// The variables that are no values, by their names and by their first words.
var (
	sessionVariables = strings.Fields(`
		HOME USER USERNAME LOGNAME PATH LANG LANGUAGE SHELL SHLVL PWD OLDPWD TERM COLORTERM MAIL HOSTNAME HOST TZ
		TMPDIR DISPLAY EDITOR VISUAL PAGER COLUMNS LINES LS_COLORS NO_COLOR MOTD_SHOWN TMUX TMUX_PANE UID PS1 PS2
		INVOCATION_ID JOURNAL_STREAM NOTIFY_SOCKET WATCHDOG_PID WATCHDOG_USEC SYSTEMD_EXEC_PID
		RUNTIME_DIRECTORY STATE_DIRECTORY CREDENTIALS_DIRECTORY DBUS_SESSION_BUS_ADDRESS
		SSH_CLIENT SSH_CONNECTION SSH_TTY SSH_AUTH_SOCK SSH_AGENT_PID`)
	sessionFamilies = []string{"LC", "XDG", "SUDO", "HOLDFAST"}
)
