CREATE FUNCTION _partial_evidence(state event[]) RETURNS event
  IMMUTABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS aggregates.partial_evidence
  COMMENT 'The final function of partial_evidence.';

-- Before version 17 a parallel plan cannot survive a query from PL/Python, which any of these may
-- run. From 17 on, whatever builds a row's event from named variables is safe. Constructors without
-- a name never are: each worker would run a subquery that makes a prior, and get a prior of its own.
DO $$
DECLARE
  builder regprocedure;
  parallel CONSTANT boolean := current_setting('server_version_num')::integer >= 170000;
BEGIN
  FOR builder IN
    SELECT oid FROM pg_proc
    WHERE parallel AND pronamespace = 'provsql'::regnamespace AND provolatile = 'i' AND prokind = 'f'
      AND regexp_replace(proname, '^_py_', '') IN (
        SELECT substr(proname, 5) FROM pg_proc WHERE prorettype = '_checked_bytes'::regtype
        UNION VALUES ('_as_random'), ('pow'), ('power'), ('dot'), ('flat'), ('_partial_evidence'))
  LOOP
    EXECUTE format('ALTER FUNCTION %s PARALLEL SAFE', builder);
  END LOOP;

  -- The state is an array of rows, which a parallel worker can hand to its leader.
  EXECUTE format($sql$
    CREATE AGGREGATE partial_evidence(event) (
      STYPE = event[], SFUNC = array_append, COMBINEFUNC = array_cat,
      FINALFUNC = _partial_evidence, PARALLEL = %s)$sql$, CASE WHEN parallel THEN 'SAFE' ELSE 'UNSAFE' END);
END $$;
COMMENT ON AGGREGATE partial_evidence(event) IS
  'and_agg for shards and parallel workers: stores nothing, and keeps only sufficient statistics where they suffice.';
