-- Lifetimes, of which some had not ended when the study did.
-- Table: weibull_censored(x, t, died)
SELECT and_agg(CASE WHEN died THEN observe(lifetime, t) ELSE lifetime > t END)
FROM (SELECT t, died,
             weibull(gamma(2, 1, 'shape'), exp(normal(0, 5, 'a') + normal(0, 5, 'b') * x)) AS lifetime
      FROM weibull_censored) patients
