package inputs

import (
	"os"
	"strings"
	"testing"
	"time"

	"holdfast/internal/testkit"
)

// local makes the release source what every command converges to.
func (h *host) local() {
	h.write("etc/holdfast/config.yaml", "release: local\ncheckout: /release\n")
	if err := os.Rename(h.release, h.root+"/release"); err != nil {
		h.t.Fatal(err)
	}
	h.release = h.root + "/release"
}

func TestAFileThatIsOpenForWritingIsWaitedFor(t *testing.T) {
	for name, c := range map[string]struct{ content, want string }{
		"secrets/TOKEN": {"new\n", "new old"},
		"state.env":     {"WORD=new\n", "old new"},
		"overrides/t":   {"mine {{WORD}}", "mine old"},
		"config.yaml":   {"release: local\ncheckout: /release\n", "old old"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := newHost(t, oneFile(", secret_surface: true")+"values: {WORD: {default: none}}", map[string]string{"t": "{{TOKEN}} {{WORD}}"})
			h.local()
			h.write("etc/holdfast/secrets/TOKEN", "old")
			h.write("etc/holdfast/state.env", "WORD=old")
			h.write("etc/holdfast/"+name, "")
			path := h.root + "/etc/holdfast/" + name
			writer, err := os.OpenFile(path, os.O_WRONLY, 0)
			if err != nil {
				t.Fatal(err)
			}
			defer writer.Close()

			// A writer that has long been silent is reported, and nothing is made of its file.
			if err := os.Chtimes(path, time.Time{}, time.Now().Add(-time.Hour)); err != nil {
				t.Fatal(err)
			}
			if printed := h.run(1, "", "converge"); !strings.Contains(printed, name+" is open for writing") {
				t.Errorf("got %s", printed)
			}
			h.want("etc/f", "")

			_, _ = writer.WriteString(c.content[:2])
			converge := h.command("converge")
			if err := converge.Start(); err != nil {
				t.Fatal(err)
			}
			testkit.Eventually(t, "the converge to come to the file", func() bool {
				_ = os.Chtimes(path, time.Time{}, time.Now()) // the writer is not silent meanwhile
				return testkit.HasOpen(converge, path)
			})
			_, _ = writer.WriteString(c.content[2:])
			writer.Close()
			if err := converge.Wait(); err != nil {
				t.Fatal(err)
			}
			h.want("etc/f", c.want)
		})
	}
}

func TestSetSecret(t *testing.T) {
	const refusesBad = `actions: {a: {run: '! grep bad "$HOLDFAST_ROOT/etc/f"'}}`
	h := newHost(t, oneFile(", secret_surface: true, notify: [a]")+refusesBad, map[string]string{"t": "<{{TOKEN}}>"})
	h.local()
	const file = "etc/holdfast/secrets/TOKEN"
	h.run(1, "badzqxj", "set", "--secret", "TOKEN")
	if _, err := os.Stat(h.root + "/" + file); err == nil {
		t.Error("a secret that failed was kept")
	}

	printed := h.run(0, "\ufeffonezqxj\r\n", "set", "--secret", "TOKEN", "OTHER=1")
	h.want("etc/f", "<onezqxj>")
	h.want("etc/holdfast/state.env", "OTHER=1\n")
	testkit.Shell(t, `test "$(stat -c %a "$1" "${1%/*}" | xargs)" = "600 700"`, h.root+"/"+file)

	// The file that is already there is the one that changes, whatever its letter case.
	testkit.Shell(t, `mv "$1" "${1%/*}/token"`, h.root+"/"+file)
	printed += h.run(0, "twozqxj", "set", "--secret", "TOKEN", "--json")
	printed += h.run(1, "badzqxj", "set", "--secret", "TOKEN", "OTHER=2")
	printed += h.run(1, "\n", "set", "--secret", "TOKEN")
	printed += h.run(2, "x", "set", "--secret", "TOKEN=zqxj")
	printed += h.run(2, "x", "set", "--secret", "TOKEN", "--secret", "SECOND")
	printed += h.run(1, "x", "set", "--secret", "TOKEN", "TOKEN=zqxj")
	h.want("etc/f", "<twozqxj>")
	h.want("etc/holdfast/state.env", "OTHER=1\n")
	if got := testkit.ReadTree(t, h.root+"/etc/holdfast/secrets"); len(got) != 1 || got["token"] != "twozqxj" {
		t.Errorf("secrets/ holds %q", got)
	}
	for _, text := range testkit.ReadTree(t, h.root+"/var") {
		printed += text
	}
	if strings.Contains(printed, "zqxj") {
		t.Errorf("a secret is shown or stored:\n%s", printed)
	}
}
