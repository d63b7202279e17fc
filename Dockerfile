# Builds Agent Server with a project from this clone in it:
#   docker build --build-arg PROJECT=path/to/project .
# For a project in a folder of its own, run `agentserver dockerfile` there.
FROM python:3.12-slim
ARG PROJECT=examples/agent
ENV PYTHONUNBUFFERED=1 PIP_NO_CACHE_DIR=1 AGENTSERVER_CONFIG=/app/langgraph.json
RUN useradd --system --uid 999 --create-home agentserver

COPY . /source
RUN pip install --constraint /source/requirements.txt "/source[example,otel]"

COPY --chown=999 ${PROJECT} /app
WORKDIR /app
RUN python -P -m agentserver.shipping

# A number, so that Kubernetes can tell that it is not root.
USER 999
EXPOSE 2024
ENTRYPOINT ["agentserver"]
CMD ["api", "--host", "0.0.0.0"]
