-- Other spellings that scripts written for ProvSQL use.

CREATE FUNCTION rv_support(token uuid, prov event DEFAULT NULL) RETURNS rv_interval
  LANGUAGE sql STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  RETURN support(token::event, prov);
COMMENT ON FUNCTION rv_support IS 'support, of a token.';

CREATE FUNCTION rv_quantile(token uuid, p float8, prov event DEFAULT NULL) RETURNS float8
  LANGUAGE sql STABLE CALLED ON NULL INPUT PARALLEL UNSAFE
  RETURN quantile(token::event, p, prov);
COMMENT ON FUNCTION rv_quantile IS 'quantile, of a token.';

CREATE FUNCTION random_variable_make(token uuid) RETURNS random_variable
  LANGUAGE sql STABLE STRICT PARALLEL UNSAFE
  RETURN rv_from_token(token);
COMMENT ON FUNCTION random_variable_make IS 'The random variable that a token names.';

-- There, gate_one() and the other makers of events return a uuid, which scripts compare with theirs.
CREATE FUNCTION is_token_of(token uuid, e event) RETURNS boolean
  LANGUAGE sql VOLATILE STRICT PARALLEL UNSAFE RETURN $1 = event_token($2);
CREATE FUNCTION is_not_token_of(token uuid, e event) RETURNS boolean
  LANGUAGE sql VOLATILE STRICT PARALLEL UNSAFE RETURN $1 <> event_token($2);
CREATE OPERATOR = (FUNCTION = is_token_of, LEFTARG = uuid, RIGHTARG = event);
CREATE OPERATOR <> (FUNCTION = is_not_token_of, LEFTARG = uuid, RIGHTARG = event);
COMMENT ON FUNCTION is_token_of IS 'Whether the token is that of e, which this stores.';
COMMENT ON FUNCTION is_not_token_of IS 'Whether the token is not that of e, which this stores.';

-- There, a moment may name the method for its rows' probabilities. Here the method is always chosen.
DO $$
DECLARE
  readout record;
  type text;
BEGIN
  FOR readout IN
    VALUES ('expected', '', ''), ('variance', '', ''),
           ('moment', 'k bigint, ', 'k, '), ('central_moment', 'k bigint, ', 'k, ')
  LOOP
    FOREACH type IN ARRAY '{random_variable, event}'::text[] LOOP
      EXECUTE format($sql$
        CREATE FUNCTION %1$s(x %4$s, %2$s prov event, method text, arguments text DEFAULT NULL) RETURNS float8
          LANGUAGE sql STABLE CALLED ON NULL INPUT PARALLEL UNSAFE RETURN %1$s(x, %3$s prov);
        COMMENT ON FUNCTION %1$s(%4$s, %2$s event, text, text) IS '%1$s; the method is ignored.';
      $sql$, readout.column1, readout.column2, readout.column3, type);
    END LOOP;
  END LOOP;
END $$;
