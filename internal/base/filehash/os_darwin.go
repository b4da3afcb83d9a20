package filehash

// No supervisor runs on macOS, so nothing there needs to remember a small file.
func keepsChangeTimes(int) bool { return false }
