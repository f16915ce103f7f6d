-- The inputs of circuits: uncertain rows, and coins made with set_prob on a fresh uuid.
--
-- A row's token is its table's prefix followed by random bits, so a new row needs no entry here
-- until it has a probability. Whoever holds a token may read its probability; nobody can list them.
-- Functions turn off sequential scans, since a plan made for a small table would outlive its growth.

CREATE TABLE tracked_table (
  prefix text COLLATE "C" PRIMARY KEY,
  relation text NOT NULL,  -- names, so that a restore depends on neither the table nor the role
  owner name NOT NULL
);
SELECT pg_extension_config_dump('tracked_table', '');
COMMENT ON TABLE tracked_table IS 'The tables that have been given tokens, and whose they are.';

CREATE TABLE input (
  token uuid NOT NULL,
  probability float8,
  block uuid,  -- rows of one block exclude each other
  owner text,  -- of a coin; a row is its table's
  EXCLUDE USING hash (token WITH =)  -- a key that is found twice as fast as in a B-tree
);
ALTER TABLE input REPLICA IDENTITY FULL;
CREATE INDEX input_block ON input (block) WHERE block IS NOT NULL;
SELECT pg_extension_config_dump('input', '');
COMMENT ON TABLE input IS 'The probabilities of uncertain rows.';

-- The role of the session, which SECURITY DEFINER does not change.
CREATE FUNCTION _caller() RETURNS name
  LANGUAGE sql STABLE PARALLEL SAFE
  RETURN coalesce(nullif(current_setting('role'), 'none')::name, session_user);

-- What a dropped role owned is left to the bootstrap superuser.
CREATE FUNCTION _acts_for(owner text) RETURNS boolean
  LANGUAGE sql STABLE PARALLEL SAFE
  RETURN owner = _caller() COLLATE "C"
    OR pg_has_role(_caller(), coalesce(to_regrole(quote_ident(owner))::oid, 10), 'USAGE');

CREATE FUNCTION _may_set(tracked tracked_table) RETURNS boolean
  LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE AS $$
BEGIN
  IF provsql._acts_for(tracked.owner) THEN
    RETURN true;
  END IF;
  RETURN EXISTS (
    SELECT FROM pg_catalog.pg_class c
    WHERE c.oid = pg_catalog.to_regclass(tracked.relation)
      AND pg_catalog.pg_get_userbyid(c.relowner) = tracked.owner
      AND pg_catalog.has_table_privilege(provsql._caller(), c.oid, 'UPDATE'));
END $$;

CREATE FUNCTION _row_token(prefix text) RETURNS uuid
  LANGUAGE sql VOLATILE PARALLEL SAFE
  RETURN (prefix || substr(gen_random_uuid()::text, 9))::uuid;

-- The prefix for a table's new rows: the old one, where that is known and the caller's to keep.
CREATE FUNCTION _track(target regclass, old_prefix text) RETURNS text
  LANGUAGE plpgsql VOLATILE PARALLEL UNSAFE
  SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  target_owner name := (SELECT pg_get_userbyid(relowner) FROM pg_class WHERE oid = target);
  chosen text;
BEGIN
  UPDATE provsql.tracked_table t SET relation = target::text, owner = target_owner
  WHERE t.prefix = old_prefix AND provsql._acts_for(t.owner)
    AND coalesce(to_regclass(t.relation), target) = target
  RETURNING t.prefix INTO chosen;
  WHILE chosen IS NULL LOOP
    INSERT INTO provsql.tracked_table
    VALUES (left(gen_random_uuid()::text, 8), target::text, target_owner)
    ON CONFLICT DO NOTHING RETURNING prefix INTO chosen;
  END LOOP;
  RETURN chosen;
END $$;

-- Declares an input, and gives it a probability unless that is NULL.
CREATE FUNCTION _write_input(written uuid, chance float8) RETURNS void
  LANGUAGE plpgsql VOLATILE PARALLEL UNSAFE
  SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
  tracked provsql.tracked_table;
  stored provsql.input;
  allowed boolean;
BEGIN
  IF written IS NULL THEN
    RAISE invalid_parameter_value USING MESSAGE = 'the argument token must not be NULL';
  ELSIF NOT chance BETWEEN 0 AND 1 THEN
    RAISE invalid_parameter_value USING
      MESSAGE = format('set_prob: the argument p must be from 0 to 1, got %s', chance);
  END IF;
  INSERT INTO provsql.input (token, probability)
  SELECT written, chance FROM provsql.tracked_table t
  WHERE t.prefix = left(written::text, 8) AND (t.owner = provsql._caller() OR provsql._may_set(t))
  ON CONFLICT DO NOTHING;
  IF FOUND THEN
    RETURN;
  END IF;

  SELECT * INTO tracked FROM provsql.tracked_table t WHERE t.prefix = left(written::text, 8);
  IF FOUND THEN
    allowed := provsql._may_set(tracked);
  ELSIF provsql._has_gate(written) THEN
    RAISE invalid_parameter_value USING
      MESSAGE = format('token %s names a computed gate, not an input', written),
      HINT = 'Its probability follows from those of the rows that it was computed from.';
  ELSE
    INSERT INTO provsql.input (token, owner) VALUES (written, provsql._caller())
    ON CONFLICT DO NOTHING;
    allowed := (SELECT provsql._acts_for(i.owner) FROM provsql.input i WHERE i.token = written);
  END IF;
  IF allowed IS NOT TRUE THEN
    RAISE insufficient_privilege USING
      MESSAGE = format('permission denied to set the probability of token %s', written),
      HINT = 'That takes the UPDATE privilege on the row''s table, or the role that made the coin.';
  END IF;

  UPDATE provsql.input i SET probability = chance
  WHERE i.token = written AND i.probability IS NULL AND chance IS NOT NULL RETURNING * INTO stored;
  IF NOT FOUND THEN
    SELECT * INTO stored FROM provsql.input i WHERE i.token = written;
    IF stored.probability <> chance THEN
      RAISE object_not_in_prerequisite_state USING
        MESSAGE = format('set_prob: the probability of token %s is already set, to %s',
                         written, stored.probability),
        HINT = 'Give the row a new token: UPDATE ... SET provsql = replace_input(provsql, p).';
    END IF;
  -- Readers check the whole block; here, only as much as keeps a large block linear.
  ELSIF stored.block IS NOT NULL THEN
    IF (SELECT sum(b.probability) > 1 + 1e-6
        FROM (SELECT i.probability FROM provsql.input i WHERE i.block = stored.block LIMIT 64) b)
    THEN
      RAISE invalid_parameter_value USING
        MESSAGE = 'set_prob: rows with one key exclude each other, so their probabilities '
                  'must not sum to more than 1';
    END IF;
  END IF;
END $$;

-- Puts tokens with the same number into one new block.
CREATE FUNCTION _exclude(tokens uuid[], numbers bigint[]) RETURNS void
  LANGUAGE plpgsql VOLATILE STRICT PARALLEL UNSAFE
  SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
  salt text := left(gen_random_uuid()::text, 24);
  blocks uuid[] := ARRAY(SELECT (salt || lpad(to_hex(number), 12, '0'))::uuid FROM unnest(numbers) number);
BEGIN
  IF EXISTS (
    SELECT FROM (SELECT DISTINCT left(token::text, 8) AS prefix FROM unnest(tokens) token) used
    LEFT JOIN provsql.tracked_table t ON t.prefix = used.prefix
    WHERE provsql._may_set(t) IS NOT TRUE)
  THEN
    RAISE insufficient_privilege USING
      MESSAGE = 'repair_key: some rows are computed from others, or are not yours to change',
      HINT = 'It takes rows that add_provenance gave tokens, and the UPDATE privilege on them.';
  END IF;
  -- A snapshot may hide another writer's rows of the same key. This makes that a serialization failure.
  UPDATE provsql.tracked_table t SET owner = t.owner
  WHERE t.prefix IN (SELECT left(token::text, 8) FROM unnest(tokens) token)
    AND t.xmin <> pg_current_xact_id()::xid;
  INSERT INTO provsql.input (token, block)
  SELECT * FROM unnest(tokens, blocks) ON CONFLICT DO NOTHING;
  UPDATE provsql.input i SET block = given.block FROM unnest(tokens, blocks) given (token, block)
  WHERE i.token = given.token AND i.block IS DISTINCT FROM given.block;
END $$;

-- `chances` is the binary form of an array, with for each token its probability, or -1 where none is set, -2 for a computed
-- gate and -3 for a token that names nothing. `blocks` has, for each block that holds a token, its
-- id, the places of its tokens, the sum of all its probabilities and its number of rows without one.
CREATE FUNCTION _read_inputs(tokens uuid[], OUT chances bytea, OUT blocks json)
  LANGUAGE plpgsql VOLATILE STRICT PARALLEL UNSAFE
  SECURITY DEFINER SET search_path = pg_catalog, pg_temp
  SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off AS $$
DECLARE
  exclusive boolean;
BEGIN
  SELECT array_send(array_agg(CASE
           WHEN i.listed THEN coalesce(i.probability, -1)
           WHEN (SELECT true FROM provsql.gate g WHERE g.token = asked LIMIT 1) THEN -2
           WHEN (SELECT true FROM provsql.tracked_table WHERE prefix = left(asked::text, 8)) THEN -1
           ELSE -3 END)),
         bool_or(i.block IS NOT NULL)
  INTO chances, exclusive
  FROM unnest(tokens) asked
  LEFT JOIN LATERAL (
    SELECT true AS listed, probability, block FROM provsql.input WHERE token = asked OFFSET 0) i ON true;
  IF exclusive THEN
    SELECT json_agg(json_build_array(b.block, b.places, whole.total, whole.unset)) INTO blocks
    FROM (SELECT i.block, array_agg(place - 1) AS places
          FROM unnest(tokens) WITH ORDINALITY asked (token, place),
               LATERAL (SELECT block FROM provsql.input WHERE token = asked.token OFFSET 0) i
          WHERE i.block IS NOT NULL GROUP BY i.block) b,
         LATERAL (SELECT coalesce(sum(probability), 0) AS total, count(*) - count(probability) AS unset
                  FROM provsql.input WHERE block = b.block) whole;
  END IF;
END $$;

CREATE FUNCTION set_prob(token uuid, p float8) RETURNS void
  LANGUAGE sql VOLATILE PARALLEL UNSAFE
  RETURN _write_input(token, coalesce(p, 'NaN'));
COMMENT ON FUNCTION set_prob(uuid, float8) IS 'Sets, once, the probability of a row or of a new coin.';

CREATE FUNCTION set_prob(token event, p float8) RETURNS void
  LANGUAGE sql VOLATILE PARALLEL UNSAFE RETURN set_prob(token::uuid, p);
COMMENT ON FUNCTION set_prob(event, float8) IS 'Sets, once, the probability of a row or of a new coin.';

CREATE FUNCTION set_prob(token text, p float8) RETURNS void
  LANGUAGE sql VOLATILE PARALLEL UNSAFE RETURN set_prob(token::uuid, p);
COMMENT ON FUNCTION set_prob(text, float8) IS 'Sets, once, the probability of a row or of a new coin.';

CREATE FUNCTION get_prob(token target) RETURNS float8
  STABLE STRICT PARALLEL UNSAFE
  CALLS lineage.get_prob
  COMMENT 'The probability of an input.';

CREATE FUNCTION create_gate(token uuid, gate_type text) RETURNS void
  LANGUAGE plpgsql VOLATILE PARALLEL UNSAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  IF gate_type IS DISTINCT FROM 'input' THEN
    RAISE feature_not_supported USING
      MESSAGE = format('create_gate: the argument gate_type must be ''input'', not %L', gate_type),
      HINT = 'Other gates come from constructors and operators.';
  END IF;
  PERFORM provsql._write_input(token, NULL);
END $$;
COMMENT ON FUNCTION create_gate IS 'Makes a fresh uuid an input, which is certain until set_prob.';

CREATE FUNCTION replace_input(token uuid, p float8) RETURNS uuid
  LANGUAGE plpgsql VOLATILE PARALLEL UNSAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  known record := provsql._read_inputs(ARRAY[token]);
  -- A row's successor stays its table's. A coin's is simply another coin.
  successor uuid := provsql._row_token(left(token::text, 8));
BEGIN
  IF known.chances IN (array_send('{-2}'::float8[]), array_send('{-3}'::float8[])) THEN
    RAISE undefined_object USING
      MESSAGE = format('replace_input: token %s names no input', coalesce(token::text, 'NULL'));
  ELSIF known.blocks IS NOT NULL THEN
    RAISE feature_not_supported USING
      MESSAGE = 'replace_input: the row excludes others, whose probabilities go with its own',
      HINT = 'UPDATE ... SET provsql = DEFAULT for all rows of its key, then repair_key and set_prob.';
  END IF;
  PERFORM provsql.set_prob(successor, p);
  RETURN successor;
END $$;
COMMENT ON FUNCTION replace_input IS 'A new input with this probability, to store in place of the old one.';
