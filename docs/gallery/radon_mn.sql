-- Radon in houses, with an intercept for each county.
-- Table: radon_mn(county_idx, floor_measure, log_uppm, log_radon)
SELECT and_agg(observe(normal(normal(normal(0, 10, 'mu_alpha'), half_normal(1, 'sigma_alpha'),
                                     'alpha[' || county_idx || ']')
                              + normal(0, 10, 'beta[1]') * log_uppm
                              + normal(0, 10, 'beta[2]') * floor_measure,
                              half_normal(1, 'sigma_y')), log_radon))
FROM radon_mn
