CREATE TABLE IF NOT EXISTS lockrun.records (key text, kind text, value text NOT NULL, PRIMARY KEY (key, kind));
