# Builds Agent Server with one project in it:  docker build --build-arg PROJECT=path/to/project .
FROM python:3.12-slim
ARG PROJECT=examples/agent
ENV PYTHONUNBUFFERED=1 PIP_NO_CACHE_DIR=1 AGENTSERVER_CONFIG=/app/langgraph.json

COPY . /source
COPY ${PROJECT} /app
WORKDIR /app
RUN pip install --constraint /source/requirements.txt "/source[example,otel]" \
    && if [ -f requirements.txt ]; then pip install --requirement requirements.txt; fi \
    && if [ -f pyproject.toml ]; then pip install .; fi \
    && useradd --system --create-home agentserver

USER agentserver
EXPOSE 2024
ENTRYPOINT ["agentserver"]
CMD ["api", "--host", "0.0.0.0"]
