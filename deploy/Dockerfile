# From the top of the checkout: docker build -f deploy/Dockerfile -t pluginwatcher:0.8.0 .
FROM python:3.12-slim
COPY pyproject.toml README.md constraints.txt /src/
COPY pluginwatcher /src/pluginwatcher
COPY fakeplugin /src/fakeplugin
RUN PIP_CONSTRAINT=/src/constraints.txt PIP_BUILD_CONSTRAINT=/src/constraints.txt \
    pip install --no-cache-dir "/src[node]" && rm -r /src
ENTRYPOINT ["pluginwatcher"]
