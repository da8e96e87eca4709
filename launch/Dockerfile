# Built from the repository's root by launch/docker.sh. CUDA and libtpu come as wheels, so one
# base image serves every accelerator.
FROM python:3.12-slim
ENV PYTHONUNBUFFERED=1 PIP_NO_CACHE_DIR=1

# Debian's packages, such as Java.
ARG PACKAGES=""
RUN [ -z "$PACKAGES" ] || { apt-get update && apt-get install -y --no-install-recommends $PACKAGES \
    && rm -rf /var/lib/apt/lists/*; }

# The dependencies have a layer of their own, which a change to the code leaves in place.
ARG ACCELERATOR=cpu
ARG EXTRAS=gcs
WORKDIR /tmp/empty
COPY setup.py pyproject.toml ./
RUN case "$ACCELERATOR" in \
      cpu) extras="$EXTRAS" ;; \
      cuda | tpu) extras="$EXTRAS,$ACCELERATOR" ;; \
      *) echo "ACCELERATOR must be cpu, cuda or tpu." >&2; exit 2 ;; \
    esac \
    && mkdir comap_jax configs && touch README.md && pip install ".[$extras]"
ARG TAGGER=""
RUN [ -z "$TAGGER" ] || python -m spacy download "$TAGGER"

# Editable, or the folder comap_jax here would hide the installed comap_jax.configs.
WORKDIR /app
COPY . .
RUN pip install --no-deps -e .

ENTRYPOINT ["python", "-m", "comap_jax.main"]
