-- Diabetes on 4 standardised covariates, with a prior deviation of 10.
-- Table: pima_logistic(y, z_npreg, z_glu, z_bmi, z_ped)
SELECT and_agg(observe(bernoulli(sigmoid(normal(0, 10, 'b0')
                                       + normal(0, 10, 'b_npreg') * z_npreg
                                       + normal(0, 10, 'b_glu') * z_glu
                                       + normal(0, 10, 'b_bmi') * z_bmi
                                       + normal(0, 10, 'b_ped') * z_ped)), y))
FROM pima_logistic
