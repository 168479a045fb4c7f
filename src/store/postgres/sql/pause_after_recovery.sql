SELECT min(reason)
FROM pg_last_wal_replay_lsn() replayed, pg_control_checkpoint() latest, pg_control_system() control,
  LATERAL (SELECT redo_lsn - replayed BETWEEN 0 AND 1024 AS is_first) checkpoint,
  LATERAL (SELECT is_first AND checkpoint_lsn = redo_lsn AND prev_timeline_id = timeline_id AS crashed) recovery,
  LATERAL (VALUES
    (crashed, 'restart', pg_control_last_modified, {window}),
    (redo_lsn < replayed, 'promotion', pg_control_last_modified, {pause}),
    (NOT crashed AND timeline_id > 1, 'promotion',
      greatest(pg_last_xact_replay_timestamp(), CASE WHEN is_first THEN checkpoint_time END), {pause})
  ) sign(applies, reason, began, lasts)
WHERE applies AND clock_timestamp() BETWEEN began - lasts AND began + lasts + '1s'
