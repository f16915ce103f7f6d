-- The circuit table. It holds users' data, so no role is granted anything on it: a gate is read
-- through its token, which only holders of the value know.
--
-- There is no unique constraint: two writers that store the same gates in opposite order would
-- deadlock on it. circuit_cleanup() merges duplicates.

CREATE TABLE gate (
  token uuid NOT NULL,
  kind text NOT NULL,
  body bytea NOT NULL,
  format smallint NOT NULL DEFAULT 1,
  unreferenced_since timestamptz
);
ALTER TABLE gate ALTER body SET STORAGE EXTERNAL;  -- columns of doubles do not compress
CREATE INDEX gate_token ON gate (token);
SELECT pg_extension_config_dump('gate', '');
COMMENT ON TABLE gate IS 'Gates too large to travel inside a value, and gates that were given a uuid.';

-- Tokens are keyed hashes, or a role could test guesses at another's data by asking for their
-- tokens. A restore adds the dumped key, which is older and so takes over.
CREATE TABLE _token_key (
  created timestamptz NOT NULL DEFAULT clock_timestamp(),
  key bytea NOT NULL DEFAULT uuid_send(gen_random_uuid())
);
INSERT INTO _token_key DEFAULT VALUES;
SELECT pg_extension_config_dump('_token_key', '');

-- These are VOLATILE so that they see gates written earlier in the calling statement.

CREATE FUNCTION _get_gate(token uuid) RETURNS TABLE (kind text, body bytea, format smallint)
  LANGUAGE plpgsql VOLATILE STRICT PARALLEL UNSAFE
  SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN QUERY SELECT g.kind, g.body, g.format FROM provsql.gate g WHERE g.token = $1 LIMIT 1;
END $$;

CREATE FUNCTION _has_gate(token uuid) RETURNS boolean
  LANGUAGE plpgsql VOLATILE STRICT PARALLEL UNSAFE
  SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN EXISTS (SELECT FROM provsql.gate g WHERE g.token = $1);
END $$;

-- The token is computed here, so that no role can plant a body under another body's token.
CREATE FUNCTION _put_gate(kind text, body bytea) RETURNS uuid
  LANGUAGE plpgsql VOLATILE STRICT PARALLEL UNSAFE
  SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  digest uuid;
BEGIN
  -- What a shard computes for postgres_fdw goes to a server that has not got this table's rows.
  IF current_setting('transaction_read_only')::boolean
     OR current_setting('application_name') LIKE 'postgres\_fdw%' THEN
    RETURN NULL;
  END IF;
  SELECT encode(substr(sha256(sha256(body) || convert_to(kind, 'UTF8') || k.key), 1, 16), 'hex')
  INTO STRICT digest FROM provsql._token_key k ORDER BY k.created LIMIT 1;
  -- A copy that circuit_cleanup() has marked, or has deleted since our snapshot, does not count.
  INSERT INTO provsql.gate (token, kind, body)
  SELECT digest, kind, body
  WHERE NOT EXISTS (
    SELECT FROM provsql.gate g
    WHERE g.token = digest AND g.unreferenced_since IS NULL AND g.xmax = '0');
  RETURN digest;
END $$;
