-- The chance of a shock, given a dog's earlier avoidances and shocks.
-- Table: dogs(y, n_avoid, n_shock)
SELECT and_agg(observe(bernoulli(sigmoid(normal(0, 100, 'beta[1]')
                                       + normal(0, 100, 'beta[2]') * n_avoid
                                       + normal(0, 100, 'beta[3]') * n_shock)), y))
FROM dogs
