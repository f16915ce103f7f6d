-- Yearly disasters, at a rate that changes once, in the year s.
-- Table: coal_mining(year, count)
SELECT and_agg(observe(poisson(if_then_else(year < discrete_uniform(1852, 1962, 's'),
                                            exponential(1, 'early'), exponential(1, 'late'))), count))
FROM coal_mining
