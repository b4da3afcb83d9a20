package server

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"holdfast/internal/testkit"
)

// browser drives Chromium through its debugging pipe.
type browser struct {
	*site
	to, from *os.File
	replies  *bufio.Reader
	session  string
	calls    int
}

func (s *site) openBrowser(flags ...string) *browser {
	testkit.Need(s.t, "chromium")
	profile, err := os.MkdirTemp("", "chromium")
	s.check(err)
	cmd := exec.Command("chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--hide-scrollbars", "--remote-debugging-pipe", "--user-data-dir="+profile,
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "about:blank")
	cmd.Args = append(cmd.Args, flags...)
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox") // it refuses to start as root otherwise
	}
	b := &browser{site: s}
	cmd.ExtraFiles, cmd.SysProcAttr = make([]*os.File, 2), &syscall.SysProcAttr{Setpgid: true}
	cmd.ExtraFiles[0], b.to, err = os.Pipe()
	s.check(err)
	b.from, cmd.ExtraFiles[1], err = os.Pipe()
	s.check(err)
	s.check(cmd.Start())
	cmd.ExtraFiles[0].Close()
	cmd.ExtraFiles[1].Close()
	s.t.Cleanup(func() {
		_, _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL), cmd.Wait()
		os.RemoveAll(profile)
	})
	b.replies = bufio.NewReader(b.from)
	b.show(b.newTab())
	return b
}

// newTab returns the session of a new tab.
func (b *browser) newTab() string {
	shown := b.session
	defer func() { b.session = shown }()
	b.session = ""
	target := b.call("Target.createTarget", `{"url":"about:blank"}`).TargetID
	return b.call("Target.attachToTarget", `{"targetId":$,"flatten":true}`, target).SessionID
}

// show makes a tab the one in front, which further calls go to.
func (b *browser) show(tab string) {
	b.session = tab
	b.call("Page.bringToFront", "{}")
}

type cookie struct {
	Name, Value string
	Secure      bool
}

type result struct {
	TargetID, SessionID string
	Data                []byte
	Cookies             []cookie
	Result              struct{ Value json.RawMessage }
}

// call puts its arguments, as JSON, in place of each $. A call that fails, as one does while a page loads, gives the zero result.
func (b *browser) call(method, params string, args ...any) result {
	b.t.Helper()
	parts := strings.Split(params, "$")
	for i, arg := range args {
		text, _ := json.Marshal(arg)
		parts[i] += string(text)
	}
	b.calls++
	_, err := fmt.Fprintf(b.to, `{"id":%d,"sessionId":%q,"method":%q,"params":%s}`+"\x00", b.calls, b.session, method, strings.Join(parts, ""))
	b.check(err)
	b.check(b.from.SetReadDeadline(time.Now().Add(2 * testkit.Patience)))
	for {
		text, err := b.replies.ReadString(0)
		b.check(err)
		if reply := decode[struct {
			ID     int
			Result result
		}](b.site, strings.TrimSuffix(text, "\x00")); reply.ID == b.calls {
			return reply.Result
		}
	}
}

func (b *browser) eval(script string) string {
	return string(b.call("Runtime.evaluate", `{"expression":$,"returnByValue":true}`, script).Result.Value)
}

func (b *browser) until(script string) {
	b.t.Helper()
	defer func() {
		if b.t.Failed() {
			b.t.Logf("the page says: %s", b.eval("document.body.innerText"))
		}
	}()
	testkit.Eventually(b.t, script, func() bool { return b.eval("document.readyState == 'complete' && !!("+script+")") == "true" })
}

func (b *browser) sees(words string) {
	b.t.Helper()
	b.until(fmt.Sprintf("document.body.innerText.includes(%q)", words))
}

func (b *browser) visit(url string) {
	b.eval("window.before = true")
	b.call("Page.navigate", `{"url":$}`, url)
	b.until("!window.before")
}

func (b *browser) press(key string, code int, text string) {
	for _, kind := range []string{"keyDown", "keyUp"} {
		b.call("Input.dispatchKeyEvent", `{"type":$,"key":$,"windowsVirtualKeyCode":$,"text":$}`, kind, key, code, text)
	}
}

// enter types text where the focus is, presses Enter, and waits for the next page.
func (b *browser) enter(text string) {
	b.t.Helper()
	if b.eval("window.before = true"); text != "" {
		b.call("Input.insertText", `{"text":$}`, text)
	}
	b.press("Enter", 13, "\r")
	b.until("!window.before")
}

// choose presses Tab until the focus is on a link or button with this text, and then Enter.
func (b *browser) choose(text string) {
	b.t.Helper()
	focused := fmt.Sprintf("document.activeElement.innerText == %q", text)
	for tabs := 0; b.eval(focused) != "true"; tabs++ {
		if b.press("Tab", 9, ""); tabs > 150 {
			b.t.Fatalf("the keyboard does not reach %q", text)
		}
	}
	b.enter("")
}

func (b *browser) resize(width, height int) {
	b.call("Emulation.setDeviceMetricsOverride", `{"width":$,"height":$,"deviceScaleFactor":1,"mobile":false}`, width, height)
}

type point struct{ X, Y float64 }

// middleOf scrolls to an element, and returns where it is.
func (b *browser) middleOf(selector string) point {
	b.t.Helper()
	element := fmt.Sprintf("document.querySelector(%q)", selector)
	b.until(element)
	b.eval(element + ".scrollIntoView({block: 'nearest'})")
	return decode[point](b.site, b.eval("(r => ({x: r.x + r.width / 2, y: r.y + r.height / 2}))("+element+".getBoundingClientRect())"))
}

// click is the mouse's first click in a row, or its second.
func (b *browser) click(at point, nth int) {
	for _, kind := range []string{"mousePressed", "mouseReleased"} {
		b.call("Input.dispatchMouseEvent", `{"type":$,"x":$,"y":$,"button":"left","clickCount":$}`, kind, at.X, at.Y, nth)
	}
}

// clickThrough clicks, and waits for the next page.
func (b *browser) clickThrough(at point) {
	b.t.Helper()
	b.eval("window.before = true")
	b.click(at, 1)
	b.until("!window.before")
}

func (b *browser) wantUnder(at point, selector string) {
	b.t.Helper()
	b.until(fmt.Sprintf("document.elementFromPoint(%f, %f).matches(%q)", at.X, at.Y, selector))
}

// snapshots checks that the page fits a phone and a desktop. With SCREENSHOTS=DIR, it saves both there.
func (b *browser) snapshots(name string) {
	b.t.Helper()
	b.snapshotsOfHeight(name, 760)
}

func (b *browser) snapshotsOfHeight(name string, height int) {
	b.t.Helper()
	for _, width := range []int{360, 1100} {
		b.resize(width, height)
		b.until(fmt.Sprint("innerWidth == ", width))
		if b.eval("document.documentElement.scrollWidth <= innerWidth && getComputedStyle(document.body).margin == '0px'") != "true" {
			b.t.Errorf("the page %q has no style, or is too wide for %d pixels", name, width)
		}
		if dir := os.Getenv("SCREENSHOTS"); dir != "" {
			b.check(os.WriteFile(filepath.Join(dir, fmt.Sprintf("%s-%d.png", name, width)), b.call("Page.captureScreenshot", "{}").Data, 0o644))
		}
	}
}

func TestAnOperatorFindsABoxAndNamesIt(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	v := s.serve()
	hosts := v.simulateAll([]string{"debian", "till-cork-1", "till-faro-1", "till-faro-2", "older"}, "--label", "customer=acme")
	v.inTurn(hosts[:4], 1, func(i int, h *simulated) error { return h.describe(t, i) })
	v.reports(hosts, 1, nil)
	for _, name := range []string{"till-cork-1", "till-faro-1", "till-faro-2"} {
		s.fleet("label", name, "site="+strings.Split(name, "-")[1])
	}
	s.publish("2.4", "new", "--waves", "100%", "--tolerate", "1", "--only", "customer=acme,model!=v1", "--apart", "site")
	s.awaitRollout("2.4", "to halt", func(r rollout) bool { return strings.Contains(r.Reason, "the label model") })
	s.fleet("label", "older", "model=v1")
	s.fleet("resume", "2.4")
	v.try(hosts[2], "2.4", "health check web: 127.0.0.1:8080 answered 502 Bad Gateway")

	b := s.openBrowser()
	b.resize(1100, 720)
	b.visit(v.url + "/hosts?q=sn00000000")
	b.until("document.activeElement.name == 'token'")
	b.enter(s.token("operator"))
	b.choose("debian")
	b.sees("Acme Box 2")
	b.eval("document.getElementById('name').select()")
	b.enter("till-cork-2")
	b.until("location.pathname == '/hosts/till-cork-2'")
	b.eval("document.getElementById('label').focus()")
	b.enter("site=cork")
	s.lists("till-cork-1 till-cork-2", "hosts", "--label", "site=cork")
	b.snapshots("machine")
	b.choose("600 installed")
	b.sees("libpackage599")
	b.snapshots("packages")
	b.visit(v.url + "/hosts")
	b.eval("document.querySelector('[name=package]').focus()")
	b.enter("libpackage599<3.0.17-1~deb12u3")
	b.until("document.querySelectorAll('tbody tr').length == 2")
	b.snapshots("search")
	b.choose("the hosts whose packages are not known")
	b.sees("older")
	b.visit(v.url + "/rollouts/stable/2.4")
	b.sees("till-faro-1, which also has site=faro, has failed the release")
	b.snapshots("aimed")
	resp, _ := v.request("GET", "/hosts/till-cork-2/sbom", "", bearer(s.token("viewer"))...)
	if got := resp.Header.Get("Content-Disposition"); got != "attachment; filename=till-cork-2.cdx.json" {
		t.Errorf("the download is %q", got)
	}
}

// TestAnOperatorFindsAFailureAndSteersARollout uses the keyboard alone.
func TestAnOperatorFindsAFailureAndSteersARollout(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	v := s.serve()
	var names []string
	for i := range 120 {
		names = append(names, fmt.Sprintf("till-%s-%02d", []string{"bergen", "cork", "faro", "graz", "lille"}[i%5], i/5+1))
	}
	hosts := v.simulateAll(names, "--label", "model=mk2")
	const reason = "health check web: 127.0.0.1:8080 answered 502 Bad Gateway"
	s.publish("2.4", "new", "--waves", "1,10%,50%,100%", "--bake", "0s", "--tolerate", "2")
	for _, h := range hosts[:31] {
		v.try(h, "2.4", "")
	}
	v.try(hosts[31], "2.4", reason)

	b := s.openBrowser()
	b.resize(1100, 720)
	b.visit(v.url + "/hosts")
	b.until("document.activeElement.name == 'token'")
	b.enter("wrong")
	b.sees("is wrong, or was revoked")
	b.until("document.activeElement.name == 'token'")
	b.enter(s.fleet("token", "create", "--role", "operator", "--name", "on-call"))
	b.choose("Next page")
	b.sees("till-graz-01")
	b.press("/", 191, "/")
	b.enter("FAILED")
	b.until("document.querySelectorAll('tbody tr').length == 1")
	b.choose(hosts[31].Name)
	b.sees(reason)
	b.choose("2.4")
	b.choose("Halt")
	b.sees("No more hosts are admitted")
	if r := s.rollout("2.4"); r.State != "halted" || r.Reason != "halted by on-call" {
		t.Fatalf("after Halt: %+v", r)
	}
	b.choose("Resume…")
	testkit.Eventually(t, "the keyboard to reach the box", func() bool {
		b.press("Tab", 9, "")
		return b.eval("document.activeElement.id") == `"sure"`
	})
	b.press(" ", 32, " ")
	b.choose("Resume")
	if r := s.rollout("2.4"); r.State != "running" {
		t.Fatalf("after Resume: %+v", r)
	}

	// The page follows the rollout by itself.
	b.eval("window.same = true")
	v.try(hosts[32], "2.4", reason)
	v.try(hosts[33], "2.4", "it crashed, hung or was killed on three starts in a row")
	v.try(hosts[34], "2.4", reason)
	b.until("window.same && document.title.includes('halted') && document.body.innerText.includes('3 hosts failed since')")

	for name, path := range map[string]string{
		"fleet": "/", "rollouts": "/rollouts", "rollout": "/rollouts/stable/2.4", "hosts": "/hosts?q=cork-0", "host": "/hosts/" + hosts[31].Name, "log": "/log", "login": "/login",
	} {
		b.visit(v.url + path)
		b.snapshots(name)
	}
	b.visit(v.url)
	v.kill()
	b.sees("cannot be updated")
}
