CREATE INDEX hosts_that_are_canaries ON hosts (id) WHERE canary;

-- The recipient in the host's status, for finding the hosts that share one.
ALTER TABLE standings ADD COLUMN recipient TEXT NOT NULL DEFAULT '';
UPDATE standings SET recipient = substr(coalesce({doc as json} ->> 'recipient', ''), 1, 253);
CREATE INDEX standings_by_recipient ON standings (recipient, host);

ALTER TABLE hosts ADD COLUMN reboot_due BOOLEAN NOT NULL DEFAULT FALSE;
UPDATE hosts SET reboot_due = TRUE WHERE id IN (SELECT host FROM standings WHERE doc LIKE '%"code":"reboot-due"%');
