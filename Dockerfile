ARG BASE_IMAGE=python:3.14-slim

FROM ${BASE_IMAGE} AS build
# For a network that needs its own certificate bundle.
ARG PIP_CERT
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_CONSTRAINT=/src/requirements.lock
RUN python3 -m venv /opt/connharm
WORKDIR /src

COPY requirements.lock ./
COPY wheels wheels
RUN if ls wheels/torch-*.whl >/dev/null 2>&1; \
    then source="--no-index --find-links wheels"; \
    else source="--index-url https://download.pytorch.org/whl/cpu"; fi \
    && /opt/connharm/bin/pip install --no-deps $source torch

COPY LICENSE README.md pyproject.toml ./
COPY connharm connharm
RUN /opt/connharm/bin/pip install ".[vae,cluster]"

# At the start of every Python, choose between the two kinds of code that are compiled below.
COPY container/cpu_target.py ./
RUN packages=$(/opt/connharm/bin/python -c 'import site; print(site.getsitepackages()[0])') \
    && cp cpu_target.py "$packages/connharm_cpu_target.py" \
    && echo 'import connharm_cpu_target' >"$packages/connharm_cpu_target.pth"

# Run every method once, so that the image holds its compiled code: for any CPU, and for AVX2.
# Some loops are compiled anew for a cohort that is cut into blocks, hence the second size.
ENV PATH=/opt/connharm/bin:$PATH
RUN connharm-demo /tmp/small --people 60 --nodes 16 --sites 2 --data-only \
    && connharm-demo /tmp/large --people 30 --nodes 200 --sites 2 --data-only \
    && for cpu in generic $([ "$(uname -m)" != x86_64 ] || echo x86-64-v3); do \
         export NUMBA_CPU_NAME=$cpu NUMBA_CPU_FEATURES= \
         && connharm /tmp/small/study /tmp/small/$cpu group --method all --vae-epochs 2 \
         && connharm /tmp/large/study /tmp/large/$cpu group --method hurdle combat --evaluation none \
         || exit 1; \
       done

FROM ${BASE_IMAGE}
LABEL org.opencontainers.image.title="connharm" \
      org.opencontainers.image.description="Removes scanner and site differences from brain connectomes." \
      org.opencontainers.image.licenses="BSD-3-Clause"
COPY --from=build /opt/connharm /opt/connharm
COPY run.py /opt/connharm/run.py
ENV PATH=/opt/connharm/bin:$PATH PYTHONNOUSERSITE=1 PYTHONDONTWRITEBYTECODE=1
USER 1000:1000
# -I keeps out the packages and settings of a home folder that Apptainer has mounted.
ENTRYPOINT ["/opt/connharm/bin/python", "-I", "/opt/connharm/run.py"]
