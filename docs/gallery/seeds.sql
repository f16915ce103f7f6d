-- Germination in a two by two design, with a random effect for each plate.
-- Table: seeds(plate, germinated, total, x1, x2)
SELECT and_agg(observe(binomial(total, sigmoid(
         normal(0, 1000, 'alpha0') + normal(0, 1000, 'alpha1') * x1 + normal(0, 1000, 'alpha2') * x2
         + normal(0, 1000, 'alpha12') * (x1 * x2)
         + normal(0, 1 / sqrt(gamma(0.001, 0.001, 'tau')), 'b[' || plate || ']'))), germinated))
FROM seeds
