-- A regression without an intercept, on unscaled covariates.
-- Table: sblri_blr(y, x1, x2, x3, x4, x5)
SELECT and_agg(observe(normal(dot(beta, ARRAY[x1, x2, x3, x4, x5]), half_normal(10, 'sigma')), y))
FROM sblri_blr,
     (SELECT array_agg(normal(0, 10, 'beta[' || k || ']') ORDER BY k) AS beta
      FROM generate_series(1, 5) k) coefficients
