-- From 0.1.0 to the current version.

@restated@

-- Writers that agree on a row's probability no longer wait for each other.
CREATE OPERATOR *<!> (FUNCTION = _are_rivals, LEFTARG = bytea, RIGHTARG = bytea, COMMUTATOR = *<!>);
CREATE OPERATOR CLASS _claim_ops FOR TYPE bytea USING hash AS OPERATOR 1 *<!>, FUNCTION 1 _claim_hash(bytea);
ALTER TABLE input DROP CONSTRAINT input_token_excl,
  ADD CONSTRAINT one_probability
  EXCLUDE USING hash ((uuid_send(token) || float8send(probability)) _claim_ops WITH *<!>);
CREATE INDEX input_token ON input USING hash (token);

-- repair_key follows a table's partitions, also those that were added since it ran.
DROP FUNCTION _exclude(uuid[], bigint[]), _repair_statement;
DO $$
DECLARE
  old record;
BEGIN
  FOR old IN
    SELECT tgrelid::regclass AS tbl, convert_from(rtrim(tgargs, '\x00'), getdatabaseencoding()) AS columns,
           EXISTS (SELECT _family(tgrelid) EXCEPT SELECT tgrelid FROM pg_trigger WHERE tgname = t.tgname) AS grown
    FROM pg_trigger t
    WHERE tgname = 'provsql_repair_key' AND tgnargs = 1 AND NOT EXISTS (
      SELECT FROM pg_inherits JOIN pg_trigger p ON p.tgrelid = inhparent AND p.tgname = t.tgname
      WHERE inhrelid = t.tgrelid)
  LOOP
    BEGIN  -- one role's table must not hold up the update
      PERFORM _watch_family(old.tbl, old.columns);
      PERFORM _regroup_as_owner(tbl, columns) FROM _keyed_tables() WHERE tbl = old.tbl AND old.grown;
    EXCEPTION WHEN OTHERS THEN
      RAISE WARNING 'the key of % is not kept until repair_key is called on it again: %', old.tbl, SQLERRM;
    END;
  END LOOP;
END $$;
CREATE EVENT TRIGGER provsql_repair_key ON ddl_command_end
  WHEN TAG IN ('CREATE TABLE', 'CREATE FOREIGN TABLE', 'CREATE SCHEMA', 'ALTER TABLE', 'ALTER FOREIGN TABLE')
  EXECUTE FUNCTION _follow_tables();
CREATE EVENT TRIGGER provsql_repair_key_drop ON sql_drop EXECUTE FUNCTION _follow_tables();
