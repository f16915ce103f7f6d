-- Whether a household switches wells, by the distance to a safe one.
-- Table: wells(switched, dist)
SELECT and_agg(observe(bernoulli(sigmoid(flat('alpha') + flat('beta') * (dist / 100))), switched))
FROM wells
