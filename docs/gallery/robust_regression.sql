-- A line through data with outliers: Student-t errors, with unknown degrees of freedom.
-- Table: robust_regression(x, y)
SELECT and_agg(observe(student_t(gamma(2, 0.1, 'nu'), normal(0, 5, 'a') + normal(0, 5, 'b') * x,
                                 half_normal(5, 'sigma')), y))
FROM robust_regression
