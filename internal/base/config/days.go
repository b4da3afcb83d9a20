package config

import (
	"strconv"
	"strings"
	"time"
)

// ParseDays reads a duration, or a number of whole days such as 7d. It returns -1 for any other text.
func ParseDays(text string) time.Duration {
	text = strings.TrimSpace(text)
	if days, ok := strings.CutSuffix(text, "d"); ok {
		if n, err := strconv.ParseUint(days, 10, 16); err == nil {
			return time.Duration(n) * 24 * time.Hour
		}
	}
	if d, err := time.ParseDuration(text); err == nil {
		return d
	}
	return -1
}
