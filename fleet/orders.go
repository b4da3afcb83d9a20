package main

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"holdfast/fleet/internal/server"
	"holdfast/fleet/internal/store"
	"holdfast/internal/base/report"
	"holdfast/internal/feed/fleet"
)

const (
	// resultPatience is how long past an order's expiry --wait lets a host work on it.
	resultPatience = 15 * time.Minute
	// idsAtOnce keeps a request's address within the limit on headers.
	idsAtOnce = 500
)

func ordersCommand() *cobra.Command {
	var f store.OrderFilter
	var awaited []string
	cmd := &cobra.Command{
		Use:     "orders [HOST]",
		Short:   "List the orders, the newest first, or wait for one to end",
		Args:    cobra.MaximumNArgs(1),
		Example: "  holdfast-fleet orders edge-12 --data ./fleet\n  holdfast-fleet orders --wait 41 --data ./fleet",
	}
	onFleet(cmd, func(s session, args []string) error {
		if err := refuseEmpty(args); err != nil {
			return err
		}
		if cmd.Flags().Changed("wait") {
			if len(args) > 0 || len(awaited) == 0 {
				return usagef("--wait takes the id of an order, and no host")
			}
			return s.waitForIDs(awaited)
		}
		if f.Limit < 1 {
			return usagef("--limit must be above 0")
		}
		if len(args) > 0 {
			f.Host = args[0]
		}
		list, err := s.orders(f)
		if err != nil {
			return err
		}
		return s.print(list, func() error { return printOrderTable(list) })
	})
	selectorFlag(cmd, &f.Label)
	flags := cmd.Flags()
	flags.BoolVar(&f.Open, "open", false, "only those that have not ended")
	flags.IntVar(&f.Limit, "limit", 100, "show at most `N` orders")
	flags.StringSliceVar(&awaited, "wait", nil,
		"wait for the order `ID`: exit 0 if it is done, and 1 if it ends otherwise")
	for _, filter := range []string{"label", "open", "limit"} {
		cmd.MarkFlagsMutuallyExclusive("wait", filter)
	}
	return cmd
}

// refuseEmpty keeps a shell's unset variable, as a name, from meaning every host.
func refuseEmpty(names []string) error {
	if slices.Contains(names, "") {
		return usagef("a host's name is empty")
	}
	return nil
}

// orders returns the newest that pass the filter, which may take several calls.
func (s session) orders(f store.OrderFilter) ([]store.Order, error) {
	list := []store.Order{}
	query := url.Values{"host": {f.Host}, "label": {f.Label}, "open": {fmt.Sprint(f.Open)}}
	for len(list) < f.Limit {
		var page []store.Order
		query.Set("limit", strconv.Itoa(f.Limit-len(list)))
		if err := s.call(http.MethodGet, []string{"orders"}, query, nil, &page); err != nil {
			return nil, err
		}
		list = append(list, page...)
		if len(page) < store.PageLimit {
			break
		}
		query.Set("before", strconv.FormatInt(page[len(page)-1].ID, 10))
	}
	return list, nil
}

func printOrderTable(list []store.Order) error {
	t := newTable("ID", "HOST", "ORDER", "STATE", "GIVEN", "BY", "RESULT")
	for _, o := range list {
		t.row(o.ID, o.Host, o.What, o.State, server.Ago(o.Created), o.Who, o.Message)
	}
	return t.Flush()
}

func parseIDs(texts []string) (ids []int64, err error) {
	for _, text := range texts {
		id, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
		if err != nil || id < 1 {
			return nil, usagef("%q is not the id of an order, as holdfast-fleet orders lists them", text)
		}
		ids = append(ids, id)
	}
	return ids, nil
}

func cancelCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "cancel ID...",
		Short:   "Cancel orders that their hosts have not yet been sent",
		Args:    cobra.MinimumNArgs(1),
		Example: "  holdfast-fleet cancel 41 --data ./fleet",
	}
	onFleet(cmd, func(s session, args []string) error {
		ids, err := parseIDs(args)
		if err != nil {
			return err
		}
		cancelled := []store.Order{}
		var faults []error
		for _, id := range ids {
			var o store.Order
			if err := s.call(http.MethodDelete, []string{"orders", fmt.Sprint(id)}, nil, nil, &o); err != nil {
				faults = append(faults, err)
				continue
			}
			cancelled = append(cancelled, o)
		}
		printErr := s.printOrders(cancelled)
		return errors.Join(append(faults, printErr)...)
	})
	return cmd
}

// printOrders gives each order a line, and more for a message that has several.
func (s session) printOrders(list []store.Order) error {
	return s.print(list, func() error {
		for _, o := range list {
			printOrder(o)
		}
		return nil
	})
}

func printOrder(o store.Order) {
	line := fmt.Sprintf("order %d for %s, %s: %s", o.ID, o.Host, o.What, o.State)
	if o.State == fleet.Waiting {
		line += " until " + localTime(o.Expires)
	}
	say("%s", line)
	printIndented(o.Message)
	if mayHaveEvidence(o) {
		say("if a command or a check failed, %s", whyStep(o.Host))
	}
}

// printIndented prints a host's words, whose lines cannot pass for the command's own.
func printIndented(text string) {
	for line := range strings.Lines(report.Printable(text)) {
		fmt.Println("  " + strings.TrimSuffix(line, "\n"))
	}
}

// notDone returns an error if any order has ended otherwise than as done or, after a wait, has not ended.
func notDone(list []store.Order, waited bool) error {
	bad := 0
	for _, o := range list {
		mayYetBe := o.State.Open() && !waited
		if o.State != fleet.Done && !mayYetBe {
			bad++
		}
	}
	switch {
	case bad == 0:
		return nil
	case len(list) == 1:
		return errors.New("the order is not done")
	}
	return fmt.Errorf("not done: %d of %d orders", bad, len(list))
}

func (s session) waitForIDs(texts []string) error {
	ids, err := parseIDs(texts)
	if err != nil {
		return err
	}
	list, err := s.ordersByID(ids)
	if err != nil {
		return err
	}
	waitErr := s.awaitOrders(list)
	return errors.Join(s.printOrders(list), waitErr, notDone(list, waitErr == nil))
}

func (s session) ordersByID(ids []int64) (list []store.Order, err error) {
	for chunk := range slices.Chunk(ids, idsAtOnce) {
		var texts []string
		for _, id := range chunk {
			texts = append(texts, strconv.FormatInt(id, 10))
		}
		var page []store.Order
		query := url.Values{"id": {strings.Join(texts, ",")}}
		if err := s.call(http.MethodGet, []string{"orders"}, query, nil, &page); err != nil {
			return nil, err
		}
		list = append(list, page...)
	}
	return list, nil
}

// awaitOrders brings the orders up to date, in place, until each has ended or its host has kept it for too long.
func (s session) awaitOrders(list []store.Order) error {
	answered := time.Now()
	shown := ""
	for {
		var ids []int64
		places := map[int64]int{}
		for i, o := range list {
			if o.State.Open() && time.Since(o.Expires) < resultPatience {
				ids = append(ids, o.ID)
				places[o.ID] = i
			}
		}
		if len(ids) == 0 {
			return nil
		}
		progress := fmt.Sprintf("waiting for %d of %d orders", len(ids), len(list))
		if len(list) == 1 {
			progress = fmt.Sprintf("waiting for %s to report on order %d", list[0].Host, list[0].ID)
		}
		if err := s.pause(); err != nil {
			return report.Hint(err, "the orders stand; see them with: holdfast-fleet orders --open")
		}
		fresh, err := s.ordersByID(ids)
		if err == nil {
			answered = time.Now()
		} else if worthRetrying(err, answered) {
			progress = "trying again: " + err.Error()
		} else {
			return err
		}
		for _, o := range fresh {
			if i, asked := places[o.ID]; asked {
				list[i] = o
			}
		}
		if progress != shown {
			shown = progress
			fmt.Fprintln(os.Stderr, report.OneLine(progress))
		}
	}
}
