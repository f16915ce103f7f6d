-- Giving the rows of a table their tokens. All of this runs with the caller's rights.

CREATE FUNCTION add_provenance(tbl regclass) RETURNS void
  LANGUAGE plpgsql VOLATILE STRICT PARALLEL UNSAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  present record;
BEGIN
  IF NOT EXISTS (SELECT FROM pg_class WHERE oid = tbl AND relkind IN ('r', 'p')) THEN
    RAISE wrong_object_type USING MESSAGE = format('add_provenance: %s is not a table', tbl),
      HINT = 'A view over uncertain rows is made with create_view.';
  END IF;
  SELECT a.atttypid, substring(pg_get_expr(d.adbin, d.adrelid) FROM '_row_token\(''(\w+)''') AS prefix
  INTO present
  FROM pg_attribute a LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
  WHERE a.attrelid = tbl AND a.attname = 'provsql';
  IF present.atttypid <> 'uuid'::regtype THEN
    RAISE datatype_mismatch USING
      MESSAGE = format('add_provenance: %s has a column provsql that is not of type uuid', tbl);
  END IF;
  EXECUTE format(
    CASE WHEN FOUND THEN 'ALTER TABLE %s ALTER provsql SET DEFAULT provsql._row_token(%L)'
         ELSE 'ALTER TABLE %s ADD provsql uuid NOT NULL DEFAULT provsql._row_token(%L)' END,
    tbl, provsql._track(tbl, present.prefix));
END $$;
COMMENT ON FUNCTION add_provenance IS 'Gives each row of a table, now and later, a token in the column provsql.';

CREATE FUNCTION remove_provenance(tbl regclass) RETURNS void
  LANGUAGE plpgsql VOLATILE STRICT PARALLEL UNSAFE
  SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS $$
DECLARE
  part regclass;
BEGIN
  FOR part IN SELECT tbl UNION SELECT relid FROM pg_partition_tree(tbl) LOOP
    EXECUTE format('DROP TRIGGER IF EXISTS provsql_repair_key ON %s', part);
  END LOOP;
  EXECUTE format('ALTER TABLE %s DROP IF EXISTS provsql', tbl);
END $$;
COMMENT ON FUNCTION remove_provenance IS 'Drops the column provsql. Stored results keep their probabilities.';

-- The statement that makes a block of the rows of each key, among those that meet a condition.
CREATE FUNCTION _repair_statement(tbl regclass, columns text, condition text) RETURNS text
  LANGUAGE sql STABLE STRICT PARALLEL SAFE
  RETURN format(
    'SELECT provsql._exclude(array_agg(provsql), array_agg(number)) '
    'FROM (SELECT provsql, dense_rank() OVER (ORDER BY %s) FROM %s WHERE %s) keyed (provsql, number)',
    coalesce(nullif(columns, ''), 'true'), tbl, condition);

CREATE FUNCTION _repair_new_rows() RETURNS trigger
  LANGUAGE plpgsql VOLATILE PARALLEL UNSAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  -- The rows of one key may lie in several partitions.
  whole regclass := coalesce((
    SELECT relid FROM pg_partition_ancestors(TG_RELID) WITH ORDINALITY ancestor (relid, height)
    JOIN pg_trigger ON tgrelid = relid AND tgname = TG_NAME ORDER BY height DESC LIMIT 1), TG_RELID);
BEGIN
  -- Two writers of one key must not each make a block that lacks the other's row.
  PERFORM pg_advisory_xact_lock('provsql.input'::regclass::integer, whole::integer);
  EXECUTE provsql._repair_statement(whole, TG_ARGV[0], format(
    'ROW(%1$s) IS NOT NULL IS FALSE OR (%1$s) IN (SELECT %1$s FROM new_rows)',
    coalesce(nullif(TG_ARGV[0], ''), 'true')));
  RETURN NULL;
END $$;

CREATE FUNCTION repair_key(tbl regclass, key text) RETURNS void
  LANGUAGE plpgsql VOLATILE STRICT PARALLEL UNSAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  columns text := coalesce((
    SELECT string_agg(quote_ident((parse_ident(part[1]))[1]), ', ')
    FROM regexp_matches(key, '(?:"[^"]*"|[^,"])+', 'g') part), '');
  member regclass;
BEGIN
  PERFORM provsql.add_provenance(tbl);
  EXECUTE provsql._repair_statement(tbl, columns, 'true');
  FOR member IN SELECT tbl UNION SELECT relid FROM pg_partition_tree(tbl) LOOP
    EXECUTE format(
      'CREATE OR REPLACE TRIGGER provsql_repair_key AFTER INSERT ON %s REFERENCING NEW TABLE AS new_rows '
      'FOR EACH STATEMENT EXECUTE FUNCTION provsql._repair_new_rows(%L)', member, columns);
  END LOOP;
END $$;
COMMENT ON FUNCTION repair_key IS 'Makes rows that agree on these columns exclude each other.';

CREATE FUNCTION create_provenance_mapping(name text, tbl regclass, col text) RETURNS void
  LANGUAGE plpgsql VOLATILE STRICT PARALLEL UNSAFE AS $$
DECLARE
  mapping pg_catalog.text := provsql._quote_name(name);
BEGIN
  EXECUTE pg_catalog.format(
    'CREATE TABLE %s AS SELECT %s AS value, provsql AS provenance FROM %s', mapping,
    coalesce((SELECT pg_catalog.quote_ident(attname) FROM pg_catalog.pg_attribute
              WHERE attrelid = tbl AND attname = col), provsql._quote_name(col)), tbl);
  EXECUTE pg_catalog.format('CREATE INDEX ON %s (provenance)', mapping);
END $$;
COMMENT ON FUNCTION create_provenance_mapping IS 'Makes a table (value, provenance) that labels each row by a column.';

-- A name as SQL spells it, perhaps with a schema, made safe to put into a statement.
CREATE FUNCTION _quote_name(name text) RETURNS text
  LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
  RETURN (SELECT string_agg(quote_ident(part), '.') FROM unnest(parse_ident(name)) part);
