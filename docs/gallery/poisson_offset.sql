-- Counts over unequal exposures.
-- Table: poisson_offset(x, exposure, y)
SELECT and_agg(observe(poisson(exposure * exp(normal(0, 5, 'a') + normal(0, 5, 'b') * x)), y))
FROM poisson_offset
