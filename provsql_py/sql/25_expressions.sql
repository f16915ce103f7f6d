-- Operators on two random variables are generated, with forms that take a double on either side.
@operators@

@functions@

CREATE OPERATOR - (FUNCTION = rv_neg, RIGHTARG = random_variable);

CREATE FUNCTION pow(x random_variable, y random_variable) RETURNS random_variable
  LANGUAGE sql IMMUTABLE STRICT PARALLEL UNSAFE RETURN rv_pow(x, y);
COMMENT ON FUNCTION pow(random_variable, random_variable) IS 'x raised to y.';

CREATE FUNCTION power(x random_variable, y random_variable) RETURNS random_variable
  LANGUAGE sql IMMUTABLE STRICT PARALLEL UNSAFE RETURN rv_pow(x, y);
COMMENT ON FUNCTION power(random_variable, random_variable) IS 'x raised to y.';

CREATE FUNCTION "greatest"(VARIADIC x random_variable[]) RETURNS random_variable
  IMMUTABLE STRICT PARALLEL UNSAFE
  CALLS expressions.extreme WITH greatest
  COMMENT 'The largest argument, skipping NULLs.';

CREATE FUNCTION "least"(VARIADIC x random_variable[]) RETURNS random_variable
  IMMUTABLE STRICT PARALLEL UNSAFE
  CALLS expressions.extreme WITH least
  COMMENT 'The smallest argument, skipping NULLs.';

CREATE FUNCTION dot(coefficients random_variable[], covariates float8[]) RETURNS random_variable
  IMMUTABLE STRICT PARALLEL UNSAFE
  CALLS expressions.dot
  COMMENT 'The sum of each coefficient times its covariate.';

CREATE FUNCTION if_then_else(condition event, x random_variable, y random_variable) RETURNS random_variable
  IMMUTABLE STRICT PARALLEL UNSAFE
  CALLS expressions.if_then_else
  COMMENT 'x where the event holds, and y where it does not.';
