-- The state is a handle to rows that Python folds as they come. A final function gives the handle
-- up, which a window cannot allow, so windows use the moving form, whose state is an array.

CREATE FUNCTION _fold(handle _checked_bytes, x random_variable) RETURNS _checked_bytes
  VOLATILE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS aggregates.step
  COMMENT 'Adds a row to an aggregate.';

CREATE FUNCTION _fold(handle _checked_bytes, x event) RETURNS _checked_bytes
  VOLATILE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS aggregates.step
  COMMENT 'Adds a row to an aggregate.';

CREATE FUNCTION _fold(handle _checked_bytes, x random_variable, y random_variable) RETURNS _checked_bytes
  VOLATILE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS aggregates.step_pair
  COMMENT 'Adds a row to an aggregate.';

CREATE FUNCTION _append(state text[], x random_variable) RETURNS text[]
  LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN array_append(state, x::text);
CREATE FUNCTION _append(state text[], x event) RETURNS text[]
  LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN array_append(state, x::text);
CREATE FUNCTION _append(state text[], x random_variable, y random_variable) RETURNS text[]
  LANGUAGE sql IMMUTABLE PARALLEL SAFE
  RETURN array_append(state, 'vector(' || x::text || ',' || y::text || ')');

-- A row leaves a frame from its front.
CREATE FUNCTION _drop_first(state text[], x random_variable) RETURNS text[]
  LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN state[2:];
CREATE FUNCTION _drop_first(state text[], x event) RETURNS text[]
  LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN state[2:];
CREATE FUNCTION _drop_first(state text[], x random_variable, y random_variable) RETURNS text[]
  LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN state[2:];

-- A long frame is kept in blocks: see pg/windows.py.
CREATE FUNCTION _pack(state text[], op text) RETURNS text[]
  VOLATILE STRICT PARALLEL UNSAFE
  CALLS windows.pack
  COMMENT 'Folds the last rows of a frame into a block.';
CREATE FUNCTION _unpack(state text[], op text) RETURNS text[]
  VOLATILE STRICT PARALLEL UNSAFE
  CALLS windows.unpack
  COMMENT 'Takes the first rows of a frame out of their block.';
CREATE FUNCTION _with_room(state text[], op text) RETURNS text[]
  LANGUAGE sql VOLATILE PARALLEL UNSAFE
  RETURN CASE WHEN cardinality(state) >= 64 THEN _pack(state, op) ELSE state END;
CREATE FUNCTION _with_loose_front(state text[], op text) RETURNS text[]
  LANGUAGE sql VOLATILE PARALLEL UNSAFE
  RETURN CASE WHEN starts_with(state[1], '=') THEN _unpack(state, op) ELSE state END;

@aggregates@
