package store

import (
	"fmt"
	"net/http"
	"strings"
	"sync"

	"holdfast/internal/feed/fleet"
)

func listOf(entries ...string) (list fleet.PackageList) {
	for _, entry := range entries {
		list.Packages = append(list.Packages, fleet.ParseEntry(entry))
	}
	return list
}

// installs reports a list's hash, and sends the list if the server asks. It returns whether it did.
func (h *host) installs(entries ...string) bool {
	h.f.Helper()
	list := listOf(entries...)
	h.Facts.Packages = list.Hash()
	h.Serial++
	answer, err := h.send(h.Report)
	h.f.must(err)
	if answer.SendPackages {
		h.f.must(h.store.StorePackages(h.f.Context(), h.id, list))
	}
	return answer.SendPackages
}

func (f *fixture) rows(table string) (n int) {
	f.must(f.read(f.Context(), func(q *queries) error {
		q.one(into{&n}, "SELECT count(*) FROM "+table)
		return nil
	}))
	return n
}

func (f *fixture) label(name string, words ...string) {
	f.Helper()
	change, err := ParseRelabelling(words)
	f.must(err)
	_, err = f.Relabel(f.Context(), "ann", name, change)
	f.must(err)
}

var inventoryTests = map[string]func(*fixture){
	"hosts share a list of packages, which is sent once and goes with its last host": func(f *fixture) {
		h := f.hosts("h", 2, nil)
		equal(f, "the first is asked", h[0].installs("bash 5 amd64", "zsh 1 amd64"), true)
		equal(f, "the first is asked again", h[0].installs("bash 5 amd64", "zsh 1 amd64"), false)
		equal(f, "the second is asked", h[1].installs("zsh 1 amd64", "bash 5 amd64"), false)
		equal(f, "lists", f.rows("package_lists"), 1)
		equal(f, "asked after a change", h[0].installs("bash 6 amd64", "zsh 1 amd64"), true)
		equal(f, "stored", fmt.Sprint(f.rows("package_lists"), f.rows("packages")), "2 3")
		f.must(f.Forget(f.Context(), "ann", "h1"))
		f.must(f.Sweep(f.Context()))
		equal(f, "stored", fmt.Sprint(f.rows("package_lists"), f.rows("packages")), "1 2")
		got, err := f.Installed(f.Context(), "h0")
		f.must(err)
		equal(f, "packages", fmt.Sprint(got.Packages), fmt.Sprint(listOf("bash 6 amd64", "zsh 1 amd64").Packages))
	},

	"a list that is out of date, or is another than the host named, does not stand for it": func(f *fixture) {
		h := f.hosts("h", 2, nil)
		h[0].installs("bash 5 amd64")
		wanted := listOf("bash 6 amd64")
		h[0].Facts.Packages = wanted.Hash()
		h[0].tell()
		equal(f, "found by the old list", f.names(Filter{Package: "bash"}), "")
		_, err := f.Installed(f.Context(), "h0")
		f.refused(err, http.StatusNotFound, "yet to send")
		f.must(f.StorePackages(f.Context(), h[0].id, listOf("harmless 1 all")))
		equal(f, "another host with that hash is asked", h[1].installs("bash 6 amd64"), true)
		h[0].tell()
		equal(f, "found", f.names(Filter{Package: "bash=6"}), "h0 h1")
		h[0].passes("1") // as a program that knows no facts reports
		equal(f, "unknown", f.names(Filter{PackagesUnknown: true}), "h0")
		names, err := f.PackageNames(f.Context(), "")
		f.must(err)
		equal(f, "names", fmt.Sprint(names), "{[bash] 2 1}")
	},

	"a search for a package goes by Debian's order": func(f *fixture) {
		h := f.hosts("h", 6, nil)
		for i, version := range []string{"3.0.9-1", "3.0.17-1~deb12u2", "3.0.17-1~deb12u3", "3.0.17-1", "1:1.0"} {
			h[i].installs("openssl "+version+" amd64", "openssl "+version+" i386", "libc6 2.36 amd64")
		}
		h[5].installs("openssl-provider 1 amd64", "openssl3 1 amd64")
		for search, want := range map[string]string{
			"openssl<3.0.17-1~deb12u3": "h0 h1", " OpenSSL <= 3.0.17-1~deb12u3 ": "h0 h1 h2", "openssl=0:3.0.17-1": "h3",
			"openssl>>3.0.17-1": "h4", "openssl>=3.0.10": "h1 h2 h3 h4", "openssl!=3.0.17-1": "h0 h1 h2 h4",
			"openssl": "h0 h1 h2 h3 h4", "open": "", "openssl<1": "",
		} {
			equal(f, search, f.names(Filter{Package: search}), want)
		}
		found, err := f.Hosts(f.Context(), Filter{Package: "openssl<3.0.17-1", After: "h0", Limit: 1})
		f.must(err)
		equal(f, "found", fmt.Sprint(found[0].Name, found[0].PackageVersions), "h1[3.0.17-1~deb12u2]")
		for _, search := range []string{"<3", "openssl<", "openssl=<3", "openssl==3", "openssl 3", "a<1,b<2", "a'--", "a\x00"} {
			_, err := f.Hosts(f.Context(), Filter{Package: search})
			f.refused(err, http.StatusBadRequest, "no search for a package")
		}
	},

	"a bad list of packages is refused, and the last one stays": func(f *fixture) {
		h := f.hosts("h", 1, nil)[0]
		h.installs("bash 5 amd64")
		for _, p := range []fleet.Package{
			{Name: "<b>", Version: "1"}, {Name: "a\nb", Version: "1"}, {Name: "--purge", Version: "1"}, {Name: "a"},
			{Name: "a", Version: "1 2"}, {Name: "a", Version: "1", Arch: "\x1b[2J"}, {Name: "a", Version: "1", Source: "\x00"},
			{Name: strings.Repeat("a", fleet.NameLimit+1), Version: "1"},
		} {
			err := f.StorePackages(f.Context(), h.id, fleet.PackageList{Packages: []fleet.Package{p}})
			f.refused(err, http.StatusBadRequest, "not Debian's")
		}
		var entries []string
		for i := range fleet.PackageLimit + 1 {
			entries = append(entries, fmt.Sprintf("p%d 1 all", i))
		}
		f.refused(f.StorePackages(f.Context(), h.id, listOf(entries...)), http.StatusBadRequest, "1 to 10000")
		f.refused(f.StorePackages(f.Context(), h.id, listOf()), http.StatusBadRequest, "1 to 10000")
		equal(f, "found", f.names(Filter{Package: "bash"}), "h0")
		h.installs(entries[1:]...)
		equal(f, "found in the longest list", f.names(Filter{Package: "p10000"}), "h0")
		h.installs("p1 1 all", "p9999 1 all")
		equal(f, "found after a wide gap", f.names(Filter{Package: "p9999"}), "h0")
	},

	"a host is found by its facts, and goes on reporting after a rename": func(f *fixture) {
		h := f.hosts("h", 2, nil)
		h[1].Facts = fleet.Facts{SerialNumber: "SN-48C7", MachineID: "0ab12c", Model: "Acme Box", Addresses: []string{"10.0.0.12"}}
		h[1].tell()
		f.must(f.Rename(f.Context(), "ann", "h1", " till "))
		for range 2 {
			for search, want := range map[string]string{
				"48c7": "till", "0AB12C": "till", "acme box": "till", "10.0.0.12": "till", "til": "till", "12": "", "h1": "",
			} {
				equal(f, search, f.names(Filter{Search: search}), want)
			}
			h[1].Version = "2"
			h[1].tell()
		}
		_, err := f.Host(f.Context(), "h1")
		f.refused(err, http.StatusNotFound, `renamed to "till" by ann`)
		f.refused(f.Rename(f.Context(), "ann", "h0", "till"), http.StatusConflict, "another host is named")
		for _, name := range []string{"", "..", "a\x1b[2J", "a\nb", "\xff", strings.Repeat("x", 254)} {
			f.refused(f.Rename(f.Context(), "ann", "h0", name), http.StatusBadRequest, "cannot be a host's name")
		}
		// The name that one host has left is free, and each host's reports stay its own.
		f.must(f.Rename(f.Context(), "ann", "h0", "h1"))
		h[0].passes("3")
		h[1].passes("4")
		equal(f, "hosts", f.names(Filter{Version: "3"})+" "+f.names(Filter{Version: "4"}), "h1 till")
	},

	"labels are changed one by one, and selectors pick by them": func(f *fixture) {
		f.hosts("h", 3, map[string]string{"model": "v1"})
		f.label("h0", "customer=acme", "model=v2", "absent-")
		f.label("h1", "customer=acme", "site=Cork, West", "spare=")
		f.label("h2", "model-", `note=x","customer":"acme`)
		for label, want := range map[string]string{
			"customer=acme": "h0 h1", "customer=acme,model!=v1": "h0", "model!=v1": "h0 h2", "customer=none": "",
			"site=Cork, West": "h1", `site=Cork\, West,model=v1`: "h1", "spare=": "h1",
		} {
			equal(f, label, f.names(Filter{Label: label}), want)
		}
		equal(f, "searched", f.names(Filter{Search: "model=v2"}), "h0")
		_, err := f.Hosts(f.Context(), Filter{Label: "customer=acme,"})
		f.refused(err, http.StatusBadRequest, "malformed")
		_, err = f.PackageNames(f.Context(), "customer=none")
		f.refused(err, http.StatusNotFound, "no host matches the selector customer=none")
		many := map[string]string{}
		for i := range labelLimit - 1 {
			many[fmt.Sprint("l", i)] = "x"
		}
		for words, change := range map[string]Relabelling{
			"at most 16": {Set: many}, "needs a name": {Set: map[string]string{"<b>": "x"}}, "name a label": {},
			"253 bytes": {Set: map[string]string{"a": "\x00"}}, "also set": {Set: map[string]string{"a": "x"}, Remove: []string{"a"}},
		} {
			_, err := f.Relabel(f.Context(), "ann", "h0", change)
			f.refused(err, http.StatusBadRequest, words)
		}
		equal(f, "labels", f.rows("labels"), 7)
		f.label("h2", "canary=true")
		f.publish("2", "1,100%", "0")
		equal(f, "the first wave", f.want("2", "running wave 1: 0 admitted, 0 passed, 0 failed").Reason, "waiting for a canary to ask")
	},

	"of a rename and an enrolment that race for one name, the loser is told so": func(f *fixture) {
		const rounds = 30
		second := f.another()
		secret := f.invite(rounds, nil)
		otherSecret := f.invite(rounds, nil)
		comeBack := f.hosts("back", rounds, nil)
		for i, h := range f.hosts("h", rounds, nil) {
			name := fmt.Sprint("wanted", i)
			again := enrolment(otherSecret, name)
			again.Previous = comeBack[i].credential
			again.Rename = true
			var enrolErr, againErr, renameErr error
			var racing sync.WaitGroup
			racing.Go(func() { _, enrolErr = second.Enrol(f.Context(), enrolment(secret, name)) })
			racing.Go(func() { _, againErr = second.Enrol(f.Context(), again) })
			racing.Go(func() { renameErr = f.Rename(f.Context(), "ann", h.Host, name) })
			racing.Wait()
			f.must(enrolErr)
			for _, err := range []error{againErr, renameErr} {
				if err != nil {
					f.refused(err, http.StatusConflict, "another host is named")
				}
			}
		}
	},
}
