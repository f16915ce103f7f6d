-- GARCH(1, 1): each variance follows from the last one and the last shock.
-- Table: garch11(t, y)
WITH RECURSIVE prior AS (
  SELECT flat('mu') AS mu, flat(0, 'alpha0') AS alpha0,
         flat(0, 1, 'alpha1') AS alpha1, flat(0, 1, 'beta1') AS beta1
), step AS (
  SELECT t, y, as_random(0.5) AS sigma FROM garch11 WHERE t = 1
  UNION ALL
  SELECT next.t, next.y, sqrt(alpha0 + alpha1 * (step.y - mu) ^ 2 + beta1 * sigma ^ 2)
  FROM step JOIN garch11 next ON next.t = step.t + 1, prior
)
SELECT (SELECT and_agg(observe(normal(mu, sigma), y)) FROM step) & (beta1 < 1 - alpha1) FROM prior
