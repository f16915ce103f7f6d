-- A hidden Markov chain with two states. thetaJ[K] is the chance of going from state J to state K.
-- Table: hmm_example(t, y)
WITH RECURSIVE prior AS (
  SELECT dirichlet(ARRAY[1, 1], 'theta1') AS theta1, dirichlet(ARRAY[1, 1], 'theta2') AS theta2,
         normal(3, 1, 'mu[1]') AS mu1, normal(10, 1, 'mu[2]') AS mu2
), step AS (
  SELECT t, y, bernoulli(0.5, 'in_second[1]') AS in_second FROM hmm_example WHERE t = 1
  UNION ALL
  SELECT next.t, next.y,
         bernoulli(if_then_else(in_second = 1, theta2[2], theta1[2]), 'in_second[' || next.t || ']')
  FROM step JOIN hmm_example next ON next.t = step.t + 1, prior
)
SELECT (SELECT and_agg(observe(normal(if_then_else(in_second = 1, mu2, mu1), 1), y)) FROM step)
       & (mu1 > 0) & (mu1 < mu2)
FROM prior
