-- Explaining an answer. A mapping is a table (value, provenance): see create_provenance_mapping.

CREATE FUNCTION sr_formula(token target, mapping regclass) RETURNS text
  STABLE STRICT PARALLEL UNSAFE
  CALLS lineage_explaining.in_semiring WITH formula
  COMMENT 'How the answer is derived, as a formula over the labels of rows.';

CREATE FUNCTION sr_why(token target, mapping regclass) RETURNS text
  STABLE STRICT PARALLEL UNSAFE
  CALLS lineage_explaining.in_semiring WITH why
  COMMENT 'The sets of rows that each derive the answer.';

CREATE FUNCTION sr_counting(token target, mapping regclass) RETURNS numeric
  STABLE STRICT PARALLEL UNSAFE
  CALLS lineage_explaining.in_semiring WITH counting
  COMMENT 'The number of derivations, each row counting as often as its value says.';

CREATE FUNCTION sr_boolean(token target, mapping regclass) RETURNS boolean
  STABLE STRICT PARALLEL UNSAFE
  CALLS lineage_explaining.in_semiring WITH boolean
  COMMENT 'Whether the answer holds when just the rows whose value is true exist.';

CREATE FUNCTION sr_tropical(token target, mapping regclass) RETURNS float8
  STABLE STRICT PARALLEL UNSAFE
  CALLS lineage_explaining.in_semiring WITH tropical
  COMMENT 'The cost of the cheapest derivation, a cost being the sum of its rows'' values.';

CREATE FUNCTION sr_viterbi(token target, mapping regclass) RETURNS float8
  STABLE STRICT PARALLEL UNSAFE
  CALLS lineage_explaining.in_semiring WITH viterbi
  COMMENT 'The score of the best derivation, a score being the product of its rows'' values.';

CREATE FUNCTION shapley(token target, input target) RETURNS float8
  STABLE STRICT PARALLEL UNSAFE
  CALLS lineage_explaining.value_of WITH shapley
  COMMENT 'The expected Shapley value of a row for an answer.';

CREATE FUNCTION banzhaf(token target, input target) RETURNS float8
  STABLE STRICT PARALLEL UNSAFE
  CALLS lineage_explaining.value_of WITH banzhaf
  COMMENT 'The expected Banzhaf value, not normalised, of a row for an answer.';

CREATE FUNCTION shapley_all_vars(token target) RETURNS TABLE (variable uuid, value float8)
  STABLE STRICT PARALLEL UNSAFE
  CALLS lineage_explaining.all_values WITH shapley
  COMMENT 'The expected Shapley value of each row of an answer.';

CREATE FUNCTION banzhaf_all_vars(token target) RETURNS TABLE (variable uuid, value float8)
  STABLE STRICT PARALLEL UNSAFE
  CALLS lineage_explaining.all_values WITH banzhaf
  COMMENT 'The expected Banzhaf value of each row of an answer.';
