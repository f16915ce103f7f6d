-- ARMA(1, 1): each prediction corrects for the error of the one before.
-- Table: arma11(t, y)
WITH RECURSIVE prior AS (
  SELECT normal(0, 10, 'mu') AS mu, normal(0, 2, 'phi') AS phi, normal(0, 2, 'theta') AS theta
), step AS (
  SELECT t, y, mu + phi * mu AS prediction FROM arma11, prior WHERE t = 1
  UNION ALL
  SELECT next.t, next.y, mu + phi * step.y + theta * (step.y - prediction)
  FROM step JOIN arma11 next ON next.t = step.t + 1, prior
)
SELECT and_agg(observe(normal(prediction, half_cauchy(2.5, 'sigma')), y)) FROM step
