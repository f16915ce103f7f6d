-- An autoregression of order 5.
-- Table: ark(y, lag1, lag2, lag3, lag4, lag5)
SELECT and_agg(observe(normal(normal(0, 10, 'alpha') + dot(beta, ARRAY[lag1, lag2, lag3, lag4, lag5]),
                              half_cauchy(2.5, 'sigma')), y))
FROM ark,
     (SELECT array_agg(normal(0, 10, 'beta[' || k || ']') ORDER BY k) AS beta
      FROM generate_series(1, 5) k) coefficients
