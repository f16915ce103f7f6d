-- A mixture of two normals. The order of the means tells the components apart.
-- Table: low_dim_gauss_mix(y)
SELECT and_agg(observe(mixture(beta(5, 5, 'theta'),
                               normal(normal(0, 2, 'mu[1]'), half_normal(2, 'sigma[1]')),
                               normal(normal(0, 2, 'mu[2]'), half_normal(2, 'sigma[2]'))), y))
       & (normal(0, 2, 'mu[1]') < normal(0, 2, 'mu[2]'))
FROM low_dim_gauss_mix
