CREATE FUNCTION get_gate_type(x target) RETURNS text
  STABLE STRICT PARALLEL UNSAFE
  CALLS inspection.gate_type
  COMMENT 'The kind of the outermost gate: rv, observe, times, arith, and so on.';

CREATE FUNCTION get_children(x target) RETURNS uuid[]
  VOLATILE STRICT PARALLEL UNSAFE
  CALLS inspection.children
  COMMENT 'Stores the gates directly under the outermost one, and returns their tokens.';

CREATE FUNCTION gates(x target)
  RETURNS TABLE (id integer, gate_type text, label text, name text, "rows" bigint, children integer[])
  STABLE STRICT PARALLEL UNSAFE
  CALLS inspection.table
  COMMENT 'A row per gate, the outermost first; a gate inside a plate stands for all its rows.';

CREATE FUNCTION circuit_dot(x target) RETURNS text
  STABLE STRICT PARALLEL UNSAFE
  CALLS inspection.dot
  COMMENT 'The circuit in Graphviz''s DOT language.';

CREATE FUNCTION rv_families() RETURNS TABLE (name text, nparams integer, param_names text[], label text)
  STABLE STRICT PARALLEL UNSAFE
  CALLS inspection.family_rows
  COMMENT 'The families of distributions.';

CREATE FUNCTION setup_search_path() RETURNS text
  LANGUAGE plpgsql VOLATILE STRICT PARALLEL UNSAFE AS $$
DECLARE
  stored text := (
    SELECT pg_catalog.substr(setting, 13)
    FROM pg_catalog.pg_db_role_setting s
    JOIN pg_catalog.pg_database d ON d.oid = s.setdatabase, pg_catalog.unnest(s.setconfig) setting
    WHERE d.datname = pg_catalog.current_database() AND s.setrole = 0 AND setting LIKE 'search\_path=%');
  path text := coalesce(stored, (SELECT reset_val FROM pg_catalog.pg_settings WHERE name = 'search_path'));
  session_path text := pg_catalog.current_setting('search_path');
  listed CONSTANT text := '(^|,)\s*"?provsql"?\s*(,|$)';
BEGIN
  IF path !~ listed THEN
    path := pg_catalog.concat_ws(', ', nullif(nullif(path, ''), '""'), 'provsql');
  END IF;
  -- FROM CURRENT keeps the path, which is the user's text, out of the statement.
  PERFORM pg_catalog.set_config('search_path', path, false);
  EXECUTE pg_catalog.format('ALTER DATABASE %I SET search_path FROM CURRENT', pg_catalog.current_database());
  IF session_path !~ listed THEN
    session_path := pg_catalog.concat_ws(', ', nullif(session_path, ''), 'provsql');
  END IF;
  PERFORM pg_catalog.set_config('search_path', session_path, false);
  RETURN path;
END $$;
COMMENT ON FUNCTION setup_search_path IS 'Appends provsql to the search path of this database and this session.';
