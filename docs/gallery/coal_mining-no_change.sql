-- Yearly disasters at one rate.
-- Table: coal_mining(count)
SELECT and_agg(observe(poisson(exponential(1, 'rate')), count)) FROM coal_mining
