CREATE FUNCTION summary(ev event) RETURNS TABLE (
    name text, mean float8, sd float8, q05 float8, q50 float8, q95 float8,
    mcse float8, ess float8, method text)
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts_model.summary
  COMMENT 'The posterior of each named variable that is not observed.';

CREATE FUNCTION variable(ev event, name text) RETURNS random_variable
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts_model.variable
  COMMENT 'The variable of this name in an evidence.';

CREATE FUNCTION draws(ev event, n bigint) RETURNS TABLE (draw integer, name text, value float8)
  VOLATILE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts_model.draws
  COMMENT 'n joint posterior draws of the named variables.';

CREATE FUNCTION diagnostics(ev event) RETURNS TABLE (
    method text, exact boolean, latents bigint, observations bigint, skipped bigint,
    draws bigint, ess float8, rhat float8, pareto_k float8, divergences bigint,
    log_evidence float8, log_evidence_se float8, evidence_status text, reason text)
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS readouts_model.diagnostics
  COMMENT 'How each independent part of an evidence was solved.';
