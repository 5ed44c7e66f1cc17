# From the repository's root: docker build -f deploy/Dockerfile -t signalbox .
FROM python:3.11-slim AS build
COPY pyproject.toml README.md LICENSE /source/
COPY schemas /source/schemas
COPY state /source/state
COPY worker /source/worker
RUN python -m venv /opt/signalbox && /opt/signalbox/bin/pip install --no-cache-dir /source

FROM python:3.11-slim
COPY --from=build /opt/signalbox /opt/signalbox
ENV PATH=/opt/signalbox/bin:$PATH SIGNALBOX_HTTP_HOST=:: SIGNALBOX_HTTP_PORT=9464 MPLCONFIGDIR=/tmp
USER 10001:10001
EXPOSE 9464
HEALTHCHECK CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:9464/healthz', timeout=5)"]
ENTRYPOINT ["signalbox"]
CMD ["worker", "--manifest", "/etc/signalbox/signalbox.toml"]
