SELECT current_setting('port') AS answer,
  CASE
    WHEN to_regnamespace('lockrun') IS NULL THEN has_database_privilege(current_database(), 'CREATE')
    WHEN NOT has_schema_privilege('lockrun', 'USAGE') THEN false
    WHEN to_regclass('lockrun.records') IS NULL THEN has_schema_privilege('lockrun', 'CREATE')
    ELSE (SELECT bool_and(has_table_privilege('lockrun.records', needed)) FROM unnest('{SELECT,INSERT,UPDATE}'::text[]) needed)
  END AS keeps_records,
  pg_has_role('pg_signal_backend', 'USAGE') AS ends_sessions,
  current_setting('fsync') = 'on' AND current_setting('synchronous_commit') <> 'off' AS is_durable
