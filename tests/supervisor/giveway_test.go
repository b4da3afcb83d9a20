package supervisor

import "testing"

func TestAPrepareThatWasPutOffGivesWay(t *testing.T) {
	for name, disturb := range map[string]func(h *host){
		"to a repair":  func(h *host) { h.write(page, "edited"); h.awaitFile(page, "A hello") },
		"to a command": func(h *host) { h.must("set", "WORD=other"); h.want(page, "A other") },
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			const prepare = `prepare: 'cd "$HOLDFAST_ROOT"; test ! -e fails || exit 1; ` +
				`while test -e hangs; do echo yes >waiting; sleep 0.02; done; echo yes >prepared'`
			h.deliver("A", site("#page", prepare), "--program", h.program)
			h.boot()
			h.runs("A")
			h.deliver("B", site())
			h.runs("B")
			h.write("fails", "")
			h.rollback("--back")
			h.awaitFile(page, "A hello")
			h.awaitText("run/holdfast/status.json", "prepare-put-off")
			h.write("hangs", "")
			h.remove("prepared")
			h.remove("fails")
			h.awaitFile("waiting", "yes")
			disturb(h)
			h.want("run/holdfast/prepare.patience", "10s")
			h.remove("hangs")
			h.awaitFile("prepared", "yes")
		})
	}
}
