-- A query for every token that the database spells anywhere: in a column of any type that could
-- hold one, or in the text of a view, a default or a function.
CREATE FUNCTION _references_query(pattern text) RETURNS text
  LANGUAGE sql STABLE STRICT PARALLEL UNSAFE
BEGIN ATOMIC
  SELECT string_agg(branch, ' UNION ') FROM (
    -- format('%s') uses the type's output function. A cast could be a user's code.
    SELECT CASE WHEN a.atttypid = 'uuid'::regtype
             THEN format('SELECT %I FROM ONLY %I.%I', a.attname, n.nspname, c.relname)
             ELSE format('SELECT (regexp_matches(format(''%%s'', %I) COLLATE "C", %L, ''g''))[1]::uuid FROM ONLY %I.%I',
                         a.attname, pattern, n.nspname, c.relname)
           END AS branch
    FROM pg_attribute a
    JOIN pg_class c ON c.oid = a.attrelid
    JOIN pg_namespace n ON n.oid = c.relnamespace
    JOIN pg_type t ON t.oid = a.atttypid
    LEFT JOIN pg_type element ON element.oid = t.typelem AND t.typcategory = 'A'
    WHERE c.relkind IN ('r', 'm') AND c.relispopulated AND NOT pg_is_other_temp_schema(n.oid)
      AND n.nspname NOT IN ('pg_catalog', 'information_schema', 'provsql')
      AND a.attnum > 0 AND NOT a.attisdropped AND a.attgenerated <> 'v'
      AND NOT (coalesce(element.typnamespace, t.typnamespace) = 'pg_catalog'::regnamespace
               AND (coalesce(element.typcategory, t.typcategory) NOT IN ('S', 'U')
                    OR coalesce(element.oid, t.oid) = 'bytea'::regtype))
    UNION ALL
    SELECT format($sql$
      SELECT (regexp_matches(source, %L, 'g'))[1]::uuid FROM (
        SELECT pg_get_viewdef(oid) FROM pg_class WHERE relkind IN ('v', 'm') AND oid >= 16384
        UNION ALL SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef
        UNION ALL SELECT pg_get_functiondef(oid) FROM pg_proc WHERE prokind IN ('f', 'p') AND oid >= 16384
      ) definitions(source)$sql$, pattern)
  ) branches;
END;

CREATE FUNCTION _sweep(grace interval, OUT reclaimed bigint, OUT waiting bigint, OUT kept bigint)
  LANGUAGE plpgsql VOLATILE STRICT PARALLEL UNSAFE
  SET search_path = pg_catalog, pg_temp SET row_security = off SET lock_timeout = '20ms' AS $$
DECLARE
  pattern CONSTANT text := '[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}';
BEGIN
  DELETE FROM provsql.gate WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM (
      SELECT ctid, row_number() OVER (PARTITION BY token ORDER BY unreferenced_since DESC NULLS FIRST) AS copy
      FROM provsql.gate) copies
    WHERE copy > 1));

  -- One statement has one snapshot, so a token that moves between tables is seen in one of them.
  -- A gate within its grace keeps what it refers to, as a referenced one does.
  EXECUTE format($sql$
    WITH RECURSIVE reached(token, referenced) AS (
      SELECT token, true FROM provsql.gate WHERE token IN (%s)
      UNION
      SELECT token, false FROM provsql.gate WHERE coalesce(unreferenced_since, $2) > $2 - $3
      UNION
      SELECT child[1]::uuid, referenced
      FROM reached JOIN provsql.gate g USING (token),
           regexp_matches(CASE WHEN g.kind <> 'column' THEN encode(g.body, 'escape') END, $1, 'g') child
    ), fate AS (
      SELECT g.token, bool_or(referenced) AS referenced
      FROM provsql.gate g LEFT JOIN reached USING (token) GROUP BY g.token
    ), marking AS (
      UPDATE provsql.gate g SET unreferenced_since = CASE WHEN NOT referenced THEN $2 END
      FROM fate WHERE g.token = fate.token AND referenced = (g.unreferenced_since IS NOT NULL)
    ), deleting AS (
      DELETE FROM provsql.gate g USING fate WHERE g.token = fate.token AND referenced IS NULL
    )
    SELECT count(*) FILTER (WHERE referenced IS NULL), count(*) FILTER (WHERE NOT referenced),
           count(*) FILTER (WHERE referenced)
    FROM fate$sql$, provsql._references_query(pattern))
  INTO reclaimed, waiting, kept USING pattern, clock_timestamp(), grace;
END $$;

CREATE FUNCTION circuit_cleanup(grace interval DEFAULT '1 day', OUT reclaimed bigint, OUT waiting bigint, OUT kept bigint)
  LANGUAGE plpgsql VOLATILE STRICT PARALLEL UNSAFE
  SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  sweeping boolean;
BEGIN
  IF grace < '0' THEN
    RAISE invalid_parameter_value USING MESSAGE = 'circuit_cleanup: the argument grace must not be negative';
  END IF;
  IF current_setting('transaction_isolation') <> 'read committed' THEN
    RAISE invalid_transaction_state USING
      MESSAGE = 'circuit_cleanup: it needs READ COMMITTED, to see what the writers that it waits for commit';
  END IF;
  LOOP
    BEGIN
      sweeping := false;
      -- Waits for every transaction that has stored a gate, and holds off new ones. Readers go on.
      LOCK TABLE provsql.gate IN EXCLUSIVE MODE;
      sweeping := true;
      SELECT * INTO reclaimed, waiting, kept FROM provsql._sweep(grace);
      RETURN;
    -- Whoever has locked a table may be about to store a gate: waiting for them could deadlock.
    -- Leaving the block lets go of every lock.
    EXCEPTION WHEN lock_not_available THEN
      IF NOT sweeping THEN
        RAISE;
      END IF;
    END;
    PERFORM pg_sleep(0.2);
  END LOOP;
END $$;
REVOKE EXECUTE ON FUNCTION _sweep, circuit_cleanup FROM PUBLIC;
COMMENT ON FUNCTION circuit_cleanup IS
  'Marks gates that nothing in the database refers to, and deletes those marked at least grace ago.';
