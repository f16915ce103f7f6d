-- Party identification on eight covariates, with flat priors.
-- Table: nes1972(partyid7, real_ideo, race_adj, age_discrete, educ1, gender, income)
SELECT and_agg(observe(normal(dot(beta, ARRAY[1, real_ideo, race_adj, (age_discrete = 2)::int,
                                              (age_discrete = 3)::int, (age_discrete = 4)::int,
                                              educ1, gender, income]),
                              flat(0, 'sigma')), partyid7))
FROM nes1972,
     (SELECT array_agg(flat('beta[' || k || ']') ORDER BY k) AS beta
      FROM generate_series(1, 9) k) coefficients
