CREATE TABLE mcphub_records (
  tree text COLLATE "C",
  key bytea,
  value bytea NOT NULL,
  PRIMARY KEY (tree, key)
);

-- Replicas keep some trees in memory. A change to one is counted and announced in its own transaction.
CREATE TABLE mcphub_changes (
  tree text PRIMARY KEY,
  generation bigint NOT NULL DEFAULT 0
);
INSERT INTO mcphub_changes VALUES ('tokens'), ('approved'), ('catalog_places'), ('logins'), ('closed_sessions');

CREATE FUNCTION mcphub_note_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  UPDATE mcphub_changes SET generation = generation + 1 WHERE tree = coalesce(NEW.tree, OLD.tree);
  PERFORM pg_notify('mcphub', '');
  RETURN NULL;
END $$;

CREATE TRIGGER mcphub_written AFTER INSERT OR UPDATE ON mcphub_records FOR EACH ROW
  WHEN (NEW.tree IN ('tokens', 'approved', 'catalog_places', 'logins', 'closed_sessions'))
  EXECUTE FUNCTION mcphub_note_change();

CREATE TRIGGER mcphub_removed AFTER DELETE ON mcphub_records FOR EACH ROW
  WHEN (OLD.tree IN ('tokens', 'approved', 'catalog_places', 'logins'))
  EXECUTE FUNCTION mcphub_note_change()
