-- Log earnings on height, with flat priors.
-- Table: earnings_logearn_height(earn, height)
SELECT and_agg(observe(normal(flat('beta[1]') + flat('beta[2]') * height, flat(0, 'sigma')), ln(earn)))
FROM earnings_logearn_height
