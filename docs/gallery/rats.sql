-- Growth curves, with an intercept and a slope for each rat.
-- Table: rats(rat, x, y)
SELECT and_agg(observe(normal(
         normal(normal(0, 100, 'mu_alpha'), flat(0, 'sigma_alpha'), 'alpha[' || rat || ']')
         + normal(normal(0, 100, 'mu_beta'), flat(0, 'sigma_beta'), 'beta[' || rat || ']') * (x - 22),
         flat(0, 'sigma_y')), y))
FROM rats
