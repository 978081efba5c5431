# Pin a digest here for builds that repeat: --build-arg BASE=python:3.11-slim-bookworm@sha256:…
ARG BASE=docker.io/library/python:3.11-slim-bookworm

FROM ${BASE} AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY extender extender
# Wheels only: the base has no compiler, and a missing wheel should say so. pip itself stays out of the result.
RUN python3 -m venv --without-pip /opt/extender \
 && python3 -m pip --python /opt/extender/bin/python install --no-cache-dir --only-binary :all: \
      --constraint constraints.txt .
# An installer of programs, which only `extender sandbox` uses.
RUN python3 -m pip --python /opt/extender/bin/python uninstall --yes py-rattler

FROM ${BASE}
LABEL org.opencontainers.image.title="scheduler-extender" \
      org.opencontainers.image.description="Placement rules in YAML and CEL for the stock kube-scheduler" \
      org.opencontainers.image.licenses="Apache-2.0"
RUN python3 -m pip uninstall --yes --quiet --root-user-action ignore pip setuptools wheel
COPY --from=build /opt/extender /opt/extender
# The Kubernetes client cannot be imported without a home, and the user has no entry in /etc/passwd.
ENV PATH=/opt/extender/bin:$PATH HOME=/
# By number, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
# No shell in between: SIGTERM and SIGHUP reach the extender.
ENTRYPOINT ["extender"]
CMD ["serve"]
