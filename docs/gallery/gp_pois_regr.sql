-- Counts whose log rate is a Gaussian process.
-- Table: gp_pois_regr(i, x, k)
SELECT and_agg(observe(poisson(exp(f[i])), k))
FROM gp_pois_regr,
     (SELECT gaussian_process(array_agg(x ORDER BY i), half_normal(2, 'alpha'), gamma(25, 4, 'rho'), 'f') AS f
      FROM gp_pois_regr) process
