package stale

import "time"

func madeAt(path string) time.Time { return ChangedAt(path) }
