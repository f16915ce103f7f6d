"""Running a query in each possible world."""

# Takes the search path, on which the schema `world` shadows each uncertain table.
in_worlds_function = """
CREATE FUNCTION in_worlds(query text, worlds int[]) RETURNS SETOF json
LANGUAGE plpgsql SET search_path = {} AS $$
DECLARE
  present int;
  answer json;
BEGIN
  EXECUTE format('PREPARE original AS SELECT json_agg(q) FROM (%s) q', query);
  FOREACH present IN ARRAY worlds LOOP
    PERFORM set_config('world.present', present::text, true);
    EXECUTE 'EXECUTE original' INTO answer;
    RETURN NEXT coalesce(answer, '[]');
  END LOOP;
END $$;
""".format
