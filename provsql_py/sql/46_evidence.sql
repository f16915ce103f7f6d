CREATE FUNCTION log_evidence(ev event) RETURNS float8
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS evidence.log_evidence
  COMMENT 'The log marginal likelihood, with every constant.';

CREATE FUNCTION evidence(ev event) RETURNS float8
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS evidence.evidence
  COMMENT 'The marginal likelihood, with every constant.';
