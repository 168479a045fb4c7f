CREATE TABLE IF NOT EXISTS lockrun.logs (key text COLLATE "C", kind text COLLATE "C", at bigint, id text COLLATE "C",
  value text NOT NULL, expires bigint NOT NULL, long_key text, PRIMARY KEY (key, kind, at, id));
CREATE INDEX IF NOT EXISTS logs_expires ON lockrun.logs (expires);
