# Real HIP runtimes over the stand-in driver. scripts/standin-images builds both targets, and adds the host's
# ca-certificates.crt and conda-forge's files (rocm/) to the context.
ARG BASE=gfxmatrix-base:bookworm

FROM $BASE AS base
COPY apt-install ca-certificates.cr[t] /opt/standin/
# The stand-in does not serve the copy engines.
ENV HSA_ENABLE_SDMA=0

FROM base AS driver
RUN /opt/standin/apt-install gcc libc6-dev
COPY driver /source
RUN /source/build /built

# gfxmatrix-standin: Debian's HIP 5.2 and rocRAND.
FROM base AS hip5
RUN /opt/standin/apt-install libamdhip64-5 librocrand1
COPY rocrand_uniform.py /opt/standin/
COPY --from=driver /built /opt/standin/
# Not LD_PRELOAD, which a cell may want for itself.
RUN echo /opt/standin/libstandin.so > /etc/ld.so.preload

# gfxmatrix-standin-hip6: conda-forge's HIP 6.3 and a linker, where Quadrants looks for them.
FROM base AS hip6
COPY rocm /opt/rocm/
COPY --from=driver /built /opt/standin/
# First in the loader's order, because this HIP needs a newer libstdc++ than Debian's.
RUN echo /opt/rocm/lib > /etc/ld.so.conf.d/00-rocm.conf && ldconfig \
    && echo /opt/standin/libstandin.so > /etc/ld.so.preload
