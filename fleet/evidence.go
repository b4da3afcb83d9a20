package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"holdfast/fleet/internal/store"
	"holdfast/internal/base/evidence"
	"holdfast/internal/feed/fleet"
)

// answeredWhy is the JSON of why.
type answeredWhy struct {
	store.Order
	Evidence *evidence.Evidence `json:"evidence,omitempty"`
}

// printWhy shows each order with the evidence that it has brought.
func (s session) printWhy(orders []store.Order) error {
	var answers []answeredWhy
	var faults []error
	for _, o := range orders {
		answer := answeredWhy{Order: o}
		if o.State == fleet.Done {
			var err error
			answer.Evidence, err = s.evidenceOf(o.Host, o.Version)
			faults = append(faults, err)
		}
		answers = append(answers, answer)
	}
	printErr := s.print(answers, func() error {
		for _, a := range answers {
			if a.Evidence == nil {
				printOrder(a.Order)
			} else {
				printEvidence(a.Host, *a.Evidence)
			}
		}
		return nil
	})
	return errors.Join(append(faults, printErr)...)
}

func (s session) evidenceOf(host, version string) (*evidence.Evidence, error) {
	var h store.HostDetail
	if err := s.call(http.MethodGet, []string{"hosts", host}, nil, nil, &h); err != nil {
		return nil, err
	}
	i := slices.IndexFunc(h.Evidence, func(e evidence.Evidence) bool { return e.Version == version })
	if i < 0 {
		return nil, fmt.Errorf("the server has no evidence of %q from %q", version, host)
	}
	return &h.Evidence[i], nil
}

func printEvidence(host string, e evidence.Evidence) {
	say("%s failed on %s at %s:", cmp.Or(e.Version, "a converge"), host, localTime(e.Time))
	printIndented(e.Reason)
	printIndented(e.Text())
}

// printOrdersAndEvidence ends what the command host shows.
func printOrdersAndEvidence(h store.HostDetail) error {
	if len(h.Orders) > 0 {
		fmt.Println()
		if err := printOrderTable(h.Orders); err != nil {
			return err
		}
	}
	for _, e := range h.Evidence {
		fmt.Println()
		printEvidence(h.Name, e)
	}
	return nil
}
