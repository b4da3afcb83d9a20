package stale

import (
	"maps"
	"testing"
)

func TestOnlyDeletedCodeOfInstalledFilesCounts(t *testing.T) {
	got := deletedIn(`00400000-00452000 r-xp 00000000 08:02 1   /usr/sbin/app (deleted)
7f00-7f10 r-xp 00000000 08:02 2   /usr/lib/libc.so.6.dpkg-new (deleted)
7f10-7f20 r-xp 00000000 08:02 3   /opt/my app/lib.so (deleted)
7f20-7f30 r--s 00000000 08:02 4   /usr/share/java/a.jar (deleted)
7f30-7f40 r-xp 00000000 08:02 5   /usr/lib/current.so
7f40-7f50 r--p 00000000 08:02 6   /usr/lib/locale/locale-archive (deleted)
7f50-7f60 r-xs 00000000 00:01 7   /memfd:jit (deleted)
7f60-7f70 r-xp 00000000 08:02 8   /tmp/unpacked.so (deleted)
7f70-7f80 rwxp 00000000 00:00 0
`)
	want := map[string]string{
		"/usr/sbin/app":         "400000-452000",
		"/usr/lib/libc.so.6":    "7f00-7f10",
		"/opt/my app/lib.so":    "7f10-7f20",
		"/usr/share/java/a.jar": "7f20-7f30",
	}
	if !maps.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestAProcessIsPlacedByItsControlGroup(t *testing.T) {
	for _, c := range []struct {
		cgroups, service string
		login            bool
	}{
		{"0::/system.slice/system-postgresql.slice/postgresql@15-main.service\n", "postgresql@15-main.service", false},
		{"0::/app.slice/app.service/worker.service\n", "app.service", false},
		{"3:cpu:/other.service\n1:name=systemd:/system.slice/a.service\n0::/\n", "a.service", false},
		{"0::/user.slice/user-0.slice/user@0.service/app.slice/a.service\n", "", true},
		{"0::/system.slice/docker-1f.scope/system.slice/nginx.service\n", "", false},
		{"", "", false},
	} {
		if service, login := placeOf(c.cgroups); service != c.service || login != c.login {
			t.Errorf("%q gives %q and %v", c.cgroups, service, login)
		}
	}
}
