-- Extra sleep with no effect. A flat prior on its logarithm gives sigma2 the density 1/sigma2.
-- Table: sleep_ttest(y)
SELECT and_agg(observe(normal(0, sqrt(named(exp(flat('log_sigma2')), 'sigma2'))), y)) FROM sleep_ttest
