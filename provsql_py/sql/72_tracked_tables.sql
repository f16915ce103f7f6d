-- Giving the rows of a table their tokens. All of this runs with the caller's rights.

-- The prefix that a table's new rows get.
CREATE FUNCTION _prefix_of(tbl regclass) RETURNS text
  LANGUAGE sql STABLE STRICT PARALLEL SAFE
  RETURN (SELECT substring(pg_get_expr(d.adbin, d.adrelid) FROM '_row_token\(''(\w+)''')
          FROM pg_attribute a JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
          WHERE a.attrelid = tbl AND a.attname = 'provsql');

CREATE FUNCTION add_provenance(tbl regclass) RETURNS void
  LANGUAGE plpgsql VOLATILE STRICT PARALLEL UNSAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  present regtype := (SELECT atttypid FROM pg_attribute WHERE attrelid = tbl AND attname = 'provsql');
BEGIN
  IF NOT EXISTS (SELECT FROM pg_class WHERE oid = tbl AND relkind IN ('r', 'p')) THEN
    RAISE wrong_object_type USING MESSAGE = format('add_provenance: %s is not a table', tbl),
      HINT = 'A view over uncertain rows is made with create_view.';
  END IF;
  IF present <> 'uuid'::regtype THEN
    RAISE datatype_mismatch USING
      MESSAGE = format('add_provenance: %s has a column provsql that is not of type uuid', tbl);
  END IF;
  EXECUTE format(
    CASE WHEN present IS NOT NULL THEN 'ALTER TABLE %s ALTER provsql SET DEFAULT provsql._row_token(%L)'
         ELSE 'ALTER TABLE %s ADD provsql uuid NOT NULL DEFAULT provsql._row_token(%L)' END,
    tbl, provsql._track(tbl, provsql._prefix_of(tbl)));
END $$;
COMMENT ON FUNCTION add_provenance IS 'Gives each row of a table, now and later, a token in the column provsql.';

CREATE FUNCTION remove_provenance(tbl regclass) RETURNS void
  LANGUAGE plpgsql VOLATILE STRICT PARALLEL UNSAFE
  SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS $$
DECLARE
  made record;
BEGIN
  FOR made IN
    SELECT tgname, member FROM provsql._family(tbl) member JOIN pg_trigger ON tgrelid = member
    WHERE tgfoid = 'provsql._repair_new_rows'::regproc
  LOOP
    EXECUTE format('DROP TRIGGER %I ON %s', made.tgname, made.member);
  END LOOP;
  EXECUTE format('ALTER TABLE %s DROP IF EXISTS provsql', tbl);
END $$;
COMMENT ON FUNCTION remove_provenance IS 'Drops the column provsql. Stored results keep their probabilities.';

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
