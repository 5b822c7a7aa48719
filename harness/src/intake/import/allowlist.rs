//! What may be taken from a stranger's report without a second look.

/// Well-known packages that a matrix may install from their usual index.
const INSTALLABLE: &[&str] = &[
    "torch",
    "genesis-world",
    "quadrants",
    "gstaichi",
    "taichi",
    "numpy",
    "numba",
    "scipy",
    "mujoco",
    "bitsandbytes",
];

/// Packages worth recording, which must match torch or come from an index of their own.
const RECORDED: &[&str] = &[
    "torchvision",
    "torchaudio",
    "triton",
    "triton-rocm",
    "pytorch-triton-rocm",
    "rocm",
    "rocm-sdk-core",
    "jax",
    "jaxlib",
    "jax-rocm7-plugin",
    "jax-rocm7-pjrt",
    "vllm",
    "transformers",
    "tensorflow-rocm",
    "onnxruntime-rocm",
];

/// Variables that only switch behaviour: none names a file, a program or a host.
const HARMLESS: &[&str] = &[
    "HSA_OVERRIDE_GFX_VERSION",
    "HSA_ENABLE_SDMA",
    "HSA_XNACK",
    "HSA_USE_SVM",
    "HSA_ENABLE_INTERRUPT",
    "HSA_FORCE_FINE_GRAIN_PCIE",
    "HSA_NO_SCRATCH_RECLAIM",
    "HSA_ENABLE_DXG_DETECTION",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "CUDA_VISIBLE_DEVICES",
    "HIP_LAUNCH_BLOCKING",
    "HIP_FORCE_DEV_KERNARG",
    "AMD_LOG_LEVEL",
    "AMD_SERIALIZE_KERNEL",
    "AMD_SERIALIZE_COPY",
    "GPU_MAX_HW_QUEUES",
    "ROC_ENABLE_PRE_VEGA",
    "ROCBLAS_USE_HIPBLASLT",
    "TORCH_BLAS_PREFER_HIPBLASLT",
    "DISABLE_ADDMM_CUDA_LT",
    "MIOPEN_FIND_MODE",
    "TORCH_ROCM_AOTRITON_ENABLE_EXPERIMENTAL",
    "PYTORCH_ALLOC_CONF",
    "PYTORCH_HIP_ALLOC_CONF",
    "PYTORCH_CUDA_ALLOC_CONF",
    "PYTORCH_TUNABLEOP_ENABLED",
    "QD_ARCH",
    "QD_OFFLINE_CACHE",
    "QD_ENABLE_HIP_MEMPOOL",
    "QD_DEVICE_MEMORY_GB",
    "GS_ENABLE_ZEROCOPY",
    "JAX_PLATFORMS",
];

const RELEVANT_PREFIXES: &[&str] = &[
    "HSA_",
    "HIP_",
    "HCC_",
    "ROC",
    "AMD_",
    "AMDGPU_",
    "GPU_",
    "MIOPEN_",
    "HIPBLASLT_",
    "PYTORCH_",
    "TORCH_",
    "TRITON_",
    "QD_",
    "TI_",
    "GS_",
    "JAX_",
    "XLA_",
    "NCCL_",
    "RCCL_",
    "VLLM_",
    "GGML_",
    "JULIA_AMDGPU",
    "LD_",
    "GLIBC_",
    "PYOPENGL_",
];

/// The distribution's name, for a package that is known under `name`.
pub fn package(name: &str) -> Option<&'static str> {
    let name = name.to_ascii_lowercase().replace(['_', '.'], "-");
    let name = match name.as_str() {
        "pytorch" => "torch",
        "genesis" => "genesis-world",
        name => name,
    };
    INSTALLABLE.iter().chain(RECORDED).copied().find(|known| *known == name)
}

pub fn is_installable(package: &str) -> bool {
    INSTALLABLE.contains(&package)
}

pub fn is_relevant_variable(name: &str) -> bool {
    HARMLESS.contains(&name)
        || (name.contains('_') && RELEVANT_PREFIXES.iter().any(|prefix| name.starts_with(prefix)))
}

pub fn is_harmless(name: &str, value: &str) -> bool {
    HARMLESS.contains(&name) && value != "unset" && regex!(r"^[\w.,:-]{1,100}$").is_match(value)
}

pub fn major_minor(version: &str) -> Option<(u32, u32)> {
    let found = regex!(r"^(\d+)\.(\d+)").captures(version)?;
    Some((found[1].parse().ok()?, found[2].parse().ok()?))
}

/// ROCm's numbers run to 5.7 and 6.4 (6.5 in nightlies), then through 7 and on from 10.
pub fn is_rocm_version(version: &str) -> bool {
    matches!(major_minor(version), Some((1..=3, 0..=10) | (4 | 6, 0..=5) | (5, 0..=7) | (7..=19, 0..=30)))
}

/// The amdgpu module is numbered after the kernel that it was taken from.
pub fn is_driver_version(version: &str) -> bool {
    matches!(major_minor(version), Some((5..=7, 0..=19))) && version.matches('.').count() == 2
}
