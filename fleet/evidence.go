package main

import (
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

	host store.HostDetail
}

// printWhy shows each order with the evidence that it has brought.
func (s session) printWhy(orders []store.Order) error {
	var answers []answeredWhy
	var faults []error
	for _, o := range orders {
		answer := answeredWhy{Order: o}
		if o.State == fleet.Done {
			faults = append(faults, s.addEvidence(&answer))
		}
		answers = append(answers, answer)
	}
	printErr := s.print(answers, func() error {
		for _, a := range answers {
			if a.Evidence == nil {
				printOrder(a.Order)
			} else {
				printEvidence(a.host, *a.Evidence)
			}
		}
		return nil
	})
	return errors.Join(append(faults, printErr)...)
}

func (s session) addEvidence(a *answeredWhy) error {
	if err := s.call(http.MethodGet, []string{"hosts", a.Host}, nil, nil, &a.host); err != nil {
		return err
	}
	i := slices.IndexFunc(a.host.Evidence, func(e evidence.Evidence) bool { return e.Version == a.Version })
	if i < 0 {
		return fmt.Errorf("the server has no evidence of %q from %q", a.Version, a.Host)
	}
	a.Evidence = &a.host.Evidence[i]
	return nil
}

func printEvidence(h store.HostDetail, e evidence.Evidence) {
	switch when := localTime(e.Time); {
	case h.HasFailed(e.Version):
		say("%s failed on %s at %s:", e.Version, h.Name, when)
	case e.Version == "":
		say("a converge failed on %s at %s:", h.Name, when)
	default:
		say("a change or a check failed on %s at %s, while it ran %s:", h.Name, when, e.Version)
	}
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
		printEvidence(h, e)
	}
	return nil
}
