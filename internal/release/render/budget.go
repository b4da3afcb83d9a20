package render

import (
	"errors"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
)

// totalLimit bounds all the renders of one release, which a converge holds in memory together.
const totalLimit = 256 << 20

// Budget adds up the renders of one release. The zero value has spent nothing.
type Budget struct{ spent int64 }

// Spend counts one render, whether or not it worked, and returns Err. A private
// one counts three times, since it and its template are also kept to hide their words.
func (b *Budget) Spend(template, rendered int, private bool, err error) error {
	if _, tooLarge := errors.AsType[*durable.LimitError](err); tooLarge {
		rendered = OutputLimit
	}
	size := int64(max(template, rendered))
	if private {
		size *= 3
	}
	b.spent += size
	return b.Err()
}

// Err is the refusal of any further render, once the budget is used up.
func (b *Budget) Err() error {
	if b.spent <= totalLimit {
		return nil
	}
	err := &durable.LimitError{Name: "the sum of the release's rendered files", Limit: totalLimit}
	return report.Hint(err, "ship large files with sync_verified, which streams them")
}
