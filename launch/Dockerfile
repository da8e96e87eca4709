# Built from the repository's root by launch/docker.sh. CUDA and libtpu come as wheels, so one
# base image serves every accelerator.
FROM python:3.12-slim
ENV PYTHONUNBUFFERED=1 PIP_NO_CACHE_DIR=1

# The dependencies have a layer of their own, which a change to the code leaves in place.
ARG ACCELERATOR=cpu
WORKDIR /tmp/empty
COPY setup.py pyproject.toml ./
RUN case "$ACCELERATOR" in \
      cpu) extras=gcs ;; \
      cuda | tpu) extras="gcs,$ACCELERATOR" ;; \
      *) echo "ACCELERATOR must be cpu, cuda or tpu." >&2; exit 2 ;; \
    esac \
    && mkdir comap_jax configs && touch README.md && pip install ".[$extras]"

# Editable, or the folder comap_jax here would hide the installed comap_jax.configs.
WORKDIR /app
COPY . .
RUN pip install --no-deps -e .

ENTRYPOINT ["python", "-m", "comap_jax.main"]
