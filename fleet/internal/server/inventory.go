package server

import (
	"mime"
	"net/http"
	"strings"

	"holdfast/fleet/internal/store"
	"holdfast/internal/feed/fleet"
)

// takePackages stores the list of the host whose credential the request has.
func (s *Server) takePackages(w http.ResponseWriter, r *http.Request) error {
	host, err := s.Store.HostID(r.Context(), bearer(r))
	if err != nil {
		return err
	}
	var list fleet.PackageList
	if err := readJSON(w, r, fleet.PackageListLimit, &list); err != nil {
		return err
	}
	if err := s.Store.StorePackages(r.Context(), host, list); err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, done{})
	return nil
}

func (c call) packageNames() (any, error) {
	return c.store.PackageNames(c.Context(), c.URL.Query().Get("label"))
}

func (c call) installed() (any, error) { return c.store.Installed(c.Context(), c.PathValue("name")) }

func (c call) sbom() (any, error) {
	i, err := c.store.Installed(c.Context(), c.PathValue("name"))
	if err != nil {
		return nil, err
	}
	return sbomOf(i, c.store.Now()), nil
}

func (c call) relabel() (any, error) {
	var change store.Relabelling
	if err := readJSON(c.w, c.Request, requestLimit, &change); err != nil {
		return nil, err
	}
	return c.store.Relabel(c.Context(), c.who, c.PathValue("name"), change)
}

// Renaming is the body of a request to rename a host.
type Renaming struct {
	Name string `json:"name"`
}

func (c call) rename() (any, error) {
	var to Renaming
	if err := readJSON(c.w, c.Request, requestLimit, &to); err != nil {
		return nil, err
	}
	return done{}, c.store.Rename(c.Context(), c.who, c.PathValue("name"), to.Name)
}

func (s *Server) packagesPage(r *http.Request) (string, any, error) {
	i, err := s.Store.Installed(r.Context(), r.PathValue("name"))
	return "Packages of " + i.Name, i, err
}

func (s *Server) downloadSBOM(w http.ResponseWriter, r *http.Request, _ store.Token) error {
	bom, err := call{Request: r, store: s.Store}.sbom()
	if err != nil {
		return err
	}
	name := map[string]string{"filename": r.PathValue("name") + ".cdx.json"}
	w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", name))
	writeJSON(w, http.StatusOK, bom)
	return nil
}

func (s *Server) renameFromPage(w http.ResponseWriter, r *http.Request, who store.Token) error {
	name := strings.TrimSpace(r.PostFormValue("to"))
	if err := s.Store.Rename(r.Context(), who.Name, r.PathValue("name"), name); err != nil {
		return err
	}
	http.Redirect(w, r, link("hosts", name), http.StatusSeeOther)
	return nil
}

func (s *Server) relabelFromPage(w http.ResponseWriter, r *http.Request, who store.Token) error {
	change, err := store.ParseRelabelling([]string{r.PostFormValue("label")})
	if err != nil {
		return store.Refuse(http.StatusBadRequest, "%v", err)
	}
	if _, err := s.Store.Relabel(r.Context(), who.Name, r.PathValue("name"), change); err != nil {
		return err
	}
	http.Redirect(w, r, link("hosts", r.PathValue("name")), http.StatusSeeOther)
	return nil
}
