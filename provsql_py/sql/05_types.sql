-- Values of both types are text (docs/architecture.md has the format), so they borrow text's I/O.
-- The categories let them mix with numbers and booleans in CASE, COALESCE and UNION.

DO $once$
DECLARE
  type text;
  category text;
  comparison record;
BEGIN
  FOR type, category IN VALUES ('random_variable', 'N'), ('event', 'B') LOOP
    EXECUTE format($sql$
      CREATE TYPE %1$s;
      CREATE FUNCTION _%1$s_in(cstring) RETURNS %1$s
        LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE AS 'textin';
      CREATE FUNCTION _%1$s_out(%1$s) RETURNS cstring
        LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE AS 'textout';
      CREATE FUNCTION _%1$s_receive(internal) RETURNS %1$s
        LANGUAGE internal STABLE STRICT PARALLEL SAFE AS 'textrecv';
      CREATE FUNCTION _%1$s_send(%1$s) RETURNS bytea
        LANGUAGE internal STABLE STRICT PARALLEL SAFE AS 'textsend';
      CREATE TYPE %1$s (
        INPUT = _%1$s_in, OUTPUT = _%1$s_out, RECEIVE = _%1$s_receive, SEND = _%1$s_send,
        LIKE = text, CATEGORY = %2$L);
      CREATE CAST (%1$s AS text) WITHOUT FUNCTION AS ASSIGNMENT;
      CREATE CAST (text AS %1$s) WITHOUT FUNCTION AS ASSIGNMENT;
      CREATE CAST (%1$s AS bytea) WITHOUT FUNCTION;
      CREATE CAST (bytea AS %1$s) WITHOUT FUNCTION;
      CREATE FUNCTION _compare(%1$s, %1$s) RETURNS integer
        LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
        RETURN CASE WHEN _refuse_bare_extremes() THEN byteacmp($1::bytea, $2::bytea) END;
      CREATE FUNCTION _hash(%1$s) RETURNS integer
        LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE AS 'hashvarlena';
    $sql$, type, category);

    -- = and < make events, so GROUP BY and DISTINCT compare identities with *= and *<.
    FOR comparison IN
      VALUES ('lt', '*<', ''), ('le', '*<=', ''), ('ge', '*>=', ''), ('gt', '*>', ''),
             ('eq', '*=', ', COMMUTATOR = *=, RESTRICT = eqsel, JOIN = eqjoinsel, HASHES, MERGES')
    LOOP
      EXECUTE format($sql$
        CREATE FUNCTION _identity_%2$s(%1$s, %1$s) RETURNS boolean
          LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE AS 'bytea%2$s';
        CREATE OPERATOR %3$s (FUNCTION = _identity_%2$s, LEFTARG = %1$s, RIGHTARG = %1$s %4$s);
      $sql$, type, comparison.column1, comparison.column2, comparison.column3);
    END LOOP;

    EXECUTE format($sql$
      CREATE OPERATOR CLASS %1$s_ops DEFAULT FOR TYPE %1$s USING btree AS
        OPERATOR 1 *<, OPERATOR 2 *<=, OPERATOR 3 *=, OPERATOR 4 *>=, OPERATOR 5 *>,
        FUNCTION 1 _compare(%1$s, %1$s), FUNCTION 2 bytea_sortsupport(internal);
      CREATE OPERATOR CLASS %1$s_ops DEFAULT FOR TYPE %1$s USING hash AS
        OPERATOR 1 *=, FUNCTION 1 _hash(%1$s);
    $sql$, type);
  END LOOP;
END $once$;

COMMENT ON TYPE random_variable IS 'An uncertain number.';
COMMENT ON TYPE event IS 'Something that may hold: a comparison, an observation, a row, or a combination.';
