-- Rows that exclude each other. Triggers keep a block for each key as the rows change.
-- Only _exclude runs with other rights than the caller's.

-- A table, with its partitions or children at any depth.
CREATE FUNCTION _family(tbl regclass) RETURNS SETOF regclass
  LANGUAGE sql STABLE STRICT PARALLEL SAFE
BEGIN ATOMIC
  WITH RECURSIVE family (member) AS (
    SELECT tbl UNION SELECT inhrelid::regclass FROM family JOIN pg_inherits ON inhparent = member)
  SELECT member FROM family;
END;

-- The tables under repair_key. `size` is that of the family when it was last covered, and 0 for
-- all but the table that repair_key was called on. Any role can write a trigger of this name, so
-- it counts only if its arguments are a list of names and a number.
CREATE FUNCTION _keyed_tables() RETURNS TABLE (tbl regclass, columns text, size bigint)
  LANGUAGE sql STABLE PARALLEL SAFE
BEGIN ATOMIC
  SELECT * FROM (
    SELECT tgrelid::regclass, convert_from(substr(tgargs, 1, cut - 1), getdatabaseencoding()),
           substring(encode(rtrim(substr(tgargs, cut + 1), '\x00'), 'escape') FROM '^[0-9]{1,9}$')::bigint
    FROM pg_trigger, position('\x00' IN tgargs) cut WHERE tgname = 'provsql_repair_key' AND tgnargs = 2 OFFSET 0
  ) written (tbl, columns, size)
  WHERE size IS NOT NULL AND columns ~ '^(([a-z0-9_]+|("[^"]*")+)(, |$))*$';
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

-- Why triggers could not follow a family's rows, or NULL. A statement fires those of the table that it
-- names only, and the end of a session fires none.
CREATE FUNCTION _unwatchable(tbl regclass) RETURNS text
  LANGUAGE sql STABLE STRICT PARALLEL SAFE
BEGIN ATOMIC
  WITH family AS (SELECT member::oid FROM _family(tbl) member)
  SELECT format('%s could be written through %s, which lacks its key', inhrelid::regclass, inhparent::regclass)
  FROM pg_inherits JOIN family ON inhrelid = member WHERE inhparent NOT IN (TABLE family)
  UNION ALL
  SELECT format('%s is temporary, and its parent is not', member::regclass)
  FROM family JOIN pg_class child ON child.oid = member JOIN pg_class root ON root.oid = tbl
  WHERE child.relpersistence = 't' AND root.relpersistence <> 't'
  LIMIT 1;
END;

CREATE FUNCTION _watch_family(tbl regclass, columns text) RETURNS void
  LANGUAGE plpgsql VOLATILE STRICT PARALLEL UNSAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  members regclass[] := ARRAY(SELECT provsql._family(tbl));
  obstacle text := provsql._unwatchable(tbl);
  -- Dropping a child does not lock an ordinary parent, unless that has a trigger to lose with it.
  children oid[] := ARRAY(SELECT member FROM pg_class c, unnest(members) member
                          WHERE c.oid = tbl AND c.relkind = 'r' AND member <> tbl);
  statement text;
BEGIN
  IF obstacle IS NOT NULL THEN
    RAISE feature_not_supported USING MESSAGE = 'repair_key: ' || obstacle;
  END IF;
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
    UNION ALL
    SELECT CASE WHEN child IS NULL THEN format('DROP TRIGGER %I ON %s', tgname, tbl) ELSE format(
      'CREATE CONSTRAINT TRIGGER %I AFTER DELETE ON %s FROM %s FOR EACH ROW WHEN (false) '
      'EXECUTE FUNCTION provsql._repair_new_rows()', 'provsql_child_' || gen_random_uuid(), tbl, child::regclass) END
    FROM unnest(children) child
    FULL JOIN (SELECT tgname, tgconstrrelid FROM pg_trigger
               WHERE tgrelid = tbl AND starts_with(tgname, 'provsql_child_')) links ON tgconstrrelid = child
    WHERE child IS NULL OR tgname IS NULL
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
