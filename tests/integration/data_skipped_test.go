//go:build integration

package integration

import "testing"

func TestAPackageThatMakesTheWhenOfDataTrue(t *testing.T) {
	t.Parallel()
	h := aptHost{bootBare(t)}
	h.shipShop("A", 1, 1, "")
	h.shipShop("B", 2, 2, "touch /etc/shop.new")
	h.Must(`sed -i 's,kind: data\,,& when: {exists: /etc/shop.new}\,,' /root/B/manifest.yaml
		cp -r /root/A /root/Plain; sed -i '/kind: data/d' /root/Plain/manifest.yaml
		mkdir /var/lib/shop; echo form 1 >/var/lib/shop/form`)

	// A surface that stays skipped leaves no trace, even if the host lacks its unit.
	h.Must(`mkdir /var/lib/other; echo "$1" >>/root/Plain/manifest.yaml`,
		"- {id: other, kind: data, out: /var/lib/other, schema: 1, stop: [other.service], when: {exists: /never}}")
	h.reaches("Plain")
	h.Want("", `find /var/lib/other /etc/systemd /run/systemd -path '*other*' ! -path /var/lib/other`)
	h.applies("Plain", "")

	// The users of data that holdfast does not know yet wait for its migration.
	h.Must(`: >/run/starts`)
	h.reaches("B")
	h.Want("program 2, files B, form 2", `uniq /run/starts`)

	// Data that it knows would lack its snapshot.
	h.shipShop("C", 3, 3, "touch /etc/shop.newer; echo converted >/var/lib/shop/form")
	h.Must(`sed -i 's,kind: data\,,& when: {exists: /etc/shop.newer}\,,' /root/C/manifest.yaml; : >/run/starts`)
	o := h.holdfast("converge", "C")
	wantText(t, o.Blame+" "+o.Error, "release db: its when does not hold")
	h.Want("2\nform 2", `dpkg-query -W -f '${Version}\n' shop; cat /var/lib/shop/form /run/starts`)
}

func TestDataIsPreparedBeforeItsUsersStopAndPackagesChange(t *testing.T) {
	t.Parallel()
	h := aptHost{bootBare(t)}
	h.shipShop("A", 1, 1, "")
	h.reaches("A")
	h.shipShop("B", 2, 2, "echo script >>/run/order")
	h.Must(`sed -i 's,kind: data\,,& prepare: "systemctl is-active shop >>/run/order"\,,' /root/B/manifest.yaml`)
	h.reaches("B")
	h.Want("active\nscript", `cat /run/order`)
}

func TestAHalfWrittenDropInGoesWithTheOthers(t *testing.T) {
	t.Parallel()
	h := aptHost{bootBare(t)}
	h.Must(`cd /etc/systemd; mkdir -p system.control/shop.service.d system.control/other.service.d
		touch "system.control/shop.service.d/.holdfast-data-$(printf /var/lib/shop | sha256sum | cut -c1-8).conf1234"`)
	h.shipShop("A", 1, 1, "")
	h.reaches("A")
	h.Must(`test ! -e /etc/systemd/system.control`)
}
