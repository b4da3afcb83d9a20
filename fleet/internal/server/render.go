package server

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"holdfast/fleet/internal/store"
	"holdfast/fleet/internal/waves"
	"holdfast/internal/base/report"
)

var (
	//go:embed pages/*.html
	pageFiles embed.FS
	// The style and the script are part of each page, so the login needs no other file.
	//go:embed pages/style.css
	style string
	//go:embed pages/live.js
	script string
)

// policy lets a page use its own style and script, and nothing else.
var policy = fmt.Sprintf("default-src 'none'; style-src '%s'; script-src '%s'; img-src data:; connect-src 'self'; "+
	"form-action 'self'; frame-ancestors 'none'; base-uri 'none'", sourceHash(style), sourceHash(script))

func sourceHash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "sha256-" + base64.StdEncoding.EncodeToString(sum[:])
}

// functions are what the pages may call.
var functions = template.FuncMap{
	"style":    func() template.CSS { return template.CSS(style) },
	"script":   func() template.JS { return template.JS(script) },
	"add":      func(a, b int) int { return a + b },
	"sub":      func(a, b int) int { return a - b },
	"exact":    func(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") },
	"link":     link,
	"ago":      Ago,
	"span":     span,
	"count":    count,
	"tone":     tone,
	"bar":      bar,
	"stages":   stages,
	"labels":   store.LabelList,
	"rows":     waveRows,
	"members":  membersLink,
	"tally":    linkedStages,
	"groups":   linkedGroups,
	"orders":   tableOfOrders,
	"commands": signedCommands,
}

var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(functions).ParseFS(pageFiles, "pages/*.html"))
})

// frame is what every page's template gets.
type frame struct {
	Page, Title string
	Who         store.Token
	FormKey     string
	// Origin is the server's URL.
	Origin string
	Data   any
}

func show(w http.ResponseWriter, r *http.Request, status int, who store.Token, page, title string, data any) error {
	var out bytes.Buffer
	f := frame{Page: page, Title: title, Who: who, FormKey: formKey(r), Origin: originOf(r), Data: data}
	if err := templates().ExecuteTemplate(&out, page+".html", f); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", policy)
	w.Header().Set("Referrer-Policy", "same-origin")
	w.WriteHeader(status)
	// The template has escaped markup. A control character would be invisible, or reach a terminal through curl.
	_, _ = w.Write([]byte(report.Printable(out.String())))
	return nil
}

func link(parts ...string) string {
	var path strings.Builder
	for _, part := range parts {
		path.WriteString("/" + url.PathEscape(part))
	}
	return path.String()
}

// Ago spells how long ago a time was, roughly.
func Ago(t time.Time) string {
	d := max(0, time.Since(t))
	switch {
	case d < time.Minute:
		return fmt.Sprintf("%d s ago", d/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%d min ago", d/time.Minute)
	case d < 48*time.Hour:
		return fmt.Sprintf("%d h ago", d/time.Hour)
	default:
		return fmt.Sprintf("%d days ago", d/(24*time.Hour))
	}
}

// span spells a number of seconds in the largest unit that divides it.
func span(seconds int64) string {
	switch {
	case seconds > 0 && seconds%3600 == 0:
		return fmt.Sprint(seconds/3600, " h")
	case seconds > 0 && seconds%60 == 0:
		return fmt.Sprint(seconds/60, " min")
	}
	return fmt.Sprint(seconds, " s")
}

// count spells a number with commas between its thousands.
func count(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", count(n/1000), n%1000)
}

// tone gives the colour of a state, a stage, a severity or a kind of event.
func tone(word any) string {
	switch fmt.Sprint(word) {
	case "good", "passed", "complete", "upgrade", "recovered", "done":
		return "good"
	case "trial", "starting", "rebooting", "running", "downloading", "sent":
		return "busy"
	case "blocked", "unproven", "paused", "stopped", "silent", "warning", "expired":
		return "warn"
	case "failed", "unhealthy", "halted", "revoked", "halt", "restore", "error", "rollback", "failure", "refused":
		return "bad"
	}
	return "plain"
}

// share is a number of hosts in one state or stage.
type share struct {
	Name string
	N    int
}

func stages(t waves.Tally) []share {
	return []share{
		{string(waves.Passed), t.Passed},
		{string(waves.Failed), t.Failed},
		{string(waves.OnTrial), t.OnTrial},
		{string(waves.Downloading), t.Downloading},
		{string(waves.Unproven), t.Unproven},
		{string(waves.Excused), t.Excused},
	}
}

// segment is a part of a bar, in per cent.
type segment struct {
	Tone     string
	X, Width float64
}

// bar lays shares side by side on a bar that stands for whole hosts. One host in 100,000 is still wide enough to see.
func bar(shares []share, whole int) (segments []segment) {
	const narrowest = 0.8
	x := 0.0
	for _, s := range shares {
		if s.N > 0 && s.Name != string(waves.Excused) {
			width := max(narrowest, 100*float64(s.N)/float64(max(whole, 1)))
			segments = append(segments, segment{Tone: tone(s.Name), X: x, Width: width})
			x += width
		}
	}
	for i := range segments {
		segments[i].X *= 100 / max(x, 100)
		segments[i].Width *= 100 / max(x, 100)
	}
	return segments
}

// waveRow is a wave with its own number of places, where the plan has a running total.
type waveRow struct {
	store.Wave
	Number, Places int
	Status         string
}

func waveRows(r store.Rollout) (rows []waveRow) {
	before := 0
	for i, w := range r.Waves {
		row := waveRow{Wave: w, Number: i + 1, Places: max(w.Size-before, w.Admitted()), Status: "waiting"}
		if r.Ended {
			row.Status = "never opened"
		}
		if row.Number < r.Wave || r.State == waves.Complete {
			row.Status = string(waves.Complete)
		} else if row.Number == r.Wave {
			row.Status = r.Status()
		}
		rows = append(rows, row)
		before = w.Size
	}
	return rows
}
