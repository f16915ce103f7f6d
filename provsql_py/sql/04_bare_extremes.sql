-- A bare GREATEST or LEAST is grammar: it would pick one argument by the meaningless order that
-- DISTINCT needs. Sorts use the sort support function, so the comparison function is left to indexes,
-- arrays and these two. It cannot tell who calls it, so it looks for them in the running statement.

-- Where they are: in the text, or in a function, view, default or prepared statement that it names,
-- however indirectly. What is stored as a parsed tree says which type is compared. Text does not.
CREATE FUNCTION _bare_extreme(statement text) RETURNS text
  LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE
  SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
  spelt CONSTANT text := '(?<!\.)\m(greatest|least)\s*(\(|/\*|--)';
  parsed CONSTANT text := format('MINMAXEXPR :minmaxtype (%s|%s) ',
                                 'provsql.random_variable'::regtype::oid, 'provsql.event'::regtype::oid);
BEGIN
  RETURN (
    WITH RECURSIVE reached(place, source, guilty) AS (
      SELECT 'this statement' COLLATE "C", statement COLLATE "C", statement ~* spelt
      UNION
      SELECT named.* FROM reached,
      LATERAL (
        SELECT ARRAY(SELECT lower(word[1])::name FROM regexp_matches(source, '\m[^\W\d][\w$]*', 'g') word
                     UNION SELECT string_to_table(source, '"')::name) AS words OFFSET 0) its,
      LATERAL (
        SELECT 'function ' || proname, coalesce(pg_get_function_sqlbody(oid), prosrc),
               coalesce(prosqlbody::text ~ parsed, prosrc ~* spelt)
        FROM pg_proc
        WHERE proname = ANY (words) AND oid >= 16384 AND pronamespace <> 'provsql'::regnamespace
        UNION ALL
        SELECT 'view or rule of ' || relname, pg_get_ruledef(r.oid), ev_action::text ~ parsed
        FROM pg_class c JOIN pg_rewrite r ON ev_class = c.oid
        WHERE relname = ANY (words) AND c.oid >= 16384 AND relkind <> 'm'
        UNION ALL
        SELECT 'a column of ' || relname, pg_get_expr(adbin, adrelid), adbin::text ~ parsed
        FROM pg_class c JOIN pg_attrdef ON adrelid = c.oid WHERE relname = ANY (words)
        UNION ALL
        SELECT 'prepared statement ' || p.name, p.statement, p.statement ~* spelt
        FROM pg_prepared_statements p WHERE 'execute' = ANY (words) AND p.name = ANY (words)) named)
    SELECT place FROM reached WHERE guilty LIMIT 1);
END $$;

-- One statement may compare millions of times. A setting could not be made in a parallel plan.
CREATE FUNCTION _cleared(started float8, callers text, now boolean) RETURNS boolean
  LANGUAGE plpython3u STABLE STRICT PARALLEL SAFE AS $$
if now:
    SD[0] = started, callers
return SD.get(0) == (started, callers)
$$;

CREATE FUNCTION _refuse_bare_extremes() RETURNS boolean
  LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
  started CONSTANT pg_catalog.float8 := pg_catalog.date_part('epoch', pg_catalog.statement_timestamp());
  callers pg_catalog.text;
  place pg_catalog.text;
BEGIN
  GET DIAGNOSTICS callers = PG_CONTEXT;
  IF provsql._cleared(started, callers, false) THEN
    RETURN true;
  END IF;
  place := provsql._bare_extreme(pg_catalog.concat(pg_catalog.current_query(), ' ', callers));
  IF place IS NOT NULL THEN
    RAISE datatype_mismatch USING
      MESSAGE = 'a bare GREATEST or LEAST would pick one random variable, and they have no order',
      DETAIL = pg_catalog.format('There is one in %s.', place),
      HINT = 'Write provsql.greatest(...) or provsql.least(...). '
        'If that one is of plain numbers, write it with CASE.';
  END IF;
  RETURN provsql._cleared(started, callers, true);
END $$;
