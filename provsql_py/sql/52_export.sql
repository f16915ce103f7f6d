CREATE FUNCTION self_contained(x random_variable) RETURNS random_variable
  STABLE STRICT PARALLEL UNSAFE
  CALLS export.self_contained
  COMMENT 'x with what it keeps in the circuit table written out, so that another database can read it.';

CREATE FUNCTION self_contained(x event) RETURNS event
  STABLE STRICT PARALLEL UNSAFE
  CALLS export.self_contained
  COMMENT 'x with what it keeps in the circuit table written out, so that another database can read it.';

CREATE FUNCTION _check_value(value text, type text) RETURNS void
  STABLE STRICT PARALLEL UNSAFE
  CALLS export.check
  COMMENT 'Raises unless the text is a value of the type, which the input functions cannot tell.';

CREATE FUNCTION chains(ev event) RETURNS TABLE (name text, chain integer, draws float8[])
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS chains.chains
  COMMENT 'The Markov chains of each named variable; no rows unless a sampler ran chains.';
