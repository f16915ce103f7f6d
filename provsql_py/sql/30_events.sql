CREATE FUNCTION gate_one() RETURNS event
  LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
  RETURN 'one()'::event;
COMMENT ON FUNCTION gate_one() IS 'The event that always holds.';

CREATE FUNCTION gate_zero() RETURNS event
  LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
  RETURN 'zero()'::event;
COMMENT ON FUNCTION gate_zero() IS 'The event that never holds.';

CREATE FUNCTION observe(x random_variable, datum float8) RETURNS event
  IMMUTABLE STRICT PARALLEL UNSAFE
  CALLS events.observe ON BYTES
  COMMENT 'The event that x took this value.';

CREATE FUNCTION observe(x random_variable, datum float8, weight float8) RETURNS event
  IMMUTABLE STRICT PARALLEL UNSAFE
  CALLS events.observe_weighted
  COMMENT 'An observation whose likelihood is raised to a power.';

CREATE FUNCTION observe(x random_variable, datum boolean) RETURNS event
  LANGUAGE sql IMMUTABLE STRICT PARALLEL UNSAFE
  RETURN observe(x, datum::integer::float8);
COMMENT ON FUNCTION observe(random_variable, boolean) IS 'The event that x is 1 for true, 0 for false.';

CREATE FUNCTION observe(x random_variable, datum boolean, weight float8) RETURNS event
  LANGUAGE sql IMMUTABLE STRICT PARALLEL UNSAFE
  RETURN observe(x, datum::integer::float8, weight);
COMMENT ON FUNCTION observe(random_variable, boolean, float8) IS 'An observation whose likelihood is raised to a power.';

-- PostgreSQL resolves NULL and untyped parameters to text, where it could not choose between the above.
CREATE FUNCTION _datum(text) RETURNS float8
  LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
  RETURN CASE WHEN $1 ~* '^\s*[tf]' THEN $1::boolean::integer ELSE $1::float8 END;

CREATE FUNCTION observe(x random_variable, datum text) RETURNS event
  LANGUAGE sql IMMUTABLE STRICT PARALLEL UNSAFE
  RETURN observe(x, _datum(datum));
COMMENT ON FUNCTION observe(random_variable, text) IS 'The event that x took this value.';

CREATE FUNCTION observe(x random_variable, datum text, weight float8) RETURNS event
  LANGUAGE sql IMMUTABLE STRICT PARALLEL UNSAFE
  RETURN observe(x, _datum(datum), weight);
COMMENT ON FUNCTION observe(random_variable, text, float8) IS 'An observation whose likelihood is raised to a power.';

-- The binary form of an array reaches numpy without a Python object per datum.
CREATE FUNCTION _observe_all(x random_variable, packed bytea, size integer) RETURNS event
  IMMUTABLE STRICT PARALLEL UNSAFE
  CALLS events.observe_all
  COMMENT 'See observe_all.';

CREATE FUNCTION observe_all(x random_variable, data float8[]) RETURNS event
  LANGUAGE sql IMMUTABLE STRICT PARALLEL UNSAFE
  RETURN _observe_all(x, array_send(array_remove(data, NULL)), cardinality(data));
COMMENT ON FUNCTION observe_all IS 'The event that new draws from the law of the leaf x were these data.';

CREATE FUNCTION event_and(a event, b event) RETURNS event
  IMMUTABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS events.infix WITH times
  COMMENT 'Both events; NULL is no evidence.';

CREATE FUNCTION event_or(a event, b event) RETURNS event
  IMMUTABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS events.infix WITH plus
  COMMENT 'Either event, skipping NULL.';

CREATE FUNCTION provenance_times(VARIADIC events event[]) RETURNS event
  IMMUTABLE STRICT PARALLEL UNSAFE
  CALLS events.connective WITH times
  COMMENT 'All of the events.';

CREATE FUNCTION provenance_plus(events event[]) RETURNS event
  IMMUTABLE STRICT PARALLEL UNSAFE
  CALLS events.connective WITH plus
  COMMENT 'Any of the events.';

CREATE FUNCTION provenance_not(e event) RETURNS event
  IMMUTABLE STRICT PARALLEL UNSAFE
  CALLS events.negate
  COMMENT 'The event that e does not hold.';

CREATE FUNCTION provenance_monus(a event, b event) RETURNS event
  IMMUTABLE STRICT PARALLEL UNSAFE
  CALLS events.monus
  COMMENT 'a and not b.';

CREATE FUNCTION given(e event) RETURNS event
  IMMUTABLE STRICT PARALLEL UNSAFE
  CALLS events.given
  COMMENT 'e, with x = constant read as an observation.';

CREATE FUNCTION random_variable_cond(x random_variable, e event) RETURNS random_variable
  IMMUTABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS events.condition
  COMMENT 'x given e.';

CREATE FUNCTION cond(x random_variable, e event) RETURNS random_variable
  IMMUTABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS events.condition
  COMMENT 'x given e.';

CREATE FUNCTION cond(a event, e event) RETURNS event
  IMMUTABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS events.condition
  COMMENT 'The event a given e.';

CREATE FUNCTION misplaced_condition(x random_variable, e event) RETURNS random_variable
  IMMUTABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS events.misplaced_condition
  COMMENT 'Raises: x | p & q needs brackets around its evidence.';

CREATE OPERATOR & (FUNCTION = event_and, LEFTARG = event, RIGHTARG = event);
CREATE OPERATOR || (FUNCTION = event_or, LEFTARG = event, RIGHTARG = event);
CREATE OPERATOR ! (FUNCTION = provenance_not, RIGHTARG = event);
CREATE OPERATOR | (FUNCTION = given, RIGHTARG = event);
CREATE OPERATOR | (FUNCTION = cond, LEFTARG = random_variable, RIGHTARG = event);
CREATE OPERATOR | (FUNCTION = cond, LEFTARG = event, RIGHTARG = event);
CREATE OPERATOR & (FUNCTION = misplaced_condition, LEFTARG = random_variable, RIGHTARG = event);
CREATE OPERATOR || (FUNCTION = misplaced_condition, LEFTARG = random_variable, RIGHTARG = event);
