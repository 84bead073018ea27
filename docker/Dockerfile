# From the repository's root: docker build -f docker/Dockerfile -t filbert .
FROM python:3.12-slim-trixie AS build
WORKDIR /source
COPY pyproject.toml README.md requirements-dev.txt ./
COPY filbert filbert
COPY models models
RUN python -m venv /opt/filbert \
    && /opt/filbert/bin/pip install --no-cache-dir -c requirements-dev.txt ".[cluster,postgres,zarr]"

FROM python:3.12-slim-trixie
# Mesa has the drivers for AMD and Intel. NVIDIA's is mounted at run time, and needs the X and EGL libraries.
# Debian removes old versions from its mirrors, so they are not pinned.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends libvulkan1 mesa-vulkan-drivers libegl1 libxext6 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --home-dir /data --no-create-home --shell /usr/sbin/nologin filbert \
    && install -d -o filbert -g filbert -m 700 /data
COPY --from=build /opt/filbert /opt/filbert
ENV PATH=/opt/filbert/bin:$PATH \
    FILBERT_DATA_DIR=/data \
    NVIDIA_DRIVER_CAPABILITIES=graphics,compute,utility
USER 10001
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
ENTRYPOINT ["filbert"]
CMD ["serve", "--host", "0.0.0.0"]
