package metrics

import "testing"

func TestAPageIsInPrometheusTextFormat(t *testing.T) {
	page := Page{Prefix: "p_"}
	page.Flag("up", "Whether it is up.", true)
	page.Number("calls_total", "Calls.", 7)
	page.Begin("hosts", "Hosts.")
	page.Sample(1, "state", "a \"b\"\n", "wave", "1")
	page.Sample(2, "state", "\x1b")
	page.Sample(3, "state", `\x1b`)
	const want = `# HELP p_up Whether it is up.
# TYPE p_up gauge
p_up 1
# HELP p_calls_total Calls.
# TYPE p_calls_total counter
p_calls_total 7
# HELP p_hosts Hosts.
# TYPE p_hosts gauge
p_hosts{state="a \"b\"\n",wave="1"} 1
p_hosts{state="\\x1b"} 2
p_hosts{state="\\\\x1b"} 3
`
	if got := page.String(); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}
