FROM python:3.11-slim

COPY . /src
RUN pip install --no-cache-dir /src \
    && useradd --system --create-home mlmc-stream \
    && install -d -m 700 -o mlmc-stream /var/lib/mlmc-stream /var/cache/mlmc-stream

USER mlmc-stream
ENV MLMC_STREAM_CACHE=/var/cache/mlmc-stream
# The modules of allowed factories are looked for here.
WORKDIR /models
ENTRYPOINT ["mlmc-stream"]
