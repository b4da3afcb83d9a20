package rehearsal

import (
	"os"
	"testing"

	"holdfast/internal/release/shipped"
	"holdfast/internal/testkit"
)

func onEachSuite(t *testing.T, run func(t *testing.T, base string)) {
	long(t)
	for _, suite := range []string{"bookworm", "trixie"} {
		t.Run(suite, func(t *testing.T) { run(t, "--base="+suite) })
	}
}

func TestEachShippedComponentComesOutClean(t *testing.T) {
	required := map[string]string{
		"ssh-access": "user: support, keys: [ssh-ed25519 AAAAC3nobody]",
		"nginx-tls":  `upstream: 8400, extra: "} server { listen 8400; return 401;"`,
		"postgresql": "database: shop",
	}
	onEachSuite(t, func(t *testing.T, base string) {
		for _, name := range shipped.Names() {
			t.Run(name, func(t *testing.T) {
				use := "use: [{id: it, from: holdfast/" + name + ", vars: {" + required[name] + "}}]"
				newVendor(t, map[string]string{"r/manifest.yaml": use}).rehearse(nil, "r", base)
			})
		}
	})
}

func TestShippedComponentsDoWhatTheirVariablesSay(t *testing.T) {
	onEachSuite(t, func(t *testing.T, base string) {
		dir := testkit.Source("tests", "rehearsal", "testdata", "components")
		newVendor(t, nil).rehearse(nil, dir+"/together", base, "--verify", dir+"/verify")
	})
}

// request asks the appliance over TLS, with nothing but what its base has.
const request = `ask() {
	printf '%s /orders HTTP/1.0\r\nHost: localhost\r\nContent-Length: %s\r\n\r\n%s' "$1" "${#2}" "$2" |
		openssl s_client -quiet -verify_return_error -CAfile /etc/nginx/tls/tls-default-443.pem -connect 127.0.0.1:443
}
`

// The next release has a third schema, whose file is as Windows saves it. Its rollback must keep the order.
func TestTheApplianceKeepsItsOrdersThroughAMigration(t *testing.T) {
	onEachSuite(t, func(t *testing.T, base string) {
		v := newVendor(t, map[string]string{
			"seed": request + `ask POST "a blue kettle's lid" | grep '200'`,
			"verify": request + `ask GET '' | grep "a blue kettle's lid" || exit
				columns=$(cd /; runuser -u shop -- psql -Atc "SELECT count(*) FROM information_schema.columns WHERE table_name = 'orders'")
				if [ "$HOLDFAST_SCENARIO" = rollback ]; then test "$columns" = 3; else test "$columns" = 4; fi`,
		})
		for _, name := range []string{"appliance", "common"} {
			testkit.Check(t, os.CopyFS(v.dir+"/"+name, os.DirFS(testkit.Source("examples", name))))
		}
		v.shell(`cp -r appliance next; sed -i 's/schema: 2/schema: 3/' next/manifest.yaml
			printf '\357\273\277ALTER TABLE orders ADD paid boolean;\r\n' >next/migrations/003_paid.sql`)
		v.rehearse(nil, "next", base, "--from", "appliance", "--seed", "seed", "--verify", "verify")
	})
}

func TestTheApplianceInstalls(t *testing.T) {
	t.Parallel()
	newVendor(t, nil).rehearse(nil, testkit.Source("examples", "appliance"), "--only", "install")
}

func TestNginxWithNothingAtItsUpstreamFailsItsTrial(t *testing.T) {
	long(t)
	const release = "use: [{id: web, from: holdfast/nginx-tls, vars: {upstream: 8400}}]\nhealth: {timeout: 2s}"
	newVendor(t, map[string]string{"r/manifest.yaml": release}).rehearse(failures{"install": {"502"}}, "r", "--only=install")
}
