-- Tumour rates drawn from a beta law with mean phi and concentration kappa.
-- Table: rat_tumours(id, y, n)
SELECT and_agg(observe(binomial(n, beta(phi * kappa, (1 - phi) * kappa, 'theta[' || id || ']')), y))
FROM rat_tumours, (SELECT uniform(0, 1, 'phi') AS phi, pareto(1, 1.5, 'kappa') AS kappa) prior
