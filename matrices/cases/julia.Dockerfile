# Julia and AMDGPU.jl over one of AMD's images.
ARG ROCM_IMAGE=rocm/dev-ubuntu-24.04:6.4.1-complete
ARG JULIA=1.11

FROM julia:${JULIA} AS julia

FROM ${ROCM_IMAGE}
COPY --from=julia /usr/local/julia /usr/local/julia
# A cell gets a fresh home, so the packages live outside it.
ENV PATH=/usr/local/julia/bin:$PATH JULIA_DEPOT_PATH=/opt/julia-depot:
RUN julia -e 'using Pkg; Pkg.add("AMDGPU")'
