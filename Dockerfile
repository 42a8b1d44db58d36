ARG PYTHON=3.11

FROM python:${PYTHON}-slim AS build
ARG EXTRAS=mysql,excel
WORKDIR /src
COPY pyproject.toml requirements.lock README.md LICENSE ./
COPY streamer streamer
RUN python -m venv /opt/streamer \
    && /opt/streamer/bin/pip install --no-cache-dir --constraint requirements.lock ".[${EXTRAS}]"

FROM python:${PYTHON}-slim
COPY --from=build /opt/streamer /opt/streamer
# mdbtools reads Access databases.
RUN apt-get update && apt-get install -y --no-install-recommends mdbtools && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --home-dir /app --create-home streamer
ENV PATH=/opt/streamer/bin:$PATH PYTHONUNBUFFERED=1
# A number, so that Kubernetes can check runAsNonRoot.
USER 10001
WORKDIR /app
EXPOSE 8080
ENTRYPOINT ["streamer"]
CMD ["run"]
