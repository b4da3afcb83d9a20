package config

import (
	"strconv"
	"strings"
	"time"
)

// ParseDays is time.ParseDuration with whole days besides, and -1 for a mistake.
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
