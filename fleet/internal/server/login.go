package server

import (
	"crypto/subtle"
	"errors"
	"net/http"
	"net/url"
	"path"
	"strings"

	"holdfast/fleet/internal/store"
	"holdfast/internal/feed/fleet"
)

const cookieName = "holdfast_session"

func sessionOf(r *http.Request) string {
	if cookie, err := r.Cookie(cookieName); err == nil {
		return cookie.Value
	}
	return ""
}

// formKey is in each form. Another site can neither read it nor work it out.
func formKey(r *http.Request) string { return fleet.Hash("form " + sessionOf(r))[:32] }

// checkFormKey refuses a form that lacks the session's key.
func checkFormKey(r *http.Request) error {
	if subtle.ConstantTimeCompare([]byte(r.PostFormValue("key")), []byte(formKey(r))) == 1 {
		return nil
	}
	const message = "nothing was done, because the form is not from this login's own page: load the page again"
	return store.Refuse(http.StatusForbidden, message)
}

// setCookie believes anyone who says that the browser came over TLS, since that only makes the cookie safer.
func setCookie(w http.ResponseWriter, r *http.Request, session string, seconds int) {
	proxied := r.Header.Get("X-Forwarded-Proto") == "https" || strings.HasPrefix(r.Header.Get("Origin"), "https://")
	// Lax, so that a link from a chat message opens its page. No GET changes anything.
	http.SetCookie(w, &http.Cookie{
		Name:     cookieName,
		Value:    session,
		Path:     "/",
		MaxAge:   seconds,
		HttpOnly: true,
		SameSite: http.SameSiteLaxMode,
		Secure:   r.TLS != nil || proxied,
	})
}

// withSession guards a page. A page can also be read with a token, as a wall display may.
func (s *Server) withSession(role store.Role, h guarded) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		r.Body = http.MaxBytesReader(w, r.Body, requestLimit)
		if bearer(r) != "" {
			return s.withToken(role, h)(w, r)
		}
		who, err := s.Store.SessionOf(r.Context(), sessionOf(r))
		if _, ended := errors.AsType[*fleet.Refusal](err); ended {
			return sendToLogin(w, r)
		}
		if err == nil {
			err = allowed(who, role)
		}
		if err == nil && r.Method == http.MethodPost {
			err = checkFormKey(r)
		}
		if err == nil {
			err = h(w, r, who)
		}
		if err != nil {
			refusal := refusalOf(r, err)
			return show(w, r, refusal.Status, who, "error", http.StatusText(refusal.Status), refusal.Message)
		}
		return nil
	}
}

// sendToLogin answers a request that has no session. After logging in, a browser comes back to the page that it was on.
func sendToLogin(w http.ResponseWriter, r *http.Request) error {
	if !strings.Contains(r.Header.Get("Accept"), "text/html") {
		return errNoToken
	}
	query := url.Values{}
	switch {
	case r.Method != http.MethodGet:
		query.Set("next", path.Dir(r.URL.EscapedPath()))
		query.Set("undone", "true")
	case r.URL.RequestURI() != "/":
		query.Set("next", r.URL.RequestURI())
	}
	http.Redirect(w, r, (&url.URL{Path: "/login", RawQuery: query.Encode()}).String(), http.StatusSeeOther)
	return nil
}

type loginForm struct{ Next, Error string }

func loginPage(w http.ResponseWriter, r *http.Request) error {
	form := loginForm{Next: r.URL.Query().Get("next")}
	if r.URL.Query().Has("undone") {
		form.Error = "your login had ended, so nothing was done. Log in, and try again"
	}
	return show(w, r, http.StatusOK, store.Token{}, "login", "Log in", form)
}

func (s *Server) logIn(w http.ResponseWriter, r *http.Request) error {
	r.Body = http.MaxBytesReader(w, r.Body, requestLimit)
	next := r.PostFormValue("next")
	token := strings.TrimSpace(r.PostFormValue("token"))
	session, err := s.Store.LogIn(r.Context(), token, sessionOf(r), s.address(r).String())
	if err != nil {
		refusal := refusalOf(r, s.throttle(r, err))
		return show(w, r, refusal.Status, store.Token{}, "login", "Log in", loginForm{next, refusal.Message})
	}
	// Only a path of this server will do. A browser reads a backslash as a slash, and skips tabs and newlines.
	if !strings.HasPrefix(next, "/") || strings.HasPrefix(next, "//") || strings.ContainsAny(next, "\\\t\r\n") {
		next = "/"
	}
	setCookie(w, r, session, int(store.SessionLife.Seconds()))
	http.Redirect(w, r, next, http.StatusSeeOther)
	return nil
}

// logOut ends whatever session the browser has now, which another tab may have begun. It needs no
// form key: another site's request is refused before it gets here, and would come without the cookie.
func (s *Server) logOut(w http.ResponseWriter, r *http.Request) error {
	// Someone who has no session must not take a turn from the writers.
	_, err := s.Store.SessionOf(r.Context(), sessionOf(r))
	if err == nil {
		err = s.Store.LogOut(r.Context(), sessionOf(r))
	}
	if _, ended := errors.AsType[*fleet.Refusal](err); err != nil && !ended {
		return err
	}
	setCookie(w, r, "", -1)
	http.Redirect(w, r, "/login", http.StatusSeeOther)
	return nil
}
