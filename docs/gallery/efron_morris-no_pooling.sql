-- An unrelated batting average for each player.
-- Table: efron_morris(id, at_bats, hits)
SELECT and_agg(observe(binomial(at_bats, uniform(0, 1, 'theta[' || id || ']')), hits)) FROM efron_morris
