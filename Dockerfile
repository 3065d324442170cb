# docker build -t draftd .                      For NVIDIA GPUs, with driver 580.65 or later.
# docker build -t draftd:cpu --target cpu .
# docker build --target wheels --output dist .   The wheels, on any system that has Docker.
#
# Both are plain Debian. The CUDA runtime is linked into the daemon, and the container toolkit
# brings the driver, so only the compiler comes from NVIDIA's image.
ARG BASE=debian:12-slim
ARG TOOLKIT=nvidia/cuda:13.0.1-devel-ubuntu22.04

FROM ${TOOLKIT} AS toolkit

FROM ${BASE} AS sources
COPY scripts/lib.sh /src/scripts/
RUN bash -c 'source /src/scripts/lib.sh && install_packages "${build_packages[@]}"'
COPY . /src

FROM sources AS build-cpu
RUN /src/scripts/install /out

FROM sources AS build-gpu
COPY --from=toolkit /usr/local/cuda-13.0 /usr/local/cuda
RUN /src/scripts/install /out -DCMAKE_CUDA_COMPILER=/usr/local/cuda/bin/nvcc

FROM build-gpu AS build-wheels
RUN /src/scripts/package

FROM scratch AS wheels
COPY --from=build-wheels /src/dist /

FROM ${BASE} AS runtime
RUN apt-get update -qq \
 && apt-get install -y -qq --no-install-recommends libnats3.4 libprometheus-cpp-pull1.0 \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --user-group --no-create-home draftd \
 && install -d -o draftd -g draftd -m 750 /run/draftd /var/lib/draftd
USER 10001:10001
# The health check follows this, so set it and not --listen.
ENV DRAFTD_LISTEN=unix:/run/draftd/draftd.sock
HEALTHCHECK --interval=10s --start-period=5m \
  CMD draftctl --server "${DRAFTD_SERVER:-$DRAFTD_LISTEN}" --timeout 5 health --probe
# Only a container that is given the volume and the group can reach the socket.
ENTRYPOINT ["draftd", "--state-dir=/var/lib/draftd", "--socket-mode=660"]

FROM runtime AS cpu
COPY --from=build-cpu /out /usr/local

FROM runtime AS gpu
ENV NVIDIA_DRIVER_CAPABILITIES=compute NVIDIA_REQUIRE_CUDA=cuda>=13.0
COPY --from=build-gpu /out /usr/local
