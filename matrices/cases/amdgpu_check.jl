# Checks one part of AMDGPU.jl on the GPU: `kernel`, `rocrand`, `rocsparse` or `versioninfo`.

using AMDGPU
using SparseArrays

say(line) = (println("\n[gfxmatrix] ", line); flush(stdout))
check(holds, what) = holds || (say("fail: wrong result: $what"); exit(1))

part = only(ARGS)
say("stage $part")
if part == "kernel"
    check(Array(ROCArray(ones(Float32, 1024)) .+ 1) == fill(2, 1024), "1 + 1 is not 2")
elseif part == "rocrand"
    mean = sum(Array(AMDGPU.rand(Float32, 2^20))) / 2^20
    check(abs(mean - 0.5) < 0.002, "the mean of 2^20 random floats is $mean")
elseif part == "rocsparse"
    twice = AMDGPU.rocSPARSE.ROCSparseMatrixCSR(spdiagm(fill(2.0f0, 64)))
    check(Array(twice * ROCArray(ones(Float32, 64))) == fill(2, 64), "a sparse product")
elseif part == "versioninfo"
    AMDGPU.versioninfo()
    # It also returns when it finds no ROCm at all.
    AMDGPU.functional() || error("AMDGPU.jl finds no working ROCm")
else
    error("there is no part named $part")
end
