package main

import (
	"net/http"
	"net/url"
	"strconv"

	"github.com/spf13/cobra"

	"holdfast/fleet/internal/store"
)

func logCommand() *cobra.Command {
	var limit int
	cmd := &cobra.Command{Use: "log", Short: "Show who did what, the newest first", Args: cobra.NoArgs}
	onFleet(cmd, func(s session, _ []string) error {
		if limit < 1 {
			return usagef("--limit must be above 0")
		}
		entries, err := s.log(limit)
		if err != nil {
			return err
		}
		return s.print(entries, func() error {
			t := newTable("TIME", "WHO", "ACTION", "WHAT")
			for _, e := range entries {
				t.row(localTime(e.Time), e.Who, e.Action, e.Subject)
			}
			return t.Flush()
		})
	})
	cmd.Flags().IntVar(&limit, "limit", 100, "show at most `N` entries")
	return cmd
}

// log returns the newest entries, which may take several calls.
func (s session) log(limit int) ([]store.Entry, error) {
	entries := []store.Entry{}
	query := url.Values{}
	for len(entries) < limit {
		var page []store.Entry
		query.Set("limit", strconv.Itoa(limit-len(entries)))
		if err := s.call(http.MethodGet, []string{"log"}, query, nil, &page); err != nil {
			return nil, err
		}
		if len(page) == 0 {
			break
		}
		entries = append(entries, page...)
		query.Set("before", strconv.FormatInt(page[len(page)-1].ID, 10))
	}
	return entries, nil
}
