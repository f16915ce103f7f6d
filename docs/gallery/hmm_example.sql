-- A hidden Markov chain with two states. thetaJ[1] is the chance of going from state J to state 1.
-- Table: hmm_example(t, y)
WITH RECURSIVE prior AS (
  SELECT uniform(0, 1, 'theta1[1]') AS stay, uniform(0, 1, 'theta2[1]') AS come_back,
         normal(3, 1, 'mu[1]') AS mu1, normal(10, 1, 'mu[2]') AS mu2
), step AS (
  SELECT t, y, bernoulli(0.5, 'in_first[1]') AS in_first FROM hmm_example WHERE t = 1
  UNION ALL
  SELECT next.t, next.y,
         bernoulli(if_then_else(in_first = 1, stay, come_back), 'in_first[' || next.t || ']')
  FROM step JOIN hmm_example next ON next.t = step.t + 1, prior
)
SELECT (SELECT and_agg(observe(normal(if_then_else(in_first = 1, mu1, mu2), 1), y)) FROM step)
       & (mu1 > 0) & (mu1 < mu2)
FROM prior
