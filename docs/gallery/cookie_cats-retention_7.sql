-- An A/B test: players who come back after seven days.
-- Table: cookie_cats(version, players, retention_7)
SELECT and_agg(observe(binomial(players, beta(1, 1, 'p[' || version || ']')), retention_7))
FROM cookie_cats
