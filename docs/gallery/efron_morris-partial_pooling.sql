-- Batting averages drawn from a beta law with mean phi and concentration kappa.
-- Table: efron_morris(id, at_bats, hits)
SELECT and_agg(observe(binomial(at_bats, beta(phi * kappa, (1 - phi) * kappa, 'theta[' || id || ']')), hits))
FROM efron_morris, (SELECT uniform(0, 1, 'phi') AS phi, pareto(1, 1.5, 'kappa') AS kappa) prior
