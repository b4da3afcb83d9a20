CREATE INDEX hosts_that_are_canaries ON hosts (id) WHERE canary;
