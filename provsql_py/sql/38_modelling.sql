CREATE FUNCTION factor(log_weight random_variable) RETURNS event
  VOLATILE STRICT PARALLEL UNSAFE
  CALLS modelling.factor
  COMMENT 'Evidence that adds log_weight to the log density.';

CREATE FUNCTION multivariate_normal(mean random_variable[], covariance random_variable[]) RETURNS random_variable[]
  VOLATILE STRICT PARALLEL UNSAFE
  CALLS modelling.multivariate_normal
  COMMENT 'Jointly normal variables, given their means and covariance matrix.';

CREATE FUNCTION multivariate_normal(mean random_variable[], covariance random_variable[], name text) RETURNS random_variable[]
  IMMUTABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS modelling.multivariate_normal
  COMMENT 'Jointly normal variables name[1], name[2], ..., given their means and covariance matrix.';

CREATE FUNCTION gaussian_process(x float8[], amplitude random_variable, length random_variable) RETURNS random_variable[]
  VOLATILE STRICT PARALLEL UNSAFE
  CALLS modelling.gaussian_process
  COMMENT 'The values at x of a random function with a squared-exponential covariance.';

CREATE FUNCTION gaussian_process(x float8[], amplitude random_variable, length random_variable, name text) RETURNS random_variable[]
  IMMUTABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS modelling.gaussian_process
  COMMENT 'The values name[1], name[2], ... at x of a random function with a squared-exponential covariance.';
