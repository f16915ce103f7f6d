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
SELECT _watch_family(tgrelid, convert_from(rtrim(tgargs, '\x00'), getdatabaseencoding()))
FROM pg_trigger t
WHERE tgname = 'provsql_repair_key' AND NOT EXISTS (
  SELECT FROM pg_inherits JOIN pg_trigger p ON p.tgrelid = inhparent AND p.tgname = t.tgname
  WHERE inhrelid = t.tgrelid);
CREATE EVENT TRIGGER provsql_repair_key ON ddl_command_end
  WHEN TAG IN ('CREATE TABLE', 'CREATE FOREIGN TABLE', 'ALTER TABLE', 'DROP TABLE', 'DROP SCHEMA')
  EXECUTE FUNCTION _follow_partitions();
