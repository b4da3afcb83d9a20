package supervisor

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v4"

	"holdfast/internal/testkit"
)

type client struct{ http.Client }

func (h *host) client() *client {
	// The root is too long for an address, so the socket is reached through its directory.
	dir, err := os.Open(h.path("run/holdfast"))
	h.check(err)
	h.t.Cleanup(func() { dir.Close() })
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", fmt.Sprintf("/proc/self/fd/%d/control.sock", dir.Fd()))
	}
	return &client{http.Client{Timeout: testkit.Patience, Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}}
}

func (c *client) try(method, path, body string) (int, string, error) {
	req, err := http.NewRequest(method, "http://localhost"+path, strings.NewReader(body))
	if err != nil {
		return 0, "", err
	}
	resp, err := c.Do(req)
	if err != nil {
		return 0, "", err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	return resp.StatusCode, string(data), err
}

// documented returns a function that makes a request, wants a status, and holds the answer to the OpenAPI document.
func (h *host) documented() func(status int, method, path, body string) string {
	text, err := os.ReadFile(testkit.Source("docs", "openapi.yaml"))
	h.check(err)
	var document any
	h.check(yaml.Unmarshal(text, &document))
	closeObjects(document)
	compiler, c := jsonschema.NewCompiler(), h.client()
	compiler.AssertFormat()
	h.check(compiler.AddResource("openapi", document))
	return func(want int, method, path, body string) string {
		h.t.Helper()
		status, answer, err := c.try(method, path, body)
		if h.check(err); status != want {
			h.t.Fatalf("%s %s %.80s: got %d, want %d\n%s", method, path, body, status, want, answer)
		}
		if path, _, _ = strings.Cut(path, "?"); strings.HasPrefix(path, "/v1/failures/") {
			path = "/v1/failures/{revision}"
		}
		const content = "/content/application~1json/schema"
		pointer := "/components/schemas/Problem" // for what is no operation
		if operation, ok := dig(document, "paths", path, strings.ToLower(method)).(map[string]any); ok {
			pointer = fmt.Sprintf("/paths/%s/%s/responses/%d", strings.ReplaceAll(path, "/", "~1"), strings.ToLower(method), status) + content
			if ref, ok := dig(operation, "responses", fmt.Sprint(status), "$ref").(string); ok {
				pointer = ref[1:] + content
			}
		} else if status != 404 && status != 405 {
			h.t.Fatalf("%s %s is not documented", method, path)
		}
		schema, err := compiler.Compile("openapi#" + pointer)
		h.check(err)
		value, err := jsonschema.UnmarshalJSON(strings.NewReader(answer))
		h.check(err)
		h.check(schema.Validate(value))
		return answer
	}
}

func dig(node any, keys ...string) any {
	for _, key := range keys {
		object, _ := node.(map[string]any)
		node = object[key]
	}
	return node
}

// closeObjects makes a field that the document lacks an error. Clients must allow such fields; the test must not.
func closeObjects(node any) {
	if object, ok := node.(map[string]any); ok {
		for _, child := range object {
			closeObjects(child)
		}
		if object["properties"] != nil {
			object["additionalProperties"] = false
		}
	}
}

func TestSocketAnswersAsDocumented(t *testing.T) {
	h := newHost(t).withA()
	h.refusesB(site("hello", "sick"))
	h.leaves("B")
	ask := h.documented()
	if info, err := os.Stat(h.path("run/holdfast/control.sock")); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the socket is %v, %v", info, err)
	}
	h.says(ask(200, "GET", "/v1/status", ""), `"known_good":"A"`, `"version":"B"`)
	squeezed := func(text string) string { return strings.Join(strings.Fields(text), "") }
	if socket, command := ask(200, "GET", "/v1/check", ""), h.must("check", "--json"); squeezed(socket) != squeezed(command) {
		t.Errorf("the socket says:\n%s\nand the command:\n%s", socket, command)
	}
	h.says(ask(200, "POST", "/v1/converge", ""), `"changes":[]`)
	h.says(ask(200, "PATCH", "/v1/state", "\ufeff{\"WORD\": \"it's $new & #1\"}\r\n"), "/srv/page")
	h.want(page, "A it's $new & #1")

	saved := h.read(stateEnv)
	for word, reason := range map[string]string{"sick": "health check web", "invalid": "validate refused"} {
		refusal := ask(409, "PATCH", "/v1/state", `{"WORD": "`+word+`", "OTHER": "1"}`)
		_, revision, _ := strings.Cut(refusal, `"revision":"`)
		revision, _, _ = strings.Cut(revision, `"`)
		h.says(refusal, reason)
		h.says(ask(200, "GET", "/v1/failures/"+revision, ""), reason)
	}
	for body, reason := range map[string]string{
		``: "JSON object", `{}`: "JSON object", `["WORD"]`: "JSON object", `{"WORD": "a"} x`: "JSON object", `{"WORD": "cut`: "JSON object",
		`{"word": "a"}`: "capital", `{"WORD": 1}`: "string", `{"WORD": null}`: "string", `{"WORD": "\u0000"}`: "NUL", "{\"WORD\": \"\xff\"}": "UTF-8",
	} {
		h.says(ask(400, "PATCH", "/v1/state", body), reason)
	}
	h.says(ask(413, "PATCH", "/v1/state", `{"WORD": "`+strings.Repeat("a", 1<<20)+`"}`), "1 MiB")
	ask(400, "POST", "/v1/converge", `{"dry_run": true}`)
	ask(400, "POST", "/v1/converge?dry_run=1", "")
	ask(404, "GET", "/v1/failures/1", "")
	ask(404, "GET", "/v2/status", "")
	ask(405, "GET", "/v1/converge", "")
	h.runs("A")

	h.must("pause", "1h")
	h.says(ask(409, "PATCH", "/v1/state", `{"WORD": "paused"}`), "paused")
	h.says(ask(409, "POST", "/v1/converge", ""), "holdfast resume")
	h.says(ask(200, "GET", "/v1/status", ""), "paused_until")
	h.want(stateEnv, saved)
	h.want(page, "A it's $new & #1")
}
