-- Successes in trials, under a uniform prior.
-- Table: beta_binomial(k, n)
SELECT and_agg(observe(binomial(n, beta(1, 1, 'theta')), k)) FROM beta_binomial
