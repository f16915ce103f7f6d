-- One batting average for all players.
-- Table: efron_morris(at_bats, hits)
SELECT and_agg(observe(binomial(at_bats, uniform(0, 1, 'phi')), hits)) FROM efron_morris
