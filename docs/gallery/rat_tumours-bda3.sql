-- Tumour rates in 71 experiments, under the improper prior (a + b)^(-5/2).
-- Table: rat_tumours(id, y, n)
SELECT (SELECT and_agg(observe(binomial(n, beta(a, b, 'theta[' || id || ']')), y)) FROM rat_tumours)
       & factor(-2.5 * ln(a + b))
FROM (SELECT flat(0, 'a') AS a, flat(0, 'b') AS b) prior
