ARG PYTHON_IMAGE=python:3.13-slim-trixie
# The same Python, for the stage that runs pip. Set it to an image that knows your own index.
ARG BUILDER_IMAGE=${PYTHON_IMAGE}
# Its Prometheus runs the kinds of discovery that the allocator does not have itself.
ARG DISCOVERY_IMAGE=prom/prometheus:v3.15.1

FROM ${DISCOVERY_IMAGE} AS discovery

FROM ${BUILDER_IMAGE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
WORKDIR /source
COPY requirements/runtime.lock .
RUN python -m venv --without-pip /opt/steelyard \
 && python -m pip --python /opt/steelyard install --only-binary :all: --requirement runtime.lock
COPY . .
RUN python -m pip --python /opt/steelyard install --no-deps .

FROM ${PYTHON_IMAGE}
LABEL org.opencontainers.image.title=steelyard org.opencontainers.image.licenses=Apache-2.0
ENV PATH=/opt/steelyard/bin:$PATH
# Inline certificates and Prometheus's config file are temporary files, and the root may be read-only.
ENV TMPDIR=/dev/shm
EXPOSE 8080
# A first process ignores SIGTERM until it has set a handler. Python has one for SIGINT at once.
STOPSIGNAL SIGINT
# An entry point, because the OpenTelemetry operator passes arguments but never a command.
ENTRYPOINT ["steelyard-allocator"]
COPY --from=discovery /bin/prometheus /usr/local/bin/
COPY --from=discovery /LICENSE /NOTICE /usr/local/share/doc/prometheus/
COPY --from=build /opt/steelyard /opt/steelyard
# The base has no bytecode for the standard library, and a read-only root could never cache any.
# Running each command once compiles the part that is used.
RUN steelyard-allocator --version && steelyard-metricsd --version && steelyard --version \
 && echo 'steelyard:x:65532:65532::/var/lib/steelyard:/usr/sbin/nologin' >>/etc/passwd \
 && echo 'steelyard:x:65532:' >>/etc/group \
 && install -d -o 65532 -g 65532 /var/lib/steelyard
# A number, so that Kubernetes can check runAsNonRoot. The Target Allocator's image has the same.
USER 65532:65532
