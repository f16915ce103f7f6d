-- Children's test scores on their mothers' IQ.
-- Table: kidiq_momiq(kid_score, mom_iq)
SELECT and_agg(observe(normal(flat('beta[1]') + flat('beta[2]') * mom_iq, half_cauchy(2.5, 'sigma')),
                       kid_score))
FROM kidiq_momiq
