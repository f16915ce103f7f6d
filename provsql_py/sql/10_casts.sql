-- Casts do not chain, so each numeric type has its own. Whole numbers need no Python: their text
-- is already their value. A cast WITH INOUT would do, but postgres_fdw does not push one down.

CREATE FUNCTION as_random(c float8) RETURNS random_variable
  IMMUTABLE STRICT PARALLEL UNSAFE
  CALLS constructors.as_random ON BYTES
  COMMENT 'A constant as a random variable.';

CREATE FUNCTION _as_random(numeric) RETURNS random_variable
  LANGUAGE sql IMMUTABLE STRICT PARALLEL UNSAFE RETURN as_random($1::float8);
CREATE FUNCTION _as_random(real) RETURNS random_variable
  LANGUAGE sql IMMUTABLE STRICT PARALLEL UNSAFE RETURN as_random($1::float8);
CREATE FUNCTION _as_random(smallint) RETURNS random_variable
  LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE RETURN _random_variable_in(int2out($1));
CREATE FUNCTION _as_random(integer) RETURNS random_variable
  LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE RETURN _random_variable_in(int4out($1));
CREATE FUNCTION _as_random(bigint) RETURNS random_variable
  LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE RETURN _random_variable_in(int8out($1));

CREATE CAST (float8 AS random_variable) WITH FUNCTION as_random AS IMPLICIT;
CREATE CAST (numeric AS random_variable) WITH FUNCTION _as_random(numeric) AS IMPLICIT;
CREATE CAST (real AS random_variable) WITH FUNCTION _as_random(real) AS IMPLICIT;
CREATE CAST (smallint AS random_variable) WITH FUNCTION _as_random(smallint) AS IMPLICIT;
CREATE CAST (integer AS random_variable) WITH FUNCTION _as_random(integer) AS IMPLICIT;
CREATE CAST (bigint AS random_variable) WITH FUNCTION _as_random(bigint) AS IMPLICIT;

CREATE FUNCTION _as_event(boolean) RETURNS event
  LANGUAGE sql IMMUTABLE PARALLEL SAFE
  RETURN (ARRAY['zero()', 'one()'])[$1::integer + 1]::event;
CREATE CAST (boolean AS event) WITH FUNCTION _as_event AS IMPLICIT;

-- WHERE, AND and CASE apply an assignment cast, which is where the hint comes from.
CREATE FUNCTION as_boolean(e event) RETURNS boolean
  IMMUTABLE STRICT PARALLEL UNSAFE
  CALLS events.to_boolean
  COMMENT 'A certain event as a boolean; an error for any other.';

CREATE CAST (event AS boolean) WITH FUNCTION as_boolean AS ASSIGNMENT;

-- Only uuid to event is implicit. With both types implicit every call would be ambiguous, and
-- max(uuid) would become an aggregate of random variables. Readouts take a token of either type
-- through their event overload.
CREATE FUNCTION rv_token(x random_variable) RETURNS uuid
  VOLATILE STRICT PARALLEL UNSAFE
  CALLS tokens.to_token
  COMMENT 'Stores a random variable in the circuit table, and returns its token.';

CREATE FUNCTION event_token(e event) RETURNS uuid
  VOLATILE STRICT PARALLEL UNSAFE
  CALLS tokens.to_token
  COMMENT 'Stores an event in the circuit table, and returns its token.';

CREATE FUNCTION rv_from_token(token uuid) RETURNS random_variable
  STABLE STRICT PARALLEL UNSAFE
  CALLS tokens.to_variable
  COMMENT 'The value that a token names.';

CREATE FUNCTION event_from_token(token uuid) RETURNS event
  STABLE STRICT PARALLEL UNSAFE
  CALLS tokens.to_event
  COMMENT 'The value that a token names.';

CREATE CAST (random_variable AS uuid) WITH FUNCTION rv_token AS ASSIGNMENT;
CREATE CAST (event AS uuid) WITH FUNCTION event_token AS ASSIGNMENT;
CREATE CAST (uuid AS random_variable) WITH FUNCTION rv_from_token AS ASSIGNMENT;
CREATE CAST (uuid AS event) WITH FUNCTION event_from_token AS IMPLICIT;
