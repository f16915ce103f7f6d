-- A NULL target gives NULL, and a NULL evidence is no evidence.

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

CREATE FUNCTION moment(x target, k bigint, ev event DEFAULT NULL) RETURNS float8
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts.moment
  COMMENT 'The mean of x to the power k.';

CREATE FUNCTION central_moment(x target, k bigint, ev event DEFAULT NULL) RETURNS float8
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts.central_moment
  COMMENT 'The mean of (x - its mean) to the power k.';

CREATE FUNCTION rv_moment(x target, k bigint, central boolean, ev event DEFAULT NULL) RETURNS float8
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts.any_moment
  COMMENT 'moment, or central_moment if central.';

CREATE FUNCTION quantile(x target, p float8, ev event DEFAULT NULL) RETURNS float8
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts.quantile
  COMMENT 'The least value that x stays at or under with probability p.';

CREATE FUNCTION cdf(x target, value float8, ev event DEFAULT NULL) RETURNS float8
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts.cdf
  COMMENT 'The probability that x is at most the value.';

CREATE FUNCTION log_probability(e target, ev event DEFAULT NULL) RETURNS float8
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts.log_probability
  COMMENT 'The natural logarithm of the probability of e.';

CREATE FUNCTION probability(e target, ev event DEFAULT NULL) RETURNS float8
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts.probability
  COMMENT 'The probability of e.';

CREATE FUNCTION probability(e target, method text, arguments text DEFAULT NULL) RETURNS float8
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts.probability_by
  COMMENT 'The probability of e, in the form that ProvSQL scripts use.';

CREATE FUNCTION probability_evaluate(e target, ev event DEFAULT NULL) RETURNS float8
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts.probability
  COMMENT 'The probability of e.';

CREATE FUNCTION probability_evaluate(e target, method text, arguments text DEFAULT NULL) RETURNS float8
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts.probability_by
  COMMENT 'The probability of e, in the form that ProvSQL scripts use.';

CREATE FUNCTION covariance(x target, y target, ev event DEFAULT NULL) RETURNS float8
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts_pairs.covariance
  COMMENT 'The covariance of x and y.';

CREATE FUNCTION correlation(x target, y target, ev event DEFAULT NULL) RETURNS float8
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts_pairs.correlation
  COMMENT 'The correlation of x and y; NULL if either is constant.';

CREATE FUNCTION mutual_information(x target, y target, ev event DEFAULT NULL) RETURNS float8
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts_pairs.mutual_information
  COMMENT 'The mutual information of x and y, in nats.';

CREATE FUNCTION kl(p target, q target, ev event DEFAULT NULL) RETURNS float8
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts_pairs.kl
  COMMENT 'The Kullback-Leibler divergence of the law of p from that of q, in nats.';

CREATE FUNCTION probability_best(arms random_variable[], ev event DEFAULT NULL) RETURNS float8[]
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts_pairs.race WITH probability_best
  COMMENT 'For each arm, the probability that it is the largest.';

CREATE FUNCTION expected_loss(arms random_variable[], ev event DEFAULT NULL) RETURNS float8[]
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts_pairs.race WITH expected_loss
  COMMENT 'For each arm, the mean of what it falls short of the largest.';
