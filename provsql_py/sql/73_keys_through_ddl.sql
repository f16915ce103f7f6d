-- Event triggers keep the blocks of repair_key as partitions, children and key columns change.
-- They run in every role's commands, so they leave alone whatever the command did not touch.

CREATE FUNCTION _regroup(tbl regclass, columns text) RETURNS boolean
  LANGUAGE plpgsql VOLATILE STRICT PARALLEL UNSAFE
  SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
BEGIN
  EXECUTE provsql._begin_repair(tbl, columns, 'true', true);
  RETURN true;
END $$;

-- Reading a table can run its owner's code, as in an index's expression, so a superuser does it with
-- the owner's rights. Refreshing a materialised view is the way to that from which there is no return.
CREATE FUNCTION _regroup_as_owner(tbl regclass, columns text) RETURNS void
  LANGUAGE plpgsql VOLATILE STRICT PARALLEL UNSAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  owner name := (SELECT pg_get_userbyid(relowner) FROM pg_class WHERE oid = tbl);
  scratch text := 'provsql._regrouping_' || pg_backend_pid();
  former_role text := current_setting('role');
BEGIN
  IF owner = current_user OR NOT (SELECT rolsuper FROM pg_roles WHERE rolname = current_user) THEN
    PERFORM provsql._regroup(tbl, columns);
    RETURN;
  END IF;
  EXECUTE format('CREATE MATERIALIZED VIEW %1$s AS SELECT provsql._regroup(%2$s::oid, %3$L) WITH NO DATA; '
                 'ALTER MATERIALIZED VIEW %1$s OWNER TO %4$I', scratch, tbl::oid, columns, owner);
  BEGIN  -- tokens are checked against the session's role
    PERFORM set_config('role', owner, true);
  EXCEPTION WHEN insufficient_privilege THEN  -- which a SECURITY DEFINER function cannot change
    NULL;
  END;
  EXECUTE format('REFRESH MATERIALIZED VIEW %s', scratch);
  IF current_setting('role') <> former_role THEN
    PERFORM set_config('role', former_role, true);
  END IF;
  EXECUTE format('DROP MATERIALIZED VIEW %s', scratch);
END $$;

-- Whether the key's columns are all there, and this transaction has altered one since it last wrote
-- the table's trigger. A change of type fires no trigger, and may make keys equal.
CREATE FUNCTION _key_was_altered(tbl regclass, columns text) RETURNS boolean
  LANGUAGE sql STABLE STRICT PARALLEL RESTRICTED
BEGIN ATOMIC
  SELECT every(a.attname IS NOT NULL)
         AND bool_or(age(a.xmin) <= 0 AND (age(t.xmin) > 0 OR a.cmin::text::bigint > t.cmin::text::bigint))
  FROM regexp_matches(columns, '(?:"[^"]*")+|\w+', 'g') part
  LEFT JOIN pg_attribute a ON a.attrelid = tbl AND quote_ident(a.attname) = part[1]
  JOIN pg_trigger t ON t.tgrelid = tbl AND t.tgname = 'provsql_repair_key';
END;

-- Covers the families that the command has changed, and the tables that it has detached. Its locks
-- tell which those are.
CREATE FUNCTION _follow_tables() RETURNS event_trigger
  LANGUAGE plpgsql VOLATILE PARALLEL UNSAFE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
  locked oid[];
  keyed record;
BEGIN
  IF TG_EVENT = 'sql_drop' THEN
    PERFORM address_names[1:2] FROM pg_event_trigger_dropped_objects()
    WHERE object_type = 'trigger' AND address_names[3] = 'provsql_repair_key'
    INTERSECT SELECT address_names FROM pg_event_trigger_dropped_objects() WHERE object_type = 'table';
  ELSE
    PERFORM FROM pg_event_trigger_ddl_commands() command,
      LATERAL (SELECT objid UNION ALL SELECT inhparent FROM pg_inherits WHERE inhrelid = objid
               UNION ALL SELECT inhrelid FROM pg_inherits WHERE inhparent = objid) near (member),
      LATERAL (SELECT FROM pg_trigger WHERE tgrelid = member AND tgname = 'provsql_repair_key' OFFSET 0) watched
    WHERE command.classid = 'pg_class'::regclass LIMIT 1;
  END IF;
  IF NOT FOUND THEN
    RETURN;
  END IF;

  locked := ARRAY(SELECT relation FROM pg_locks WHERE pid = pg_backend_pid());
  FOR keyed IN
    WITH RECURSIVE touched (member) AS (
      SELECT unnest(locked) UNION SELECT inhparent FROM touched JOIN pg_inherits ON inhrelid = member
    ), roots AS MATERIALIZED (
      -- A restore may have made a partition's trigger and not yet its parent's.
      SELECT k.* FROM provsql._keyed_tables() k JOIN touched ON member = k.tbl
      WHERE NOT EXISTS (
        SELECT FROM pg_inherits WHERE inhrelid = k.tbl AND (k.size = 0 OR EXISTS (
          SELECT FROM pg_trigger WHERE tgrelid = inhparent AND tgname = 'provsql_repair_key'))))
    SELECT * FROM roots
    WHERE size <> (SELECT count(*) FROM provsql._family(tbl)) OR provsql._unwatchable(tbl) IS NOT NULL
      OR provsql._key_was_altered(tbl, columns)
  LOOP
    PERFORM provsql._watch_family(keyed.tbl, keyed.columns);
    IF keyed.size = 0 AND provsql._prefix_of(keyed.tbl) IS NULL THEN  -- it was attached without a default
      PERFORM provsql.add_provenance(keyed.tbl);
    END IF;
    IF TG_TAG NOT LIKE 'CREATE%' THEN  -- a new partition is empty
      PERFORM provsql._regroup_as_owner(keyed.tbl, keyed.columns);
    END IF;
  END LOOP;
END $$;

CREATE EVENT TRIGGER provsql_repair_key ON ddl_command_end
  WHEN TAG IN ('CREATE TABLE', 'CREATE FOREIGN TABLE', 'CREATE SCHEMA', 'ALTER TABLE', 'ALTER FOREIGN TABLE')
  EXECUTE FUNCTION _follow_tables();
CREATE EVENT TRIGGER provsql_repair_key_drop ON sql_drop EXECUTE FUNCTION _follow_tables();
