package supervisor

import (
	"syscall"
	"testing"
)

func TestARollbackNamesWhatStillDiffersInItsEventAndInTheStatus(t *testing.T) {
	h := newHost(t)
	h.write(config, `{on_event: 'cat >>"$HOLDFAST_ROOT/received"'}`)
	h.deliver("A", map[string]string{"manifest.yaml": "manifest_version: 1\nsurfaces: []\nhealth: {settle: 0s}"})
	h.boot()
	h.reaches("A", "good")
	h.deliver("B", map[string]string{"t": "new", "manifest.yaml": `manifest_version: 1
surfaces: [{id: f, kind: render_from_state, template: t, out: /etc/app/f}]
health: {settle: 1h}`})
	h.reaches("B", "trial")
	h.must("pause", "1h")
	h.reaches("B", "paused")
	h.write("etc/app/f", "edited")
	h.rollback("--no-restart")
	h.must("resume")
	h.reaches("A", "good")
	const differs = "/etc/app/f stays because someone has changed it"
	h.awaitText("received", `"kind":"rollback"`)
	h.says(h.read("received"), differs)
	h.restart(syscall.SIGTERM)
	h.reaches("A", "good")
	h.says(h.must("status"), "has not put this back", differs)
	printed, _ := h.script("--to", "A")
	h.says(printed, "A serves", "not everything has gone back")

	h.remove("etc/app/f")
	h.reconverge()
	h.await("the notice to end", func(live) bool { return h.read(state+"differences.json") == "" })
}
