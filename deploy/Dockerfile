# From the top of the checkout: docker build -f deploy/Dockerfile -t pluginwatcher:0.7.0 .
FROM python:3.12-slim
COPY pyproject.toml README.md /src/
COPY pluginwatcher /src/pluginwatcher
COPY fakeplugin /src/fakeplugin
RUN pip install --no-cache-dir "/src[node]" && rm -r /src
ENTRYPOINT ["pluginwatcher"]
