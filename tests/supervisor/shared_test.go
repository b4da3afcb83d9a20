package supervisor

import "testing"

func TestADamagedSharedFileIsReportedAndLeavesTheWayBack(t *testing.T) {
	h := newHost(t)
	withTree := func(edits ...string) map[string]string {
		files := site(append(edits, "#surfaces", "- {id: tree, kind: sync_verified, source: tree/, out: /srv/tree/}")...)
		files["tree/same"] = "whole"
		return files
	}
	h.write(config, "settle: 0s\n")
	h.deliver("A", withTree(), "--program", h.program)
	h.boot()
	h.runs("A")
	h.write(config, "settle: 1h\n")
	h.deliver("B", withTree("/down", "/b-down"))
	h.reaches("B", "trial")

	h.write("usr/lib/holdfast/versions/B/release/tree/same", "WHOLE")
	h.want("usr/lib/holdfast/versions/A/release/tree/same", "WHOLE")
	h.reconverge()
	h.reaches("B", "trial")
	h.says(h.must("status"), "versions/B/release/tree/same does not match its checksum")

	h.write("b-down", "")
	h.says(h.leaves("B"), "health check web")
	h.want("srv/tree/same", "whole")
	h.says(h.must("status"), "versions/A/release/tree/same does not match its checksum")
}
