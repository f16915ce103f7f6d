CREATE TYPE rv_interval AS (lo float8, hi float8);
COMMENT ON TYPE rv_interval IS 'A closed interval.';

CREATE FUNCTION support(x target, ev event DEFAULT NULL) RETURNS rv_interval
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts_shapes.support
  COMMENT 'An interval outside which x has no probability.';

CREATE FUNCTION entropy(x target, ev event DEFAULT NULL) RETURNS float8
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts_shapes.entropy
  COMMENT 'The entropy of x in nats; differential if x is continuous.';

CREATE FUNCTION rv_sample(x target, n bigint, ev event DEFAULT NULL) RETURNS SETOF float8
  VOLATILE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts_shapes.sample
  COMMENT 'n draws of x.';

CREATE FUNCTION posterior(x target, ev event DEFAULT NULL) RETURNS random_variable
  VOLATILE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts_shapes.posterior
  COMMENT 'The law of x as a new variable; NULL when it has no closed form.';

CREATE FUNCTION plot(x target, ev event DEFAULT NULL) RETURNS text
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts_shapes.plot
  COMMENT 'A histogram of x as text.';

-- Each of these may skip its optional number. PostgreSQL sends NULL and untyped parameters in that
-- place to the text form, which tells a number from an evidence.

CREATE FUNCTION credible_interval(x target, mass float8 DEFAULT 0.95, ev event DEFAULT NULL) RETURNS rv_interval
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts_shapes.interval WITH central
  COMMENT 'The interval that holds this mass of x, with equal tails.';

CREATE FUNCTION credible_interval(x target, evidence event) RETURNS rv_interval
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts_shapes.interval WITH central
  COMMENT 'The interval that holds this mass of x, with equal tails.';

CREATE FUNCTION credible_interval(x target, untyped text) RETURNS rv_interval
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts_shapes.interval WITH central
  COMMENT 'The interval that holds this mass of x, with equal tails.';

CREATE FUNCTION hdi(x target, mass float8 DEFAULT 0.95, ev event DEFAULT NULL) RETURNS rv_interval
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts_shapes.interval WITH shortest
  COMMENT 'The shortest interval that holds this mass of x.';

CREATE FUNCTION hdi(x target, evidence event) RETURNS rv_interval
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts_shapes.interval WITH shortest
  COMMENT 'The shortest interval that holds this mass of x.';

CREATE FUNCTION hdi(x target, untyped text) RETURNS rv_interval
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts_shapes.interval WITH shortest
  COMMENT 'The shortest interval that holds this mass of x.';

CREATE FUNCTION rv_histogram(x target, bins bigint DEFAULT 30, ev event DEFAULT NULL) RETURNS jsonb
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts_shapes.picture WITH histogram
  COMMENT 'Bins of x: bin_lo, bin_hi, and their probability as count.';

CREATE FUNCTION rv_histogram(x target, evidence event) RETURNS jsonb
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts_shapes.picture WITH histogram
  COMMENT 'Bins of x: bin_lo, bin_hi, and their probability as count.';

CREATE FUNCTION rv_histogram(x target, untyped text) RETURNS jsonb
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts_shapes.picture WITH histogram
  COMMENT 'Bins of x: bin_lo, bin_hi, and their probability as count.';

CREATE FUNCTION rv_analytical_curves(x target, samples bigint DEFAULT 100, ev event DEFAULT NULL) RETURNS jsonb
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts_shapes.picture WITH curves
  COMMENT 'The density, distribution function and atoms of x, as points.';

CREATE FUNCTION rv_analytical_curves(x target, evidence event) RETURNS jsonb
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts_shapes.picture WITH curves
  COMMENT 'The density, distribution function and atoms of x, as points.';

CREATE FUNCTION rv_analytical_curves(x target, untyped text) RETURNS jsonb
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts_shapes.picture WITH curves
  COMMENT 'The density, distribution function and atoms of x, as points.';
