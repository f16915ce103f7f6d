-- Log price on 24 centred, strongly correlated covariates.
-- Table: diamonds(y, x1, ..., x24)
SELECT and_agg(observe(normal(student_t(3, 8, 10, 'Intercept') + dot(b, x),
                              half_student_t(3, 10, 'sigma')), y))
FROM (SELECT y, ARRAY[x1 - avg(x1) OVER (), x2 - avg(x2) OVER (), x3 - avg(x3) OVER (),
                      x4 - avg(x4) OVER (), x5 - avg(x5) OVER (), x6 - avg(x6) OVER (),
                      x7 - avg(x7) OVER (), x8 - avg(x8) OVER (), x9 - avg(x9) OVER (),
                      x10 - avg(x10) OVER (), x11 - avg(x11) OVER (), x12 - avg(x12) OVER (),
                      x13 - avg(x13) OVER (), x14 - avg(x14) OVER (), x15 - avg(x15) OVER (),
                      x16 - avg(x16) OVER (), x17 - avg(x17) OVER (), x18 - avg(x18) OVER (),
                      x19 - avg(x19) OVER (), x20 - avg(x20) OVER (), x21 - avg(x21) OVER (),
                      x22 - avg(x22) OVER (), x23 - avg(x23) OVER (), x24 - avg(x24) OVER ()] AS x
      FROM diamonds) stones,
     (SELECT array_agg(normal(0, 1, 'b[' || k || ']') ORDER BY k) AS b
      FROM generate_series(1, 24) k) coefficients
