-- Rows that exclude each other. Triggers keep a block for each key as the rows change, and an event
-- trigger does as the partitions change. Only _exclude runs with other rights than the caller's.

-- A table, with its partitions or children at any depth.
CREATE FUNCTION _family(tbl regclass) RETURNS SETOF regclass
  LANGUAGE sql STABLE STRICT PARALLEL SAFE
BEGIN ATOMIC
  WITH RECURSIVE family (member) AS (
    SELECT tbl UNION SELECT inhrelid::regclass FROM family JOIN pg_inherits ON inhparent = member)
  SELECT member FROM family;
END;

-- The tables under repair_key. `size` is that of the family when it was last covered, and 0 for
-- all but the table that repair_key was called on.
CREATE FUNCTION _keyed_tables() RETURNS TABLE (tbl regclass, columns text, size bigint)
  LANGUAGE sql STABLE PARALLEL SAFE
BEGIN ATOMIC
  SELECT tgrelid::regclass, convert_from(substr(tgargs, 1, cut - 1), getdatabaseencoding()),
         encode(rtrim(substr(tgargs, cut + 1), '\x00'), 'escape')::bigint
  FROM pg_trigger, position('\x00' IN tgargs) cut WHERE tgname = 'provsql_repair_key' AND tgnargs = 2;
END;

-- Makes a block of the tokens with each number. A row that is left out of its block has been
-- deleted, and is marked. Unless it `takes_over`, another table's blocks are refused.
CREATE FUNCTION _exclude(tbl regclass, tokens uuid[], numbers bigint[], takes_over boolean) RETURNS void
  LANGUAGE plpgsql VOLATILE STRICT PARALLEL UNSAFE
  SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
  own text COLLATE "C" := provsql._prefix_of(tbl);
  departed CONSTANT uuid := '00000000-0000-0000-0000-000000000000';
  prefixes text[];
BEGIN
  IF EXISTS (
    SELECT FROM (SELECT left(unnest(tokens)::text, 8) UNION SELECT own) used (prefix)
    WHERE (SELECT provsql._may_set(t) FROM provsql.tracked_table t WHERE t.prefix = used.prefix) IS NOT TRUE)
  THEN
    RAISE insufficient_privilege USING
      MESSAGE = 'repair_key: some rows are computed from others, or are not yours to change',
      HINT = 'It takes rows that add_provenance gave tokens, and the UPDATE privilege on them.';
  END IF;
  -- A snapshot may hide another writer's rows of the same key. This makes that a serialization failure.
  UPDATE provsql.tracked_table t SET owner = t.owner
  WHERE t.prefix = own AND t.xmin <> pg_current_xact_id()::xid;

  -- A block's id starts with its table's prefix. A key keeps its block, so that few entries change.
  WITH given AS MATERIALIZED (
    SELECT token, number, entry.*
    FROM (SELECT token, min(number) FROM unnest(tokens, numbers) pair (token, number) GROUP BY 1) g (token, number)
    LEFT JOIN LATERAL (SELECT i.ctid AS place, i.block FROM provsql.input i
                       WHERE i.token = g.token AND i.block IS NOT NULL OFFSET 0) entry ON true
  ), chosen AS MATERIALIZED (
    SELECT number, CASE WHEN left(kept, 8) = own AND row_number() OVER (PARTITION BY kept) = 1
                        THEN kept::uuid ELSE provsql._row_token(own) END AS new_block
    FROM (SELECT number, max(block::text COLLATE "C") AS kept FROM given GROUP BY 1) keys
  ), moves AS MATERIALIZED (
    SELECT token, place, new_block FROM given JOIN chosen USING (number) WHERE block IS DISTINCT FROM new_block
    UNION ALL
    SELECT NULL, place, departed FROM (
      SELECT member.place FROM (SELECT DISTINCT block FROM given WHERE block <> departed) old,
        LATERAL (SELECT i.ctid AS place FROM provsql.input i WHERE i.block = old.block OFFSET 0) member
      EXCEPT SELECT place FROM given) left_out
  ), joined AS (
    INSERT INTO provsql.input (token, block) SELECT token, new_block FROM moves WHERE place IS NULL
  ), moved AS (
    UPDATE provsql.input i SET block = new_block FROM moves WHERE i.ctid = place
  )
  SELECT array_agg(DISTINCT left(block::text, 8)) INTO prefixes FROM given WHERE left(block::text, 8) <> own;
  IF prefixes IS NOT NULL AND NOT takes_over AND EXISTS (
    SELECT FROM provsql._keyed_tables() other WHERE size > 0 AND provsql._prefix_of(other.tbl) = ANY (prefixes))
  THEN
    RAISE feature_not_supported USING
      MESSAGE = 'repair_key: some rows have their tokens from another table under repair_key',
      HINT = 'A token has one key. Copy the rows without the column provsql.';
  END IF;
END $$;

-- Waits for the table's other writers, who must not each make a block that lacks the other's row.
-- Returns the statement that makes a block of the rows of each key, among those that meet a condition.
CREATE FUNCTION _begin_repair(tbl regclass, columns text, condition text, takes_over boolean) RETURNS text
  LANGUAGE sql VOLATILE STRICT PARALLEL UNSAFE
BEGIN ATOMIC
  SELECT pg_advisory_xact_lock('input'::regclass::integer, tbl::integer);
  SELECT format(
    'SELECT provsql._exclude(%s, coalesce(array_agg(provsql), ''{}''), coalesce(array_agg(number), ''{}''), %L) '
    'FROM (SELECT provsql, dense_rank() OVER (ORDER BY %s) FROM %s WHERE %s) keyed (provsql, number)',
    tbl::oid, takes_over, coalesce(nullif(columns, ''), 'true'), tbl, condition);
END;

-- Row security is off, which makes it an error for a policy to hide rows of a key.
CREATE FUNCTION _repair_new_rows() RETURNS trigger
  LANGUAGE plpgsql VOLATILE PARALLEL UNSAFE
  SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
  -- The rows of one key may lie in several partitions.
  whole regclass := (
    WITH RECURSIVE ancestors (member, height) AS (
      SELECT TG_RELID, 0
      UNION SELECT inhparent, height + 1 FROM ancestors JOIN pg_inherits ON inhrelid = member)
    SELECT member FROM ancestors JOIN pg_trigger ON tgrelid = member AND tgname = TG_NAME
    ORDER BY height DESC LIMIT 1);
  key text := coalesce(nullif(TG_ARGV[0], ''), 'true');
  changed text := format(CASE TG_OP WHEN 'INSERT' THEN 'new_rows' WHEN 'DELETE' THEN 'old_rows' ELSE
    '((SELECT %1$s FROM new_rows EXCEPT SELECT %1$s FROM old_rows) UNION ALL '
    ' (SELECT %1$s FROM old_rows EXCEPT SELECT %1$s FROM new_rows)) changed' END,
    concat_ws(', ', nullif(TG_ARGV[0], ''), 'provsql AS _token'));
  has_null text := format('ROW(%s) IS NOT NULL IS FALSE', key);
  condition text := 'true';
  any_null boolean;
BEGIN
  IF TG_OP <> 'TRUNCATE' THEN
    EXECUTE format('SELECT bool_or(%s) FROM %s', has_null, changed) INTO any_null;
    IF any_null IS NULL THEN
      RETURN NULL;
    END IF;
    condition := format('(%1$s) IN (SELECT %1$s FROM %2$s)', key, changed)
                 || CASE WHEN any_null THEN ' OR ' || has_null ELSE '' END;
  END IF;
  EXECUTE provsql._begin_repair(whole, TG_ARGV[0], condition, false);
  RETURN NULL;
END $$;

CREATE FUNCTION _watch_family(tbl regclass, columns text) RETURNS void
  LANGUAGE plpgsql VOLATILE STRICT PARALLEL UNSAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  members regclass[] := ARRAY(SELECT provsql._family(tbl));
  statement text;
BEGIN
  FOR statement IN
    SELECT format('CREATE OR REPLACE TRIGGER provsql_repair_key%s AFTER %s ON %s %s '
                  'FOR EACH STATEMENT EXECUTE FUNCTION provsql._repair_new_rows(%L, %s)',
                  suffix, change, member, 'REFERENCING ' || transition, columns,
                  CASE member WHEN tbl THEN cardinality(members) ELSE 0 END)
    FROM (SELECT unnest(members) EXCEPT
          SELECT k.tbl FROM provsql._keyed_tables() k WHERE k.size = 0 AND k.columns = $2 AND k.tbl <> $1
         ) uncovered (member),
         (VALUES ('', 'INSERT', 'NEW TABLE new_rows'), ('_delete', 'DELETE', 'OLD TABLE old_rows'),
                 ('_update', 'UPDATE', 'OLD TABLE old_rows NEW TABLE new_rows'),
                 ('_truncate', 'TRUNCATE', NULL)) changes (suffix, change, transition)
  LOOP
    EXECUTE statement;
  END LOOP;
END $$;

CREATE FUNCTION repair_key(tbl regclass, key text) RETURNS void
  LANGUAGE plpgsql VOLATILE STRICT PARALLEL UNSAFE
  SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
  columns text := coalesce((
    SELECT string_agg(quote_ident((parse_ident(part[1]))[1]), ', ')
    FROM regexp_matches(key, '(?:"[^"]*"|[^,"])+', 'g') part), '');
BEGIN
  IF EXISTS (SELECT FROM provsql._keyed_tables() k JOIN pg_inherits ON inhrelid = k.tbl
             WHERE k.tbl = $1 AND size = 0) THEN
    RAISE feature_not_supported USING MESSAGE = format('repair_key: %s has its parent''s key', tbl);
  END IF;
  PERFORM provsql.add_provenance(tbl);
  EXECUTE provsql._begin_repair(tbl, columns, 'true', false);
  PERFORM provsql._watch_family(tbl, columns);
END $$;
COMMENT ON FUNCTION repair_key IS 'Makes rows that agree on these columns exclude each other.';

-- Covers the families that the command has grown or shrunk, and the tables that it has detached.
-- Its locks tell which those are, except that dropping a child does not lock an ordinary parent.
CREATE FUNCTION _follow_partitions() RETURNS event_trigger
  LANGUAGE plpgsql VOLATILE PARALLEL UNSAFE
  SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off AS $$
DECLARE
  keyed record;
BEGIN
  FOR keyed IN
    SELECT k.* FROM provsql._keyed_tables() k JOIN pg_class c ON c.oid = k.tbl
    WHERE CASE k.size WHEN 0 THEN NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = k.tbl)
                      ELSE k.size <> (SELECT count(*) FROM provsql._family(k.tbl)) END
      AND ((TG_TAG LIKE 'DROP%' AND c.relkind = 'r' AND k.size > 0) OR EXISTS (
        SELECT FROM pg_locks l JOIN provsql._family(k.tbl) member ON l.relation = member
        WHERE l.pid = pg_backend_pid() AND l.mode ~ 'Update|AccessExclusive'))
  LOOP
    PERFORM provsql._watch_family(keyed.tbl, keyed.columns);
    IF TG_TAG <> 'CREATE TABLE' THEN  -- a new partition is empty
      EXECUTE provsql._begin_repair(keyed.tbl, keyed.columns, 'true', true);
    END IF;
  END LOOP;
END $$;

CREATE EVENT TRIGGER provsql_repair_key ON ddl_command_end
  WHEN TAG IN ('CREATE TABLE', 'CREATE FOREIGN TABLE', 'ALTER TABLE', 'DROP TABLE', 'DROP SCHEMA')
  EXECUTE FUNCTION _follow_partitions();
