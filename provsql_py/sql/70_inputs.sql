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

-- A key on the token would have writers wait for each other, and deadlock in opposite orders. So
-- only rivals conflict: claims that give one token different probabilities. A claim is the token's
-- bytes and then the probability's, and hashing the former alone brings rivals together.
CREATE FUNCTION _hash_bytes(bytea) RETURNS integer
  LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE AS 'hashvarlena';
CREATE FUNCTION _claim_hash(claim bytea) RETURNS integer
  LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE AS $$
BEGIN
  RETURN provsql._hash_bytes(pg_catalog.substr(claim, 1, 16));
END $$;
CREATE FUNCTION _are_rivals(a bytea, b bytea) RETURNS boolean
  LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE RETURN substr(a, 1, 16) = substr(b, 1, 16) AND a <> b;
CREATE OPERATOR *<!> (FUNCTION = _are_rivals, LEFTARG = bytea, RIGHTARG = bytea, COMMUTATOR = *<!>);
CREATE OPERATOR CLASS _claim_ops FOR TYPE bytea USING hash AS
  OPERATOR 1 *<!>, FUNCTION 1 _claim_hash(bytea);

-- A token may have several entries. They agree on its probability, and one at most has a block.
CREATE TABLE input (
  token uuid NOT NULL,
  probability float8,
  block uuid,  -- rows of one block exclude each other; all zeros for a row that has left its own
  owner text,  -- of a coin; a row is its table's
  CONSTRAINT one_probability
    EXCLUDE USING hash ((uuid_send(token) || float8send(probability)) _claim_ops WITH *<!>)
);
CREATE INDEX input_token ON input USING hash (token);  -- found twice as fast as in a B-tree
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

-- The probability of each row of a block, or NULL.
CREATE FUNCTION _block_chances(wanted uuid) RETURNS SETOF float8
  LANGUAGE sql STABLE PARALLEL SAFE
BEGIN ATOMIC
  SELECT (SELECT i.probability FROM input i WHERE i.token = member.token AND i.probability >= 0 LIMIT 1)
  FROM input member WHERE member.block = wanted AND wanted <> '00000000-0000-0000-0000-000000000000';
END;

-- Readers check the whole block; here, only as much as keeps a large block linear.
CREATE FUNCTION _check_block(wanted uuid) RETURNS void
  LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE AS $$
BEGIN
  IF (SELECT sum(p) > 1 + 1e-6 FROM (SELECT * FROM provsql._block_chances(wanted) LIMIT 64) part (p)) THEN
    RAISE invalid_parameter_value USING
      MESSAGE = 'set_prob: rows with one key exclude each other, so their probabilities '
                'must not sum to more than 1';
  END IF;
END $$;

-- Declares an input, and gives it a probability unless that is NULL. Adding 0 makes -0 into 0.
CREATE FUNCTION _write_input(written uuid, chance float8) RETURNS void
  LANGUAGE plpgsql VOLATILE PARALLEL UNSAFE
  SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
  caller name := provsql._caller();
  own_prefix text COLLATE "C" := left(written::text, 8);
  tracked provsql.tracked_table;
  stored record;
  maker text;
BEGIN
  IF written IS NULL THEN
    RAISE invalid_parameter_value USING MESSAGE = 'the argument token must not be NULL';
  ELSIF NOT chance BETWEEN 0 AND 1 THEN
    RAISE invalid_parameter_value USING
      MESSAGE = format('set_prob: the argument p must be from 0 to 1, got %s', chance);
  END IF;
  chance := chance + 0;
  INSERT INTO provsql.input (token, probability)
  SELECT written, chance FROM provsql.tracked_table t
  WHERE t.prefix = own_prefix AND t.owner = caller
    AND NOT EXISTS (SELECT FROM provsql.input i WHERE i.token = written)
  ON CONFLICT DO NOTHING;
  IF FOUND THEN
    RETURN;
  END IF;

  SELECT count(*) AS entries, max(i.probability) AS probability, max(i.owner) AS owner,
         max(i.block::text COLLATE "C")::uuid AS block
  INTO stored FROM provsql.input i WHERE i.token = written;
  SELECT * INTO tracked FROM provsql.tracked_table t WHERE t.prefix = own_prefix;
  IF NOT FOUND THEN
    IF provsql._has_gate(written) THEN
      RAISE invalid_parameter_value USING
        MESSAGE = format('token %s names a computed gate, not an input', written),
        HINT = 'Its probability follows from those of the rows that it was computed from.';
    END IF;
    maker := CASE stored.entries WHEN 0 THEN caller ELSE stored.owner END;
  END IF;
  IF (CASE WHEN tracked IS NULL THEN provsql._acts_for(maker) ELSE provsql._may_set(tracked) END) IS NOT TRUE THEN
    RAISE insufficient_privilege USING
      MESSAGE = format('permission denied to set the probability of token %s', written),
      HINT = 'That takes the UPDATE privilege on the row''s table, or the role that made the coin.';
  END IF;

  IF stored.entries = 0 OR (stored.probability IS NULL AND chance IS NOT NULL) THEN
    INSERT INTO provsql.input (token, probability, owner) VALUES (written, chance, maker)
    ON CONFLICT DO NOTHING;
    IF FOUND THEN
      PERFORM provsql._check_block(stored.block);
      RETURN;
    END IF;
    stored.probability := (SELECT max(i.probability) FROM provsql.input i WHERE i.token = written);
  END IF;
  IF stored.probability <> chance THEN
    RAISE object_not_in_prerequisite_state USING
      MESSAGE = format('set_prob: the probability of token %s is already set, to %s',
                       written, stored.probability),
      HINT = 'Give the row a new token: UPDATE ... SET provsql = replace_input(provsql, p).';
  END IF;
END $$;

CREATE FUNCTION set_probs(tokens uuid[], p float8[]) RETURNS void
  LANGUAGE plpgsql VOLATILE PARALLEL UNSAFE
  SECURITY DEFINER SET search_path = pg_catalog, pg_temp
  SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off AS $$
DECLARE
  allowed text[] COLLATE "C" := ARRAY(SELECT t.prefix FROM provsql.tracked_table t WHERE provsql._may_set(t));
  written bigint;
BEGIN
  tokens := coalesce(tokens, '{}');  -- the array_agg of no rows
  p := coalesce(p, '{}');
  IF cardinality(tokens) <> cardinality(p) THEN
    RAISE invalid_parameter_value USING MESSAGE = format(
      'set_probs: there are %s tokens and %s probabilities', cardinality(tokens), cardinality(p));
  END IF;
  BEGIN  -- cheaper than ON CONFLICT
    INSERT INTO provsql.input (token, probability)
    SELECT token, chance + 0
    FROM (SELECT * FROM (SELECT unnest(tokens), unnest(p)) pair (token, chance)
          ORDER BY uuid_hash(token) & 16383 OFFSET 0) given  -- bucket by bucket of both indexes
    WHERE chance BETWEEN 0 AND 1 AND left(token::text, 8) = ANY (allowed) AND NOT EXISTS (
      SELECT FROM provsql.input i WHERE i.token = given.token AND i.probability >= 0 OFFSET 0);
    GET DIAGNOSTICS written = ROW_COUNT;
  EXCEPTION WHEN exclusion_violation OR deadlock_detected THEN
    written := 0;
  END;
  PERFORM provsql._check_block(block) FROM (
    SELECT DISTINCT i.block FROM (SELECT unnest(tokens)) given (token),
      LATERAL (SELECT block FROM provsql.input WHERE token = given.token OFFSET 0) i
    WHERE EXISTS (SELECT FROM provsql.input WHERE block IS NOT NULL)) blocks;
  -- Coins, and whatever is in error.
  IF written < cardinality(tokens) THEN
    PERFORM provsql.set_prob(token, chance) FROM (SELECT unnest(tokens), unnest(p)) given (token, chance)
    WHERE (left(token::text, 8) = ANY (allowed)
           AND chance = (SELECT max(i.probability) FROM provsql.input i WHERE i.token = given.token)) IS NOT TRUE;
  END IF;
END $$;
COMMENT ON FUNCTION set_probs IS 'Like set_prob for each pair, and faster: set_probs(array_agg(provsql), array_agg(p)).';

-- `chances` is the binary form of an array, with for each token its probability, or -1 where none is
-- set, -2 for a computed gate and -3 for a token that names nothing. `blocks` has, for each block
-- that holds a token, its id, the places of its tokens, the sum of all its probabilities and its
-- number of rows without one.
CREATE FUNCTION _read_inputs(tokens uuid[], OUT chances bytea, OUT blocks json)
  LANGUAGE plpgsql VOLATILE STRICT PARALLEL UNSAFE
  SECURITY DEFINER SET search_path = pg_catalog, pg_temp
  SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off AS $$
DECLARE
  is_simple boolean;
BEGIN
  -- Mostly a token has one entry at most, and no block.
  SELECT array_send(array_agg(coalesce(i.probability, i.unset, (
           SELECT -2 FROM provsql.gate g WHERE g.token = asked LIMIT 1), (
           SELECT -1 FROM provsql.tracked_table WHERE prefix = left(asked::text, 8)), -3))),
         count(*) = cardinality(tokens) AND count(i.block) = 0
  INTO chances, is_simple
  FROM (SELECT unnest(tokens)) given (asked)
  LEFT JOIN LATERAL (SELECT probability, -1 AS unset, block FROM provsql.input WHERE token = asked OFFSET 0) i ON true;
  IF NOT is_simple THEN
    WITH entries AS (
      SELECT place - 1 AS place, coalesce(max(i.probability), min(i.unset), (
               SELECT -2 FROM provsql.gate g WHERE g.token = asked LIMIT 1), (
               SELECT -1 FROM provsql.tracked_table WHERE prefix = left(asked::text, 8)), -3) AS chance,
             (array_agg(i.block) FILTER (WHERE i.block IS NOT NULL))[1] AS block
      FROM unnest(tokens) WITH ORDINALITY given (asked, place)
      LEFT JOIN LATERAL (SELECT probability, -1 AS unset, block FROM provsql.input WHERE token = asked OFFSET 0) i ON true
      GROUP BY place, asked ORDER BY place)
    SELECT (SELECT array_send(array_agg(chance)) FROM entries),
           json_agg(json_build_array(b.block, b.places, whole.total, whole.unset)) INTO chances, blocks
    FROM (SELECT block, array_agg(place) AS places FROM entries WHERE block IS NOT NULL GROUP BY block) b,
         LATERAL (SELECT coalesce(sum(p), 0) AS total, count(*) - count(p) AS unset
                  FROM (SELECT * FROM provsql._block_chances(b.block) OFFSET 0) members (p)) whole;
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
      HINT = 'UPDATE ... SET provsql = DEFAULT for all rows of its key, and then set_prob.';
  END IF;
  PERFORM provsql.set_prob(successor, p);
  RETURN successor;
END $$;
COMMENT ON FUNCTION replace_input IS 'A new input with this probability, to store in place of the old one.';
