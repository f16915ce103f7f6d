-- How an error gets from Python to the user without a traceback: see provsql_py/extension.py.

GRANT USAGE ON SCHEMA provsql TO PUBLIC;

CREATE FUNCTION _package_version() RETURNS text
  LANGUAGE plpython3u STABLE PARALLEL UNSAFE AS $$
try:
    import provsql_py
except ImportError:
    return None
return provsql_py.__version__
$$;

DO $$
BEGIN
  IF provsql._package_version() IS DISTINCT FROM '@version@' THEN
    RAISE object_not_in_prerequisite_state USING
      MESSAGE = format('provsql_py @version@ needs the Python package of that version, and the server''s Python has %s',
                       coalesce(provsql._package_version(), 'none')),
      HINT = 'Run `provsql-py install`, then `provsql-py doctor`.';
  END IF;
END $$;

CREATE FUNCTION _take_error(statement_start float8) RETURNS text[]
  LANGUAGE plpython3u STABLE STRICT PARALLEL UNSAFE AS $$
from provsql_py.pg.bridge import take_error
return take_error(statement_start)
$$;

-- STABLE, because a VOLATILE function starts a new command, which a parallel plan forbids.
CREATE FUNCTION _raise_pending() RETURNS boolean
  LANGUAGE plpgsql STABLE PARALLEL UNSAFE AS $$
DECLARE
  error pg_catalog.text[] :=
    provsql._take_error(pg_catalog.date_part('epoch', pg_catalog.statement_timestamp()));
BEGIN
  CASE
    WHEN error IS NULL THEN
      RETURN true;
    WHEN error[3] = '' AND error[4] = '' THEN
      RAISE USING ERRCODE = error[1], MESSAGE = error[2];
    WHEN error[3] = '' THEN
      RAISE USING ERRCODE = error[1], MESSAGE = error[2], HINT = error[4];
    WHEN error[4] = '' THEN
      RAISE USING ERRCODE = error[1], MESSAGE = error[2], DETAIL = error[3];
    ELSE
      RAISE USING ERRCODE = error[1], MESSAGE = error[2], DETAIL = error[3], HINT = error[4];
  END CASE;
END $$;

CREATE DOMAIN _checked_bytes AS bytea CHECK (VALUE IS NOT NULL OR _raise_pending());
CREATE DOMAIN _checked_gate AS text CHECK (VALUE IS NOT NULL OR _raise_pending());
