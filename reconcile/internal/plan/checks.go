package plan

import (
	"context"
	"errors"
	"fmt"

	"holdfast/internal/base/report"
	"holdfast/internal/release/manifest"
	"holdfast/internal/release/values"
	"holdfast/reconcile/internal/health"
	"holdfast/reconcile/internal/surface"
)

// planCheck gives the next record a health check, with its placeholders filled in.
func (c *comparison) planCheck(ctx context.Context, declared manifest.Check) error {
	ok, err := surface.Holds(ctx, c.in, declared.When)
	if !ok {
		return err
	}
	check, err := c.fillCheck(declared)
	if errors.Is(err, values.ErrNotGenerated) { // it uses the hash of a file that a later plan will have
		return nil
	}
	if err == nil {
		c.Next.Checks = append(c.Next.Checks, check)
	}
	return err
}

func (c *comparison) fillCheck(declared manifest.Check) (check health.Check, err error) {
	check = health.Check{
		ID:       declared.ID,
		Unit:     declared.Unit,
		Command:  declared.Command,
		Timeout:  declared.Timeout,
		Insecure: declared.Insecure,
	}
	if check.HTTP, err = c.in.Expand("http", declared.HTTP, false); err != nil {
		return check, err
	}
	if check.TCP, err = c.in.Expand("tcp", declared.TCP, false); err != nil {
		return check, err
	}
	if check.Contains, err = c.in.Expand("contains", declared.Contains, false); err != nil {
		return check, err
	}
	if !declared.ShipsCA() {
		check.CAFile = declared.CA
		return check, nil
	}
	certificates, err := c.Planning.Release.Certificates(declared.CA)
	if err != nil {
		return check, report.BlameRelease(fmt.Errorf("ca: %w", err))
	}
	check.CA = string(certificates)
	return check, nil
}
