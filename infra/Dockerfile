# From the top of the checkout: docker build -f infra/Dockerfile -t runreel:0.1.0 .
FROM python:3.11-slim-bookworm AS build
WORKDIR /source
# All at once, since src/runreel holds symlinks to the folders beside src.
COPY . .
RUN python -m venv /opt/runreel \
    && /opt/runreel/bin/pip install --no-cache-dir ".[postgres]"

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --user-group --create-home --home-dir /var/lib/runreel runreel
COPY --from=build /opt/runreel /opt/runreel
# Every address of the container, since probes and Prometheus come from outside it.
ENV PATH=/opt/runreel/bin:$PATH \
    RUNREEL_HOME=/var/lib/runreel \
    RUNREEL_LOG_FORMAT=json \
    RUNREEL_METRICS_ADDRESS=0.0.0.0:9464
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /var/lib/runreel
EXPOSE 9464
ENTRYPOINT ["runreel"]
CMD ["--help"]
