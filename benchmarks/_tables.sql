-- What the survey of functions reads, in the first schema of the search path. The setting
-- survey.rows scales every table, array and model. The values depend on it too, so that no size finds
-- another's answers in a cache.
CREATE TABLE plain AS
SELECT id, 0.5 + 0.4 * sin(id + n) AS w, 3 + (id + n) % 7 AS k, cos(7 * id) > 0 AS yes,
       'v' || id AS label, n
FROM CAST(current_setting('survey.rows') AS integer) n, generate_series(1, n) id;

CREATE TABLE items AS
SELECT *, x > 1 AS e, y < 2 AS f, ARRAY[x, y, x] AS xs, ARRAY[w / 2, 0.5, 0.5 - w / 2] AS ws,
       yes::event AS sure, event_token(x > 1) AS token, rv_token(x) AS x_token,
       proposal_random_walk(w) AS walk
FROM (SELECT *, gamma(k, 2, 'x' || id) AS x, normal(w, 1, 'y' || id) AS y FROM plain) drawn;
CREATE TABLE few AS SELECT * FROM items WHERE id <= n / 100;

CREATE TABLE stored AS
SELECT 10 * id + copy AS id, y AS x, y::text AS label FROM items, generate_series(0, 9) copy;
CREATE TABLE inserted (LIKE stored);

CREATE TABLE arrays AS
SELECT array_agg(1.0::float8 / n) AS shares, array_agg(w) AS ws, array_agg(id::float8 / n) AS grid,
       array_agg(y) AS xs, array_agg(e) AS es, sum(y) AS total, or_agg(x > 20) AS any_large,
       array_agg(id::float8) FILTER (WHERE id <= sqrt(n) / 2) AS places,
       array_agg(y) FILTER (WHERE id <= sqrt(n) / 2) AS means,
       ARRAY(SELECT array_agg(as_random(0.5 ^ abs(i.id - j.id)) ORDER BY j.id) FROM plain i, plain j
             WHERE i.id <= sqrt(i.n) / 2 AND j.id <= sqrt(j.n) / 2 GROUP BY i.id ORDER BY i.id) AS matrix
FROM items;

CREATE TABLE arms AS
SELECT array_agg(rate) AS rates, and_agg(observe(binomial(1000, rate), 100 + k)) AS ev
FROM (SELECT k, beta(1, 1, label) AS rate FROM plain WHERE id <= greatest(2, n / 200)) arm;

-- A model for each kind of route, and a rival of it.
CREATE VIEW priors AS
SELECT *, normal(0, 3, 'a') AS a, normal(0, 3, 'b') AS b, half_normal(2, 's') AS s FROM plain;
CREATE TABLE conjugate AS
SELECT a, b, n, and_agg(observe(normal(CASE WHEN yes THEN a ELSE b END, 1), w)) AS ev,
       and_agg(observe(normal(a, 1), w)) AS rival
FROM priors GROUP BY a, b, n;
CREATE TABLE quadrature AS
SELECT a, b, n, and_agg(observe(normal(a + b * w, s), cos(7 * id))) AS ev,
       and_agg(observe(normal(a, s), cos(7 * id))) AS rival
FROM priors GROUP BY a, b, n;
CREATE TABLE sampled AS
SELECT a, b, n, and_agg(observe(bernoulli(sigmoid(a + b * w + slopes)), yes)) AS ev,
       and_agg(observe(bernoulli(sigmoid(a + slopes)), yes)) AS rival
FROM priors, dot(ARRAY[normal(0, 3, 'c'), normal(0, 3, 'd'), normal(0, 3, 'e'), normal(0, 3, 'f')],
                 ARRAY[sin(2 * id), sin(3 * id), sin(4 * id), sin(5 * id)]) slopes
GROUP BY a, b, n;
CREATE TABLE counts AS
SELECT and_agg(observe(poisson(gamma(2, 1, 'rate')), k)) AS ev,
       gamma(sum(k) / 2, count(*) / 2) AS near, 5 / sqrt(count(*)) AS step
FROM plain;
CREATE FUNCTION propose(site jsonb) RETURNS jsonb RETURN NULL::jsonb;

-- A Bayesian network in which each variable has the two before it as parents.
CREATE TABLE network AS
SELECT bif, model, discrete_model(model) AS handle, '{"v3": "on"}'::jsonb AS seen
FROM (
  SELECT 'network chain {}'
         || string_agg(format('variable %s { type discrete [2] { on, off }; }', label), ' ')
         || string_agg(format(
              CASE WHEN id < 3 THEN 'probability (%1$s) { table %4$s, %5$s; }'
                   ELSE 'probability (%s | v%s, v%s) { (on, on) %s, %s; (on, off) 0.5, 0.5;
                                                       (off, on) 0.3, 0.7; (off, off) 0.9, 0.1; }' END,
              label, id - 1, id - 2, w, 1 - w), ' ') AS bif
  FROM plain WHERE id <= n / 10) written, discrete_model_from_bif(bif) model;

-- Uncertain rows: many answers of ten rows each, and one answer of a tenth of all rows.
CREATE TABLE unset AS SELECT id, w, id / 10 AS batch, n, md5(label || n)::uuid AS coin FROM plain;
CREATE TABLE reports AS TABLE unset;
SELECT add_provenance('unset'), add_provenance('reports');
CREATE TABLE batch AS SELECT array_agg(provsql) AS tokens, array_agg(w) AS chances FROM unset;
SELECT count(set_prob(provsql, w / 100)) FROM reports;
SELECT create_provenance_mapping('weights', 'reports', 'w');
CREATE TABLE truths AS SELECT value > 0.5 AS value, provenance FROM weights;
CREATE INDEX ON truths (provenance);
SELECT create_table('answers', 'SELECT DISTINCT batch FROM reports');
SELECT create_table('answer', 'SELECT DISTINCT n FROM reports WHERE id <= n / 10');
ALTER TABLE answer ADD first uuid;
UPDATE answer SET first = (SELECT provsql FROM reports WHERE id = 1);
CREATE TABLE queries AS
SELECT 'SELECT batch, probability(provenance()) FROM reports GROUP BY batch' AS grouped,
       string_agg('SELECT batch FROM reports WHERE id = ' || id, ' UNION ') AS long
FROM plain WHERE id <= greatest(1, n / 200);
