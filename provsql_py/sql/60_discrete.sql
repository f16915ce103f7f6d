-- Finite discrete models. A model is its JSON or a handle, which is a small jsonb too, so that
-- untyped literals and driver parameters have only one function to resolve to.
-- NULL evidence is no evidence, and NULL queries ask about every variable.

CREATE FUNCTION discrete_model(model jsonb) RETURNS jsonb
  VOLATILE STRICT PARALLEL UNSAFE
  CALLS discrete.handle
  COMMENT 'Checks and stores a finite discrete model, and returns a small handle to use in its place.';

CREATE FUNCTION discrete_model_from_bif(bif text) RETURNS jsonb
  IMMUTABLE STRICT PARALLEL UNSAFE
  CALLS discrete.from_bif
  COMMENT 'The finite discrete model of a Bayesian network in the Bayesian Interchange Format.';

CREATE FUNCTION discrete_posterior(model jsonb, evidence jsonb DEFAULT '{}', queries jsonb DEFAULT NULL)
  RETURNS jsonb
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS discrete.posterior
  COMMENT 'A report of the exact marginals of the queried variables, and of the probability of the evidence.';

-- PL/Python hands over three arrays in half the time that it takes for their rows.
CREATE TYPE _discrete_columns AS (variables text[], states text[], probabilities float8[]);

CREATE FUNCTION _discrete_marginals(model jsonb, evidence jsonb, queries jsonb)
  RETURNS _discrete_columns
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS discrete.marginals
  COMMENT 'The columns of discrete_marginals.';

CREATE FUNCTION discrete_marginals(model jsonb, evidence jsonb DEFAULT '{}', queries jsonb DEFAULT NULL)
  RETURNS TABLE (variable text, state text, probability float8)
  LANGUAGE sql STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
BEGIN ATOMIC
  SELECT unnest(variables), unnest(states), unnest(probabilities)
  FROM _discrete_marginals(model, evidence, queries);
END;
COMMENT ON FUNCTION discrete_marginals(jsonb, jsonb, jsonb) IS
  'The exact probability of each state of each queried variable, given the evidence.';

CREATE FUNCTION discrete_map(model jsonb, evidence jsonb DEFAULT '{}') RETURNS jsonb
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS discrete.most_probable
  COMMENT 'A report of the most probable joint assignment, given the evidence.';

CREATE FUNCTION discrete_log_evidence(model jsonb, evidence jsonb) RETURNS float8
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS discrete.log_evidence
  COMMENT 'The log of the probability of the evidence in a finite discrete model; -Infinity if it is impossible.';
