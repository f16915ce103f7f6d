-- Coaching effects in eight schools, each with a known standard error.
-- Table: eight_schools_noncentered(school, y, sigma)
SELECT and_agg(observe(normal(normal(normal(0, 5, 'mu'), half_cauchy(5, 'tau'), 'theta[' || school || ']'),
                              sigma), y))
FROM eight_schools_noncentered
