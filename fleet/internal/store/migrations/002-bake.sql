-- Until a rollout is complete, the hosts that have passed are told when to report after the bake.
ALTER TABLE rollouts ADD COLUMN complete BOOLEAN NOT NULL DEFAULT FALSE;
UPDATE rollouts SET complete = TRUE WHERE NOT ended AND doc LIKE '%"state":"complete"%'
