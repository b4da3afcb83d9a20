-- pg_restore --clean of an earlier backup leaves the tables that the backup lacks, with rows that no longer fit.
DROP TABLE IF EXISTS labels;
DROP TABLE IF EXISTS packages;
DROP TABLE IF EXISTS package_lists;
DROP TABLE IF EXISTS told_hosts;
DROP TABLE IF EXISTS told_channels;
DROP TABLE IF EXISTS orders;
DROP TABLE IF EXISTS evidence;
DROP TABLE IF EXISTS secrets;

-- The name that a host was given when it enrolled. It goes on reporting under that name after a rename.
ALTER TABLE hosts ADD COLUMN enrolled_as TEXT NOT NULL DEFAULT '';
ALTER TABLE hosts ADD COLUMN on_trial BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE hosts ADD COLUMN unhealthy BOOLEAN NOT NULL DEFAULT FALSE;
-- Its row in package_lists, or 0 if its packages are not known.
ALTER TABLE hosts ADD COLUMN package_list BIGINT NOT NULL DEFAULT 0;
ALTER TABLE hosts ADD COLUMN serial_number TEXT NOT NULL DEFAULT '';
-- In lower case, the facts that a search matches as a whole, each between two newlines.
ALTER TABLE hosts ADD COLUMN facts TEXT NOT NULL DEFAULT '';
-- With no digest, a host's next report fills in its new columns.
UPDATE hosts SET enrolled_as = name, digest = '', unhealthy = state IN ('unhealthy', 'failed', 'unproven');
CREATE INDEX hosts_by_package_list ON hosts (package_list);

-- The same as each host's column of labels, for finding the hosts that share one.
CREATE TABLE labels (host BIGINT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (host, name));
CREATE INDEX labels_by_value ON labels (name, value, host);
INSERT INTO labels SELECT hosts.id, label.key, label.value FROM hosts, {each label} AS label;

-- Each version of a package that some host has. The entry begins with its name and a space.
CREATE TABLE packages (id {key}, entry {name} NOT NULL UNIQUE);
-- Hosts with the same packages share one list. The members are ids of packages, encoded as in packages.go.
CREATE TABLE package_lists (id {key}, hash TEXT NOT NULL UNIQUE, members {bytes} NOT NULL);

-- What the webhook was last told of each host that needs attention, and of each channel's index.
CREATE TABLE told_hosts (host BIGINT PRIMARY KEY, told TEXT NOT NULL);
CREATE TABLE told_channels (name TEXT PRIMARY KEY, expires BIGINT NOT NULL, event TEXT NOT NULL);

-- The hosts of a server that has run before may send no credential to its feed, so that stays open.
INSERT INTO settings SELECT 'feed left open', 'true' FROM settings WHERE name = 'setup';

-- False unless the host may have an open order.
ALTER TABLE hosts ADD COLUMN ordered BOOLEAN NOT NULL DEFAULT FALSE;
CREATE TABLE orders (
	id {key}, host BIGINT NOT NULL, ticket TEXT NOT NULL, kind TEXT NOT NULL, what TEXT NOT NULL,
	state TEXT NOT NULL DEFAULT 'waiting', message TEXT NOT NULL DEFAULT '',
	who TEXT NOT NULL, created BIGINT NOT NULL, expires BIGINT NOT NULL, ended BIGINT NOT NULL DEFAULT 0,
	-- These come from what is signed. That is kept only while the order is open.
	version TEXT NOT NULL, channel TEXT NOT NULL, recipient TEXT NOT NULL, serial BIGINT NOT NULL,
	secrets TEXT NOT NULL, signed TEXT NOT NULL
);
CREATE INDEX orders_by_host ON orders (host, id);
CREATE INDEX orders_waiting ON orders (expires) WHERE state = 'waiting';

CREATE TABLE evidence (n {key}, host BIGINT NOT NULL, version TEXT NOT NULL, doc TEXT NOT NULL, UNIQUE (host, version));

-- The names of the secrets that each host could read.
CREATE TABLE secrets (host BIGINT PRIMARY KEY, doc TEXT NOT NULL);
