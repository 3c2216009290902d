# Targets: `cpu`, the default, and `cuda`.
FROM python:3.15-slim-trixie AS base

FROM base AS builder
RUN pip install --no-cache-dir 'uv==0.14.*' && python -m venv --without-pip /opt/reid
ENV VIRTUAL_ENV=/opt/reid UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1 UV_HTTP_TIMEOUT=300
WORKDIR /source
COPY pyproject.toml ./

FROM builder AS cpu-libraries
RUN uv pip install --requirements pyproject.toml --extra s3 --torch-backend cpu

# torch's ordinary Linux wheels bring the CUDA libraries with them.
FROM builder AS cuda-libraries
RUN uv pip install --requirements pyproject.toml --extra s3

# Installed apart from the libraries, so that a change to the source leaves their layer alone.
FROM builder AS project
COPY . ./
RUN uv pip install --no-deps --prefix /project .

FROM base AS runtime
# Numba's kernels share PyTorch's OpenMP threads, through this library.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/*
# A new volume takes its owner from the directory it is mounted on.
RUN useradd --uid 10001 --user-group --create-home reid \
    && install -d -o reid -g reid -m 700 /data
ENV PATH=/opt/reid/bin:$PATH \
    HOME=/home/reid \
    HF_HOME=/data/huggingface \
    REID_DATA_DIR=/data \
    PYTHONUNBUFFERED=1
WORKDIR /home/reid
VOLUME /data
EXPOSE 8000
ENTRYPOINT ["reid"]
CMD ["serve", "--host", "0.0.0.0"]

FROM runtime AS cuda
# torch runs some CUDA operations through Triton, which needs a C compiler.
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY --from=cuda-libraries /opt/reid /opt/reid
COPY --from=project /project /opt/reid
USER 10001:10001

FROM runtime AS cpu
COPY --from=cpu-libraries /opt/reid /opt/reid
COPY --from=project /project /opt/reid
USER 10001:10001
