-- Deaths in twelve hospitals, partially pooled on the logit scale.
-- Table: surgical(hospital, n, r)
SELECT and_agg(observe(binomial(n, sigmoid(
         normal(normal(0, 1000, 'mu'), sqrt(inverse_gamma(0.001, 0.001, 'sigmasq')),
                'b[' || hospital || ']'))), r))
FROM surgical
