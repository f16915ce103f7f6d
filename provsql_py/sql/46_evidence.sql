CREATE FUNCTION log_evidence(ev event) RETURNS float8
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS evidence.log_evidence
  COMMENT 'The log marginal likelihood, with every constant.';

CREATE FUNCTION evidence(ev event) RETURNS float8
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS evidence.evidence
  COMMENT 'The marginal likelihood, with every constant.';

CREATE FUNCTION log_bayes_factor(a event, b event) RETURNS float8
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS evidence.log_bayes_factor
  COMMENT 'The log of the Bayes factor of model a against model b.';

CREATE FUNCTION bayes_factor(a event, b event) RETURNS float8
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS evidence.bayes_factor
  COMMENT 'How many times better model a predicts the data than model b.';

CREATE FUNCTION compare_models(names text[], evs event[]) RETURNS TABLE (
    name text, log_evidence float8, std_error float8, probability float8)
  STABLE STRICT PARALLEL UNSAFE
  CALLS evidence.compare_models
  COMMENT 'The marginal likelihood of each model, and its probability if all were equally probable.';

CREATE TYPE bridge_estimate AS (
  log_marginal float8, iterations bigint, converged boolean, std_error float8);
COMMENT ON TYPE bridge_estimate IS 'The result of bridge_sampling.';

CREATE FUNCTION bridge_sampling(
    ev event, n_proposal bigint DEFAULT NULL, max_iter bigint DEFAULT 100,
    tolerance float8 DEFAULT 1e-6, proposal text DEFAULT NULL) RETURNS bridge_estimate
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS evidence.bridge_sampling
  COMMENT 'The log marginal likelihood by bridge sampling, with its standard error.';

CREATE TYPE evidence_check AS (
  smc_log_evidence float8, smc_std_error float8, bridge_log_evidence float8,
  bridge_std_error float8, difference float8, agree boolean);
COMMENT ON TYPE evidence_check IS 'The result of check_evidence.';

CREATE FUNCTION check_evidence(ev event) RETURNS evidence_check
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS evidence.check_evidence
  COMMENT 'The log marginal likelihood by SMC and by bridge sampling, and whether they agree.';

CREATE TYPE loo_estimate AS (
  elpd_loo float8, std_error float8, p_loo float8, observations bigint, pareto_k float8,
  unreliable bigint);
COMMENT ON TYPE loo_estimate IS 'The result of loo.';

CREATE FUNCTION loo(ev event) RETURNS loo_estimate
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS evidence.loo
  COMMENT 'How well each observation is predicted from the others, in total.';

CREATE FUNCTION loo_pointwise(ev event) RETURNS TABLE (
    observation event, name text, datum float8, elpd_loo float8, p_loo float8, pareto_k float8)
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS evidence.loo_pointwise
  COMMENT 'How well each observation is predicted from the others.';

CREATE FUNCTION shapley_observe(target target, ev event, payoff text DEFAULT 'expected')
  RETURNS TABLE (observation uuid, value float8)
  VOLATILE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS explanation.shapley_observe
  COMMENT 'Each observation''s share of the shift in the target''s mean or variance.';

CREATE FUNCTION shapley_details(target target, ev event, payoff text DEFAULT 'expected')
  RETURNS TABLE (observation event, name text, datum float8, value float8, std_error float8)
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS explanation.shapley_details
  COMMENT 'Like shapley_observe, with each observation spelled out. It stores nothing.';
