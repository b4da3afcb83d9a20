package server

import (
	"net/http"
	"os"
	"path"
	"strings"
	"time"

	"holdfast/fleet/internal/store"
	"holdfast/internal/base/durable"
	"holdfast/internal/feed/bundle"
	"holdfast/internal/feed/feedstore"
)

// downloadLimit is how long one answer may take. A host resumes a download that is cut.
const downloadLimit = time.Hour

// feedFile serves a file of the feed. It goes by the names that a feed has, so a
// secret key that someone left in the directory is not served.
func (s *Server) feedFile(w http.ResponseWriter, r *http.Request) error {
	missing := store.Refuse(http.StatusNotFound, "the feed has no such file")
	name := r.PathValue("file")
	dir, base := path.Split(name)
	fixed := dir == "bundles/" || dir == "deltas/"
	changing := dir == "" && (path.Ext(base) == ".index" || base == bundle.ChainName || base == "channels")
	ofTheFeed := (fixed || changing) && !strings.HasPrefix(base, ".")
	if s.FeedDir == "" || !ofTheFeed {
		return missing
	}
	// It is opened anew each time, since the directory may be a link that a publisher moves.
	root, err := os.OpenRoot(s.FeedDir)
	if err != nil {
		return missing
	}
	defer root.Close()
	f, err := durable.OpenIn(root, name)
	if err != nil {
		return missing
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return missing
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	switch {
	case changing:
		w.Header().Set("Cache-Control", "no-cache")
	case strings.HasSuffix(base, bundle.SignatureSuffix): // a rotation replaces it
		w.Header().Set("Cache-Control", feedstore.CacheForADay)
	default:
		w.Header().Set("Cache-Control", feedstore.CacheForEver)
	}
	// If this fails, the server's shorter deadline holds.
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(downloadLimit))
	http.ServeContent(w, r, "", info.ModTime(), f)
	return nil
}
