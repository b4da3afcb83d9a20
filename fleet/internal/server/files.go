package server

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"os"
	"path"
	"strings"
	"time"

	"holdfast/fleet/internal/store"
	"holdfast/internal/base/durable"
	"holdfast/internal/feed/bundle"
	"holdfast/internal/feed/feedstore"
	"holdfast/internal/feed/fetch"
)

// downloadLimit is how long one answer may take. A host resumes a download that is cut.
const downloadLimit = time.Hour

var errFeedClosed = store.Refuse(http.StatusUnauthorized,
	"the feed is only for enrolled hosts and holders of an invitation, unless the server runs with --public-feed")

// feedIsOpen reports whether anyone may download. Once that is known to be so, the
// database is not asked, so an open feed outlasts an outage of the database.
func (s *Server) feedIsOpen(ctx context.Context) (bool, error) {
	if s.PublicFeed || s.leftOpen.Load() {
		return true, nil
	}
	return s.Store.FeedLeftOpen(ctx)
}

// noteFeedAccess follows another server on the same database, which may have closed the feed.
func (s *Server) noteFeedAccess(ctx context.Context) error {
	open, err := s.Store.FeedLeftOpen(ctx)
	if err != nil {
		return err
	}
	if was := s.leftOpen.Swap(open); open && !was && !s.PublicFeed {
		slog.Warn("anyone may download from the feed, as before this server's upgrade: " +
			"close it with --public-feed=false once every host's holdfast sends its credential")
	}
	return nil
}

func (s *Server) mayDownload(r *http.Request) error {
	secret := cmp.Or(r.Header.Get(fetch.CredentialHeader), bearer(r))
	if secret == "" {
		return errFeedClosed
	}
	return s.throttle(r, s.Store.MayDownload(r.Context(), secret))
}

// feedFile serves a file of the feed. It goes by the names that a feed has, so a
// secret key that someone left in the directory is not served.
func (s *Server) feedFile(w http.ResponseWriter, r *http.Request) error {
	missing := store.Refuse(http.StatusNotFound, "the feed has no such file")
	name := r.PathValue("file")
	dir, base := path.Split(name)
	fixed := dir == "bundles/" || dir == "deltas/" || dir == "debs/"
	changing := dir == "" && (path.Ext(base) == ".index" || base == bundle.ChainName || base == "channels")
	ofTheFeed := (fixed || changing) && !strings.HasPrefix(base, ".")
	if s.FeedDir == "" || !ofTheFeed {
		return missing
	}
	open, err := s.feedIsOpen(r.Context())
	if err == nil && !open {
		err = s.mayDownload(r)
	}
	if err != nil {
		return err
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
	case !open: // a proxy's cache would hand it to anyone
		w.Header().Set("Cache-Control", "private, no-cache")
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
