-- A constructor without a name makes a new variable at each call, so it is VOLATILE. With a name
-- it is IMMUTABLE. The plain families' are generated from the registry, at the next line.
@family_constructors@

CREATE FUNCTION flat(lo random_variable DEFAULT '-inf', hi random_variable DEFAULT 'inf') RETURNS random_variable
  VOLATILE STRICT PARALLEL UNSAFE
  CALLS structured.flat
  COMMENT 'Density 1 on the range; improper when unbounded.';

CREATE FUNCTION flat(lo random_variable, hi random_variable, name text) RETURNS random_variable
  IMMUTABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS structured.flat
  COMMENT 'Density 1 on the range; improper when unbounded.';

CREATE FUNCTION flat(name text) RETURNS random_variable
  IMMUTABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS structured.flat_everywhere
  COMMENT 'Density 1 on the range; improper when unbounded.';

CREATE FUNCTION flat(lo random_variable, name text) RETURNS random_variable
  IMMUTABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS structured.flat_above
  COMMENT 'Density 1 on the range; improper when unbounded.';

CREATE FUNCTION categorical(probs float8[], outcomes float8[]) RETURNS random_variable
  VOLATILE STRICT PARALLEL UNSAFE
  CALLS structured.categorical
  COMMENT 'Each outcome with its probability.';

CREATE FUNCTION categorical(probs float8[], outcomes float8[], name text) RETURNS random_variable
  IMMUTABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS structured.categorical
  COMMENT 'Each outcome with its probability.';

CREATE FUNCTION categorical(probs random_variable[], outcomes float8[]) RETURNS random_variable
  VOLATILE STRICT PARALLEL UNSAFE
  CALLS structured.categorical_of_variables
  COMMENT 'Each outcome with its probability.';

CREATE FUNCTION categorical(probs random_variable[], outcomes float8[], name text) RETURNS random_variable
  IMMUTABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS structured.categorical_of_variables
  COMMENT 'Each outcome with its probability.';

CREATE FUNCTION categorical_from_log_pmf(outcomes float8[], log_pmf float8[]) RETURNS random_variable
  VOLATILE STRICT PARALLEL UNSAFE
  CALLS structured.categorical_from_log_pmf
  COMMENT 'Each outcome with its unnormalised log probability.';

CREATE FUNCTION categorical_from_log_pmf(outcomes float8[], log_pmf float8[], name text) RETURNS random_variable
  IMMUTABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS structured.categorical_from_log_pmf
  COMMENT 'Each outcome with its unnormalised log probability.';

CREATE FUNCTION empirical_samples(samples float8[]) RETURNS random_variable
  VOLATILE STRICT PARALLEL UNSAFE
  CALLS structured.empirical_samples
  COMMENT 'Each sample with equal probability.';

CREATE FUNCTION empirical_samples(samples float8[], name text) RETURNS random_variable
  IMMUTABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS structured.empirical_samples
  COMMENT 'Each sample with equal probability.';

CREATE FUNCTION empirical_cdf(grid float8[], cdf float8[]) RETURNS random_variable
  VOLATILE STRICT PARALLEL UNSAFE
  CALLS structured.empirical_cdf
  COMMENT 'The law with this piecewise-linear distribution function.';

CREATE FUNCTION empirical_cdf(grid float8[], cdf float8[], name text) RETURNS random_variable
  IMMUTABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS structured.empirical_cdf
  COMMENT 'The law with this piecewise-linear distribution function.';

CREATE FUNCTION gmm(weights float8[], means float8[], stddevs float8[]) RETURNS random_variable
  VOLATILE STRICT PARALLEL UNSAFE
  CALLS structured.gmm
  COMMENT 'A mixture of normals.';

CREATE FUNCTION gmm(weights float8[], means float8[], stddevs float8[], name text) RETURNS random_variable
  IMMUTABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS structured.gmm
  COMMENT 'A mixture of normals.';

CREATE FUNCTION mixture(p target, x random_variable, y random_variable) RETURNS random_variable
  VOLATILE STRICT PARALLEL UNSAFE
  CALLS structured.mixture
  COMMENT 'x when p, else y; p is an event, or the probability of a new coin.';

CREATE FUNCTION mixture(p target, x random_variable, y random_variable, name text) RETURNS random_variable
  IMMUTABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS structured.mixture
  COMMENT 'x when p, else y; p is an event, or the probability of a new coin.';

CREATE FUNCTION truncated(x random_variable, lo random_variable, hi random_variable) RETURNS random_variable
  VOLATILE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS structured.truncated
  COMMENT 'The law of x restricted to [lo, hi]; NULL is no bound.';

CREATE FUNCTION truncated(x random_variable, lo random_variable, hi random_variable, name text) RETURNS random_variable
  IMMUTABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS structured.truncated
  COMMENT 'The law of x restricted to [lo, hi]; NULL is no bound.';

CREATE FUNCTION dirichlet(alpha float8[]) RETURNS random_variable[]
  VOLATILE STRICT PARALLEL UNSAFE
  CALLS structured.dirichlet
  COMMENT 'Shares that sum to 1.';

CREATE FUNCTION dirichlet(alpha float8[], name text) RETURNS random_variable[]
  IMMUTABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS structured.dirichlet
  COMMENT 'Shares that sum to 1.';

CREATE FUNCTION named(x random_variable, name text) RETURNS random_variable
  IMMUTABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS structured.named
  COMMENT 'x under a name, so that summary() lists it.';

-- An array of any other numbers, or an untyped one, casts equally well to both forms of categorical.
DO $$
DECLARE
  type text;
BEGIN
  FOREACH type IN ARRAY '{numeric[], real[], smallint[], integer[], bigint[], text}'::text[] LOOP
    EXECUTE format($sql$
      CREATE FUNCTION categorical(probs %1$s, outcomes float8[]) RETURNS random_variable
        LANGUAGE sql VOLATILE STRICT PARALLEL UNSAFE
        RETURN categorical(probs::%2$s, outcomes);
      CREATE FUNCTION categorical(probs %1$s, outcomes float8[], name text) RETURNS random_variable
        LANGUAGE sql STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
        RETURN categorical(probs::%2$s, outcomes, name);
      COMMENT ON FUNCTION categorical(%1$s, float8[]) IS 'Each outcome with its probability.';
      COMMENT ON FUNCTION categorical(%1$s, float8[], text) IS 'Each outcome with its probability.';
    $sql$, type, CASE type WHEN 'text' THEN 'random_variable[]' ELSE 'float8[]' END);
  END LOOP;
END $$;
