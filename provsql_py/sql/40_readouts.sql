CREATE FUNCTION expected(x target, ev event DEFAULT NULL) RETURNS float8
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts.expected
  COMMENT 'The mean of x.';

CREATE FUNCTION variance(x target, ev event DEFAULT NULL) RETURNS float8
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts.variance
  COMMENT 'The variance of x.';

CREATE FUNCTION stddev(x target, ev event DEFAULT NULL) RETURNS float8
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts.stddev
  COMMENT 'The standard deviation of x.';

CREATE FUNCTION moment(x target, k integer, ev event DEFAULT NULL) RETURNS float8
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts.moment
  COMMENT 'The mean of x to the power k.';

CREATE FUNCTION quantile(x target, p float8, ev event DEFAULT NULL) RETURNS float8
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts.quantile
  COMMENT 'The least value that x stays at or under with probability p.';

CREATE FUNCTION probability(e target, ev event DEFAULT NULL) RETURNS float8
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts.probability
  COMMENT 'The probability of e.';

CREATE FUNCTION rv_sample(x target, n bigint, ev event DEFAULT NULL) RETURNS SETOF float8
  VOLATILE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts.sample
  COMMENT 'n draws of x.';

CREATE FUNCTION posterior(x target, ev event DEFAULT NULL) RETURNS random_variable
  VOLATILE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts.posterior
  COMMENT 'The law of x as a new variable; NULL when it has no closed form.';

