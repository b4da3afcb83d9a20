package loop

import (
	"holdfast/internal/report"
	"holdfast/reconcile"
)

// leftBehind returns what a rollback's event has to say of the converge that follows it: what still differs, and which data is set aside.
func leftBehind(r reconcile.Result) (sentences []string) {
	for _, f := range r.Findings {
		if f.Code == report.StillDiffers || f.Code == "data-set-aside" {
			sentences = append(sentences, f.Message)
		}
	}
	return sentences
}
