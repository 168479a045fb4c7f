EXISTS (SELECT FROM pg_publication WHERE puballtables) OR EXISTS (
  SELECT FROM pg_depend JOIN pg_namespace ON refobjid = pg_namespace.oid
  WHERE nspname = 'lockrun' AND refclassid = 'pg_namespace'::regclass AND classid = to_regclass('pg_publication_namespace'))
