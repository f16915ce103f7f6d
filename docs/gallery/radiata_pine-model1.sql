-- The strength of pine on its density, with priors that scale with the precision tau.
-- Table: radiata_pine(y, x)
SELECT and_agg(observe(normal(normal(3000, 1 / sqrt(0.06 * tau), 'alpha')
                              + normal(185, 1 / sqrt(6 * tau), 'beta') * centred, 1 / sqrt(tau)), y))
FROM (SELECT y, x - avg(x) OVER () AS centred FROM radiata_pine) trees,
     (SELECT gamma(3, 180000, 'tau') AS tau) prior
