# Real HIP runtimes, alone and over the stand-in driver. scripts/standin-images builds the stages, and adds the host's
# ca-certificates.crt and conda-forge's files (rocm/) to the context.
ARG BASE=gfxmatrix-base:bookworm

FROM $BASE AS base
COPY apt-install ca-certificates.cr[t] /opt/standin/

FROM base AS driver
RUN /opt/standin/apt-install gcc libc6-dev
COPY driver /source
RUN /source/build /built

FROM base AS hip5
RUN /opt/standin/apt-install libamdhip64-5 librocrand1
COPY rocrand_uniform.py /opt/standin/

FROM base AS hip6
COPY rocm /opt/rocm/
# First in the loader's order, because this HIP needs a newer libstdc++ than Debian's.
RUN echo /opt/rocm/lib > /etc/ld.so.conf.d/00-rocm.conf && ldconfig

FROM hip5 AS standin
COPY --from=driver /built /opt/standin/
RUN echo /opt/standin/libstandin.so > /etc/ld.so.preload

FROM hip6 AS standin-hip6
COPY --from=driver /built /opt/standin/
RUN echo /opt/standin/libstandin.so > /etc/ld.so.preload

FROM base AS trixie
COPY host-apt.conf /etc/apt/apt.conf.d/
RUN SUITE=trixie /opt/standin/apt-install libamdhip64-5 librocrand1
COPY rocrand_uniform.py /opt/standin/

FROM base AS sid
COPY host-apt.conf /etc/apt/apt.conf.d/
RUN SUITE=sid /opt/standin/apt-install libamdhip64-6 librocrand1 librocblas4
COPY rocrand_uniform.py rocblas_sgemm.py /opt/standin/
