-- Run by the base image, in POSTGRES_DB, when it first creates the data folder.
CREATE EXTENSION provsql_py CASCADE;
ALTER DATABASE :"DBNAME" SET search_path = public, provsql;
