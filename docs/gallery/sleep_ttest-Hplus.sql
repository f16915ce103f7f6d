-- Extra sleep with a positive standardised effect delta.
-- Table: sleep_ttest(y)
SELECT and_agg(observe(normal(half_cauchy(1 / sqrt(2), 'delta') * sqrt(sigma2), sqrt(sigma2)), y))
FROM sleep_ttest, (SELECT named(exp(flat('log_sigma2')), 'sigma2') AS sigma2) prior
