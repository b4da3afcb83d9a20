-- Times are milliseconds since 1970. {key} and {name} are spelt out for each database in db.go.

CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);

-- The newest index that any server has read of each channel.
CREATE TABLE channels (name TEXT PRIMARY KEY, rotations BIGINT NOT NULL, serial BIGINT NOT NULL, expires BIGINT NOT NULL);

CREATE TABLE invitations (
	id {key}, hash TEXT NOT NULL UNIQUE, channel TEXT NOT NULL, labels TEXT NOT NULL,
	uses BIGINT NOT NULL, used BIGINT NOT NULL, created BIGINT NOT NULL, expires BIGINT NOT NULL
);

CREATE TABLE tokens (id {key}, name {name} NOT NULL UNIQUE, hash TEXT NOT NULL UNIQUE, role TEXT NOT NULL, created BIGINT NOT NULL);

CREATE TABLE sessions (hash TEXT PRIMARY KEY, token BIGINT NOT NULL, expires BIGINT NOT NULL);

-- No index holds a column that every report changes. The columns that pages scan come first.
CREATE TABLE hosts (
	id {key},
	seen BIGINT NOT NULL DEFAULT 0,
	-- When the host counts as silent, unless it reports again.
	due BIGINT NOT NULL DEFAULT 0,
	-- When two machines were last seen to share its credential.
	cloned BIGINT NOT NULL DEFAULT 0,
	trouble BOOLEAN NOT NULL DEFAULT FALSE,
	canary BOOLEAN NOT NULL,
	-- The host will ask for no release that came in an index up to this serial.
	content_with BIGINT NOT NULL DEFAULT 0,
	channel TEXT NOT NULL,
	version TEXT NOT NULL DEFAULT '',
	state TEXT NOT NULL,
	name {name} NOT NULL UNIQUE,
	-- In lower case, all that a search looks through.
	search TEXT NOT NULL,
	labels TEXT NOT NULL,
	note TEXT NOT NULL DEFAULT '',
	credential TEXT NOT NULL UNIQUE,
	enrolled BIGINT NOT NULL,
	machine TEXT NOT NULL,
	boots TEXT NOT NULL DEFAULT '',
	serial BIGINT NOT NULL DEFAULT 0,
	-- A hash of its row in standings, which is written only when that changes.
	digest TEXT NOT NULL DEFAULT ''
);
CREATE INDEX hosts_by_version ON hosts (channel, version, state);

CREATE TABLE standings (host BIGINT PRIMARY KEY, doc TEXT NOT NULL);

CREATE TABLE events (
	n {key}, host BIGINT NOT NULL, id BIGINT NOT NULL, time BIGINT NOT NULL, received BIGINT NOT NULL,
	kind TEXT NOT NULL, version TEXT NOT NULL, message TEXT NOT NULL,
	UNIQUE (host, id, time)
);

CREATE TABLE rollouts (id {key}, channel TEXT NOT NULL, version TEXT NOT NULL, ended BOOLEAN NOT NULL, doc TEXT NOT NULL, UNIQUE (channel, version));

CREATE TABLE places (
	host BIGINT NOT NULL, rollout BIGINT NOT NULL, stage TEXT NOT NULL, wave BIGINT NOT NULL,
	sick BOOLEAN NOT NULL, reason TEXT NOT NULL, since BIGINT NOT NULL, told BIGINT NOT NULL,
	PRIMARY KEY (host, rollout)
);
CREATE INDEX places_by_stage ON places (rollout, stage);

CREATE TABLE audit (id {key}, time BIGINT NOT NULL, who TEXT NOT NULL, action TEXT NOT NULL, subject TEXT NOT NULL);

-- Halts that the webhook has yet to take.
CREATE TABLE outbox (id {key}, doc TEXT NOT NULL, created BIGINT NOT NULL, due BIGINT NOT NULL, tries BIGINT NOT NULL);
