package delta

import "testing"

func TestAFileIsMadeFromTheOneWithOtherDigitsInItsName(t *testing.T) {
	file := func(name string, size int) File {
		return File{Name: name, Data: make([]byte, size), SHA256: [32]byte{byte(size)}}
	}
	from := []File{file("web-1.9.tar", 100), file("db-1.9.tar", 110), file("log1", 50), file("log2", 60)}
	to := []File{file("web-1.10.tar", 111), file("db-1.10.tar", 101), file("log3", 59)}
	old := newSources(from, to)
	for i, want := range []string{"web-1.9.tar", "db-1.9.tar", "log2"} {
		if got := old.nearest(to[i]).Name; got != want {
			t.Errorf("%s is made from %s", to[i].Name, got)
		}
	}
}
