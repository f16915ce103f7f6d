-- Diabetes on 5 standardised covariates, with a prior deviation of 10.
-- Table: pima_logistic(y, z_npreg, z_glu, z_bmi, z_ped, z_age)
SELECT and_agg(observe(bernoulli(sigmoid(normal(0, 10, 'b0')
                                       + normal(0, 10, 'b_npreg') * z_npreg
                                       + normal(0, 10, 'b_glu') * z_glu
                                       + normal(0, 10, 'b_bmi') * z_bmi
                                       + normal(0, 10, 'b_ped') * z_ped
                                       + normal(0, 10, 'b_age') * z_age)), y))
FROM pima_logistic
