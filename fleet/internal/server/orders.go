package server

import (
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"holdfast/fleet/internal/store"
	"holdfast/internal/base/report"
	"holdfast/internal/feed/fleet"
)

const (
	// OrdersLimit is for the body of a request that gives orders. It is as much as nginx passes on by default.
	OrdersLimit = 1 << 20
	// DefaultExpiry is how long an order waits for its host, unless its giver says otherwise.
	DefaultExpiry = 24 * time.Hour

	expiryInterval = 2 * time.Second
)

func orderID(text string) (int64, error) {
	id, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return 0, store.Refuse(http.StatusBadRequest, "an order's id is a number")
	}
	return id, nil
}

func orderFilterOf(query url.Values) (f store.OrderFilter, err error) {
	f = store.OrderFilter{Host: query.Get("host"), Label: query.Get("label")}
	if f.Open, err = truth(query, "open"); err != nil {
		return f, err
	}
	if query.Has("id") {
		for text := range strings.SplitSeq(query.Get("id"), ",") {
			id, err := orderID(text)
			if err != nil {
				return f, err
			}
			f.IDs = append(f.IDs, id)
		}
	}
	before, err := number(query, "before")
	if err != nil {
		return f, err
	}
	f.Before = int64(before)
	f.Limit, err = number(query, "limit")
	return f, err
}

func (c call) orders() (any, error) {
	f, err := orderFilterOf(c.URL.Query())
	if err != nil {
		return nil, err
	}
	return c.store.Orders(c.Context(), f)
}

func (c call) giveOrders() (any, error) {
	var list []store.NewOrder
	if err := readJSON(c.w, c.Request, OrdersLimit, &list); err != nil {
		return nil, err
	}
	return c.store.Give(c.Context(), c.who, list)
}

func (c call) cancelOrder() (any, error) {
	id, err := orderID(c.PathValue("id"))
	if err != nil {
		return nil, err
	}
	return c.store.CancelOrder(c.Context(), c.who, id)
}

func (c call) recipients() (any, error) {
	query := c.URL.Query()
	return c.store.Recipients(c.Context(), query.Get("host"), query.Get("label"), query.Get("after"))
}

// addOrderPages adds the buttons. Each is one step below the page that it is on, since a new login leads back there.
func (s *Server) addOrderPages() {
	s.mux.Handle("POST /hosts/{name}/order", s.withSession(store.Operator, s.orderByButton))
	s.mux.Handle("POST /hosts/{name}/cancel", s.withSession(store.Operator, s.cancelByButton))
	s.mux.Handle("POST /orders/cancel", s.withSession(store.Operator, s.cancelByButton))
}

func (s *Server) orderByButton(w http.ResponseWriter, r *http.Request, who store.Token) error {
	order := store.NewOrder{
		Host:    r.PathValue("name"),
		Kind:    fleet.OrderKind(r.PostFormValue("kind")),
		Seconds: DefaultExpiry.Seconds(),
	}
	if _, err := s.Store.Give(r.Context(), who.Name, []store.NewOrder{order}); err != nil {
		return err
	}
	backToOrders(w, r)
	return nil
}

func (s *Server) cancelByButton(w http.ResponseWriter, r *http.Request, who store.Token) error {
	id, err := orderID(r.PostFormValue("order"))
	if err != nil {
		return err
	}
	if _, err := s.Store.CancelOrder(r.Context(), who.Name, id); err != nil {
		return err
	}
	backToOrders(w, r)
	return nil
}

func backToOrders(w http.ResponseWriter, r *http.Request) {
	page := "/orders"
	if name := r.PathValue("name"); name != "" {
		page = link("hosts", name) + "#orders"
	}
	http.Redirect(w, r, page, http.StatusSeeOther)
}

type orderList struct {
	store.OrderFilter
	Orders []store.Order
	Paging paging
}

func (s *Server) ordersPage(r *http.Request) (string, any, error) {
	f, err := orderFilterOf(r.URL.Query())
	if err != nil {
		return "", nil, err
	}
	f.Limit = rowsPerPage + 1
	page := orderList{OrderFilter: f}
	orders, err := s.Store.Orders(r.Context(), f)
	id := func(o store.Order) string { return strconv.FormatInt(o.ID, 10) }
	page.Orders, page.Paging = paginate(r, orders, "before", id)
	return "Orders", page, err
}

// orderTable is a table of orders on a page. Host is set if they are all for one.
type orderTable struct {
	frame
	Orders []store.Order
	Host   string
}

func tableOfOrders(f frame, orders []store.Order, host string) orderTable {
	return orderTable{frame: f, Orders: orders, Host: host}
}

// signedCommand is what an operator types for an order that a page cannot sign.
type signedCommand struct{ Does, Line string }

// signedCommands are ready to paste but for the words in capitals, whatever the host has called itself.
func signedCommands(server, host string) []signedCommand {
	line := func(command, flags, arguments string) string {
		end := "--key release.key --wait --server " + report.Quote(server)
		words := []string{"holdfast-fleet", command, report.Quote(host), arguments, flags, end}
		if strings.HasPrefix(host, "-") {
			words = []string{"holdfast-fleet", command, flags, end, "--", report.Quote(host), arguments}
		}
		return strings.Join(slices.DeleteFunc(words, func(word string) bool { return word == "" }), " ")
	}
	return []signedCommand{
		{"Fetch the evidence of its last failure", line("why", "", "")},
		{"Change a value", line("set", "", "KEY=VALUE")},
		{"Change a secret", line("set", "--secret KEY", "")},
		{"Roll it back", line("rollback", "", "")},
		{"Move it to another channel", line("move", "--channel CHANNEL", "")},
		{"Give it an identity that opens the release's secrets", line("grant", "", "FILE")},
		{"Restore its data from the snapshot", line("data restore", "", "ID")},
		{"Delete a copy of its data", line("data remove", "", "ID NUMBER")},
	}
}

// originOf returns the server's URL as the browser knows it. Plain HTTP is only for loopback.
func originOf(r *http.Request) string {
	address := url.URL{Scheme: "https", Host: r.Host}
	proxied := r.Header.Get("X-Forwarded-Proto") == "https"
	if r.TLS == nil && !proxied && fleet.Loopback(address.Hostname()) {
		address.Scheme = "http"
	}
	return address.String()
}
