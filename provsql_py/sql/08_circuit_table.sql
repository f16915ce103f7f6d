-- The circuit table. There is no unique constraint: two writers that store the same gates in
-- opposite order would deadlock on it. circuit_cleanup() merges duplicates.

CREATE TABLE gate (
  token uuid NOT NULL,
  kind text NOT NULL,
  body bytea NOT NULL,
  stored_by name NOT NULL,
  stored_at timestamptz NOT NULL DEFAULT clock_timestamp()
);
ALTER TABLE gate ALTER body SET STORAGE EXTERNAL;  -- columns of doubles do not compress
CREATE INDEX gate_token ON gate (token);
SELECT pg_extension_config_dump('gate', '');
COMMENT ON TABLE gate IS 'Gates too large to travel inside a value, and gates that were given a uuid.';

-- These are VOLATILE so that they see gates written earlier in the calling statement.

CREATE FUNCTION _get_gate(token uuid) RETURNS TABLE (kind text, body bytea)
  LANGUAGE plpgsql VOLATILE STRICT PARALLEL UNSAFE
  SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN QUERY SELECT g.kind, g.body FROM provsql.gate g WHERE g.token = $1 LIMIT 1;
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
  IF current_setting('transaction_read_only')::boolean THEN
    RETURN NULL;
  END IF;
  digest := encode(substr(sha256(sha256(body) || convert_to(kind, 'UTF8')), 1, 16), 'hex');
  INSERT INTO provsql.gate (token, kind, body, stored_by)
  SELECT digest, kind, body, session_user
  WHERE NOT EXISTS (
    SELECT FROM provsql.gate g
    WHERE g.token = digest AND g.stored_at > clock_timestamp() - interval '10 minutes');
  RETURN digest;
END $$;
