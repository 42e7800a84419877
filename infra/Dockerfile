# One image for Ray nodes, the driver and the MLflow server. From the repository's root:
#   docker build --file infra/Dockerfile --tag searchlab .
FROM python:3.14-slim-bookworm

# CmdStan compiles its models. Debian's archive drops old versions, so pinning them would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ make \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md /src/
COPY searchlab /src/searchlab
COPY spaces /src/spaces
COPY trainables /src/trainables
RUN pip install --no-cache-dir "/src[server]" \
    && useradd --create-home --uid 1000 searchlab \
    && install --directory --owner searchlab /workspace

USER 1000
ENV HOME=/home/searchlab \
    SEARCHLAB_HOME=/workspace \
    MLFLOW_DISABLE_TELEMETRY=true \
    RAY_USAGE_STATS_ENABLED=0
WORKDIR /workspace
RUN searchlab install-cmdstan

CMD ["searchlab", "--help"]
