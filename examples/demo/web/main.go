// Command web is the demo's web service, and its client.
//
//	web serve ROOT   serve on a free loopback port, which it prints; SIGHUP reloads
//	web get URL      print the answer
//
// It reads ROOT/etc/web.conf, whose "greeting" starts every answer, and whose
// "page" names the file that ends it. /guests lists the guests in ROOT/srv/db.
package main

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

func main() {
	log.SetFlags(0)
	switch {
	case len(os.Args) == 3 && os.Args[1] == "serve":
		log.Fatal(serve(os.Args[2]))
	case len(os.Args) == 3 && os.Args[1] == "get":
		if err := get(os.Args[2]); err != nil {
			log.Fatal(err)
		}
	default:
		log.Fatal("usage: web serve ROOT | web get URL")
	}
}

type config struct{ greeting, page, release string }

// load gives an empty configuration until the file is there.
func load(root string) *config {
	text, _ := os.ReadFile(filepath.Join(root, "etc/web.conf"))
	settings := map[string]string{}
	for line := range strings.Lines(string(text)) {
		key, value, _ := strings.Cut(line, "=")
		settings[strings.TrimSpace(key)] = strings.TrimSpace(value)
	}
	return &config{settings["greeting"], settings["page"], settings["release"]}
}

func serve(root string) error {
	var current atomic.Pointer[config]
	current.Store(load(root))
	reload := make(chan os.Signal, 1)
	signal.Notify(reload, syscall.SIGHUP)
	go func() {
		for range reload {
			current.Store(load(root))
		}
	}()

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Println(listener.Addr().(*net.TCPAddr).Port)
	return http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c := current.Load()
		table, _ := os.ReadFile(filepath.Join(root, "srv/db/guests.csv"))
		guests, readable := strings.CutPrefix(string(table), "name\n")
		if !readable {
			http.Error(w, "no such column: name", http.StatusInternalServerError)
		} else if r.URL.Path == "/guests" {
			fmt.Fprint(w, strings.Join(strings.Fields(guests), ", "))
		} else if r.URL.Path != "/" && r.URL.Path != "/healthz/"+c.release {
			http.NotFound(w, r)
		} else if page, err := os.ReadFile(filepath.Join(root, c.page)); err != nil {
			http.Error(w, "no page at "+c.page, http.StatusInternalServerError)
		} else {
			fmt.Fprintf(w, "%s from release %s, %s", c.greeting, c.release, page)
		}
	}))
}

func get(url string) error {
	answer, err := (&http.Client{Timeout: 10 * time.Second}).Get(url)
	if err != nil {
		return err
	}
	defer answer.Body.Close()
	_, err = io.Copy(os.Stdout, answer.Body)
	return err
}
