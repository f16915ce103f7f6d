-- The same walk, with the sizes of its steps and of the noise unknown.
-- Table: nile(t, volume)
WITH RECURSIVE walk AS (
  SELECT 1 AS t, normal(0, sqrt(1e7), 'level[1]') AS level
  UNION ALL
  SELECT t + 1, normal(level, half_normal(200, 'sigma_level'), 'level[' || t + 1 || ']')
  FROM walk WHERE t < 100
)
SELECT and_agg(observe(normal(level, half_normal(200, 'sigma_obs')), volume))
FROM walk JOIN nile USING (t)
