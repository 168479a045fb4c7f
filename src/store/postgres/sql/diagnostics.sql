SELECT {is_pooled} OR current_setting('port') <> ALL ({ports}) AS diagnostics,
  coalesce((SELECT bool_and(has_schema_privilege(relnamespace, 'USAGE') AND has_table_privilege(pg_class.oid, needed))
    FROM pg_class, unnest('{SELECT,INSERT,UPDATE}'::text[]) needed WHERE relnamespace = schema.oid AND relname = 'records'),
    may_make) AS keeps_records,
  coalesce((SELECT bool_and(has_table_privilege(pg_class.oid, needed))
    FROM pg_class, unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) needed WHERE relnamespace = schema.oid AND relname = 'logs'),
    may_make) AS keeps_history,
  is_published,
  pg_has_role('pg_signal_backend', 'USAGE') AS ends_sessions,
  current_setting('fsync') = 'on' AS is_durable,
  EXISTS (SELECT FROM pg_stat_replication JOIN pg_stat_activity USING (pid) WHERE datid IS NULL) AS has_standby
FROM (SELECT to_regnamespace('lockrun')::oid AS oid, {is_published} AS is_published) schema,
  LATERAL (SELECT NOT is_published AND coalesce(
    (SELECT pg_has_role(nspowner, 'USAGE') FROM pg_namespace WHERE oid = schema.oid),
    has_database_privilege(current_database(), 'CREATE')) AS may_make) rights
