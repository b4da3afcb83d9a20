package durable

import "unsafe"

// ReadText is ReadFile for a caller that wants a string. It saves a copy of the whole file.
func ReadText(path string, limit int64) (string, error) {
	data, err := ReadFile(path, limit)
	// Nothing else has these bytes, so they never change.
	return unsafe.String(unsafe.SliceData(data), len(data)), err
}
