-- A river's level as a random walk, seen through noise.
-- Table: nile(t, volume)
WITH RECURSIVE walk AS (
  SELECT 1 AS t, normal(0, sqrt(1e7), 'level[1]') AS level
  UNION ALL
  SELECT t + 1, normal(level, sqrt(1469.1), 'level[' || t + 1 || ']') FROM walk WHERE t < 100
)
SELECT and_agg(observe(normal(level, sqrt(15099)), volume)) FROM walk JOIN nile USING (t)
