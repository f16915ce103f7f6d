-- Extra sleep with a standardised effect delta of either sign.
-- Table: sleep_ttest(y)
SELECT and_agg(observe(normal(cauchy(0, 1 / sqrt(2), 'delta') * sqrt(sigma2), sqrt(sigma2)), y))
FROM sleep_ttest, (SELECT named(exp(flat('log_sigma2')), 'sigma2') AS sigma2) prior
