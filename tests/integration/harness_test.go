//go:build integration

package integration

import "testing"

func TestHostPassesOnBytesAndStatuses(t *testing.T) {
	t.Parallel()
	h := Boot(t)
	h.Want("systemd", `cat /proc/1/comm`)
	const text = " two\r\nlines $HOME\n\n"
	h.Write("/srv/new dir/file", text)
	if got := h.Read("/srv/new dir/file"); got != text {
		t.Errorf("read back %q, want %q", got, text)
	}
	if out, status := h.Run(`echo "$1" >&2; exit 7`, "a b"); out != "a b" || status != 7 {
		t.Errorf("got %q and status %d", out, status)
	}
}
