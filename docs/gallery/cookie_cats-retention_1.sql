-- An A/B test: players who come back after one day.
-- Table: cookie_cats(version, players, retention_1)
SELECT and_agg(observe(binomial(players, beta(1, 1, 'p[' || version || ']')), retention_1))
FROM cookie_cats
