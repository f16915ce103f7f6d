-- Logistic regression with an intercept for each of many groups.
-- Table: random_intercepts(g, x, y)
SELECT and_agg(observe(bernoulli(sigmoid(
         normal(normal(0, 5, 'a'), half_normal(2, 'tau'), 'intercept[' || g || ']')
         + normal(0, 5, 'b') * x)), y))
FROM random_intercepts
