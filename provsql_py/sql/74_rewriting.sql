-- Rewriting queries over uncertain rows. These keep the caller's rights and search path.

CREATE FUNCTION provenance() RETURNS event
  LANGUAGE plpgsql VOLATILE PARALLEL SAFE AS $$
BEGIN
  RAISE feature_not_supported USING
    MESSAGE = 'provenance() has a meaning only in a query that went through rewrite()',
    HINT = 'Use SELECT rewrite($q$ ... $q$) \gexec, query(), create_view() or create_table(). '
           'A single row''s event is its column provsql.';
END $$;
COMMENT ON FUNCTION provenance IS 'In a rewritten query, the event that the row is in the answer.';

CREATE FUNCTION rewrite(sql text, parameter_types regtype[] DEFAULT '{}') RETURNS text
  VOLATILE STRICT PARALLEL UNSAFE
  CALLS lineage_rewriting.rewrite
  COMMENT 'Plain SQL that computes a query''s answers over uncertain rows, with their events.';

CREATE FUNCTION _store_rewritten(name text, sql text, kind text) RETURNS void
  VOLATILE STRICT PARALLEL UNSAFE
  CALLS lineage_rewriting.store
  COMMENT 'Makes a view or a table of a rewritten query, ending in the column provsql.';

CREATE FUNCTION _rewrite_to_run(sql text) RETURNS text[]
  VOLATILE STRICT PARALLEL UNSAFE
  CALLS lineage_rewriting.to_run
  COMMENT 'The rewritten query, then the same ending in an event, in a uuid, and in neither.';

-- The caller's column list decides whether the rows end in their event.
CREATE FUNCTION query(sql text) RETURNS SETOF record
  LANGUAGE plpgsql VOLATILE STRICT PARALLEL UNSAFE AS $$
DECLARE
  forms pg_catalog.text[] := provsql._rewrite_to_run(sql);
  chosen pg_catalog.text := forms[1];
BEGIN
  FOR place IN 1..4 LOOP
    BEGIN
      RETURN QUERY EXECUTE pg_catalog.format('SELECT * FROM (%s) answers LIMIT 0', forms[place]);
      chosen := forms[place];
      IF place = 4 THEN
        RAISE WARNING 'these rows are only possible, and the column list leaves out their events'
          USING HINT = 'Select probability(provenance()), or end the list with provsql event.';
      END IF;
      EXIT;
    EXCEPTION WHEN datatype_mismatch THEN
      CONTINUE;
    END;
  END LOOP;
  RETURN QUERY EXECUTE chosen;
END $$;
COMMENT ON FUNCTION query IS 'Rewrites a query over uncertain rows, and runs it.';

CREATE FUNCTION create_view(name text, sql text) RETURNS void
  LANGUAGE plpgsql VOLATILE STRICT PARALLEL UNSAFE AS $$
BEGIN
  PERFORM provsql._store_rewritten(provsql._quote_name(name), sql, 'VIEW');
END $$;
COMMENT ON FUNCTION create_view IS 'Makes a view of a rewritten query, which is tracked in turn.';

CREATE FUNCTION create_table(name text, sql text) RETURNS void
  LANGUAGE plpgsql VOLATILE STRICT PARALLEL UNSAFE AS $$
BEGIN
  PERFORM provsql._store_rewritten(provsql._quote_name(name), sql, 'TABLE');
  PERFORM provsql.add_provenance(provsql._quote_name(name)::pg_catalog.regclass);
END $$;
COMMENT ON FUNCTION create_table IS 'Stores the answers of a rewritten query in a table, which is tracked in turn.';

-- What rewritten queries call. Events travel as text, so that no row needs Python.

-- A view whose own definition calls this is known to account for all the rows that it reads.
CREATE FUNCTION _tracked(e text) RETURNS event
  LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN e::event;

CREATE FUNCTION _check_copy(x text, column_name text, why text) RETURNS boolean
  STABLE STRICT PARALLEL UNSAFE
  CALLS lineage.check_copy
  COMMENT 'Refuses an uncertain value in a column that is not marked as one.';

CREATE FUNCTION _is_no_copy(x text, column_name text, why text) RETURNS boolean
  LANGUAGE sql STABLE PARALLEL UNSAFE
  RETURN CASE WHEN x ~ 'when\(|-[0-9a-f]{4}-' THEN _check_copy(x, column_name, why) ELSE true END;

-- A long event that a join may repeat becomes a token.
CREATE FUNCTION _shortened(e text) RETURNS text
  LANGUAGE plpgsql STABLE STRICT PARALLEL UNSAFE AS $$
BEGIN
  IF pg_catalog.octet_length(e) <= 2048 THEN
    RETURN e;
  END IF;
  RETURN coalesce(provsql._put_gate('circuit', pg_catalog.convert_to(e, 'UTF8'))::pg_catalog.text, e);
END $$;

CREATE FUNCTION _both(a text, b text) RETURNS text
  LANGUAGE sql IMMUTABLE PARALLEL SAFE
  RETURN CASE WHEN a = 'one()' OR b = 'zero()' THEN b WHEN b = 'one()' OR a = 'zero()' THEN a
              ELSE 'times(' || a || ',' || b || ')' END;

CREATE FUNCTION _either(a text, b text) RETURNS text
  LANGUAGE sql IMMUTABLE PARALLEL SAFE
  RETURN CASE WHEN a = 'zero()' OR b = 'one()' THEN b WHEN b = 'zero()' OR a = 'one()' THEN a
              ELSE 'plus(' || a || ',' || b || ')' END;

-- The event that e does not hold.
CREATE FUNCTION _absent(e text) RETURNS text
  LANGUAGE sql IMMUTABLE PARALLEL SAFE
  RETURN CASE e WHEN 'zero()' THEN 'one()' WHEN 'one()' THEN 'zero()' ELSE 'except(one(),' || e || ')' END;

-- The event that a comparison is true, or that it is false. Of NULL it is neither.
CREATE FUNCTION _is(comparison event, truth boolean) RETURNS text
  LANGUAGE sql IMMUTABLE PARALLEL SAFE
  RETURN coalesce(CASE WHEN truth THEN comparison::text
                       WHEN comparison::text = 'one()' THEN 'zero()'
                       WHEN comparison::text = 'zero()' THEN 'one()'
                       ELSE 'not(' || comparison::text || ')' END, 'zero()');

-- One event for a condition that is true, false or else unknown. Only a comparison can be unknown,
-- and `union` makes one that is unknown false.
CREATE FUNCTION _verdict(holds text, fails text) RETURNS text
  LANGUAGE sql IMMUTABLE PARALLEL SAFE
  RETURN CASE WHEN holds = _absent(fails) OR fails = 'not(' || holds || ')' THEN holds
              WHEN fails = _absent(holds) THEN 'union(' || holds || ')'
              ELSE 'eq(when(union(' || holds || ',' || fails || '),mixture(' || holds || ',1,0)),1)' END;

-- These two are functions so that a constructor in x is called once.
CREATE FUNCTION _between(x random_variable, low random_variable, high random_variable, truth boolean)
  RETURNS text LANGUAGE sql IMMUTABLE PARALLEL UNSAFE
  RETURN CASE WHEN truth THEN _both(_is(x >= low, true), _is(x <= high, true))
              ELSE _either(_is(x >= low, false), _is(x <= high, false)) END;

CREATE FUNCTION _among(x random_variable, choices random_variable[], truth boolean) RETURNS text
  LANGUAGE sql IMMUTABLE PARALLEL UNSAFE
  RETURN (SELECT CASE WHEN truth THEN 'plus(' ELSE 'times(' END
                 || string_agg(_is(x = choice, truth), ',') || ')' FROM unnest(choices) choice);

CREATE FUNCTION _exact_text(x bigint) RETURNS text
  LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE AS $$
BEGIN
  IF x NOT BETWEEN -9007199254740992 AND 9007199254740992 THEN
    RAISE numeric_value_out_of_range USING
      MESSAGE = pg_catalog.format('an aggregate of uncertain rows would round the integer %s', x),
      HINT = 'Cast it to float8 if that does no harm.';
  END IF;
  RETURN x;
END $$;

-- A number that may be NULL, as the text of a random variable.
CREATE FUNCTION _nullable(x random_variable) RETURNS text
  LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN coalesce(x::text, 'when(zero(),0)');

-- The event that x is not NULL. Only `when` makes that uncertain, and a token may hide one.
CREATE FUNCTION _defined(x random_variable) RETURNS text
  LANGUAGE sql IMMUTABLE PARALLEL SAFE
  RETURN CASE WHEN x IS NULL THEN 'zero()'
              WHEN x::text !~ 'when\(|-[0-9a-f]{4}-' THEN 'one()'
              ELSE 'defined(' || x::text || ')' END;

CREATE FUNCTION _coalesce(x random_variable, y random_variable) RETURNS random_variable
  LANGUAGE sql IMMUTABLE PARALLEL SAFE
  RETURN CASE WHEN y IS NULL OR _defined(x) IN ('one()', 'zero()') THEN coalesce(x, y)
              ELSE ('mixture(' || _defined(x) || ',' || x::text || ',' || y::text || ')')::random_variable END;

-- The event of a row that an outer join pads.
CREATE FUNCTION _alone(kept text, no_partner text) RETURNS text
  LANGUAGE sql IMMUTABLE PARALLEL SAFE
  RETURN CASE no_partner WHEN 'one()' THEN kept WHEN 'zero()' THEN no_partner
              ELSE 'join(' || kept || ',' || no_partner || ')' END;
