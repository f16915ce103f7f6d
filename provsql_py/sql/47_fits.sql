-- A proposal is text that pg/proposals.py reads, so it borrows text's I/O.

CREATE TYPE proposal;
CREATE FUNCTION _proposal_in(cstring) RETURNS proposal
  LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE AS 'textin';
CREATE FUNCTION _proposal_out(proposal) RETURNS cstring
  LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE AS 'textout';
CREATE FUNCTION _proposal_receive(internal) RETURNS proposal
  LANGUAGE internal STABLE STRICT PARALLEL SAFE AS 'textrecv';
CREATE FUNCTION _proposal_send(proposal) RETURNS bytea
  LANGUAGE internal STABLE STRICT PARALLEL SAFE AS 'textsend';
CREATE TYPE proposal (
  INPUT = _proposal_in, OUTPUT = _proposal_out, RECEIVE = _proposal_receive,
  SEND = _proposal_send, LIKE = text);
COMMENT ON TYPE proposal IS 'Where a sampler takes a variable''s values from.';

CREATE FUNCTION proposal_prior() RETURNS proposal
  IMMUTABLE STRICT PARALLEL UNSAFE
  CALLS proposals.prior
  COMMENT 'Every variable is drawn from its own law.';

CREATE FUNCTION proposal_distribution(q random_variable) RETURNS proposal
  STABLE STRICT PARALLEL UNSAFE
  CALLS proposals.distribution
  COMMENT 'Every variable is drawn from the law of q.';

CREATE FUNCTION proposal_random_walk(step float8) RETURNS proposal
  IMMUTABLE STRICT PARALLEL UNSAFE
  CALLS proposals.random_walk
  COMMENT 'A continuous variable moves from its old value by a normal step.';

CREATE FUNCTION proposal_from_function(propose regproc, log_q regproc DEFAULT NULL) RETURNS proposal
  STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS proposals.from_function
  COMMENT 'An unverified proposal, from propose(site jsonb) and log_q(site jsonb, value float8).';

CREATE FUNCTION proposal_only(names text[], p proposal) RETURNS proposal
  STABLE STRICT PARALLEL UNSAFE
  CALLS proposals.only_names
  COMMENT 'The proposal p, for the variables of these names only.';

CREATE FUNCTION proposal_only(pattern text, p proposal) RETURNS proposal
  STABLE STRICT PARALLEL UNSAFE
  CALLS proposals.only_like
  COMMENT 'The proposal p, for the variables whose names are LIKE the pattern only.';

CREATE FUNCTION proposal_first(VARIADIC p proposal[]) RETURNS proposal
  STABLE STRICT PARALLEL UNSAFE
  CALLS proposals.first
  COMMENT 'For each variable, the first of these proposals that answers.';

CREATE FUNCTION proposal_verified(p proposal) RETURNS boolean
  STABLE STRICT PARALLEL UNSAFE
  CALLS proposals.verified
  COMMENT 'Whether p is made of built-in proposals only.';

CREATE FUNCTION proposal_is_prior(p proposal) RETURNS boolean
  STABLE STRICT PARALLEL UNSAFE
  CALLS proposals.is_prior
  COMMENT 'Whether p leaves every variable to its own law.';

CREATE FUNCTION fit(
    ev event, method text DEFAULT NULL, proposal proposal DEFAULT NULL,
    samples bigint DEFAULT NULL, options jsonb DEFAULT NULL) RETURNS event
  VOLATILE CALLED ON NULL INPUT PARALLEL UNSAFE
  CALLS fits.fit
  COMMENT 'The same evidence with its posterior attached. fit(old & new) continues from old.';
