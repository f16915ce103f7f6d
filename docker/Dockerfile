# From the repository's root: docker build --file docker/Dockerfile --tag provsql-py .
ARG POSTGRES_VERSION=18
FROM postgres:${POSTGRES_VERSION}-trixie

# The base image's repositories keep only the latest build of a package, so a pin would break.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        ca-certificates "postgresql-plpython3-${PG_MAJOR}" python3-venv \
    && rm -rf /var/lib/apt/lists/*

ARG PIP_NO_CACHE_DIR=1
COPY pyproject.toml README.md LICENSE* /usr/src/provsql-py/
COPY provsql_py /usr/src/provsql-py/provsql_py
RUN python3 -m venv /tmp/installer \
    && /tmp/installer/bin/pip install /usr/src/provsql-py \
    && /tmp/installer/bin/provsql-py install --pg-config "/usr/lib/postgresql/${PG_MAJOR}/bin/pg_config" \
    && rm -rf /tmp/installer

COPY docker/create-extension.sql /docker-entrypoint-initdb.d/10-provsql-py.sql
