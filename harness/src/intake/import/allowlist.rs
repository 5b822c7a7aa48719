//! What may be taken from a stranger's report without a second look.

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
    "HSA_ENABLE_IPC_MODE_LEGACY",
    "NCCL_P2P_DISABLE",
    "BNB_ROCM_VERSION",
    "PYTORCH_NO_CUDA_MEMORY_CACHING",
    "VLLM_ROCM_USE_AITER",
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
    "SGLANG_",
    "BNB_",
    "GGML_",
    "JULIA_AMDGPU",
    "LD_",
    "GLIBC_",
    "PYOPENGL_",
];

/// The distribution's name, for a package that is known under `name`.
pub fn package(name: &str) -> Option<&'static str> {
    super::software::known(name).map(|known| known.name)
}

pub fn is_package_name(name: &str) -> bool {
    regex!(r"^[a-z0-9](?:[a-z0-9-]{0,80}[a-z0-9])?$").is_match(name)
}

/// A name with versions, or a public repository: nothing that names a file of this machine.
pub fn is_plain_requirement(text: &str) -> bool {
    regex!(r"^[A-Za-z0-9][\w.-]*(?:\[[\w,-]+\])?(?:[<>=~!]=?\d[\w.*+,<>=!]*)?$").is_match(text)
        && !regex!(r"\.(?:whl|gz|zip|txt)$").is_match(text)
        && text.parse::<pep508_rs::Requirement>().is_ok()
}

/// `host` is no image: in a matrix it would take the cell out of its container.
pub fn is_image(name: &str) -> bool {
    let shape = regex!(
        r"^(?:[a-z0-9][a-z0-9.-]*(?::\d+)?/)?[a-z0-9]+(?:(?:[._/]|-+)[a-z0-9]+)*(?::\w[\w.-]{0,127})?(?:@sha256:[0-9a-f]{64})?$"
    );
    name.len() < 300 && name != "host" && shape.is_match(name)
}

/// AMD's and PyTorch's own.
pub fn is_official_image(name: &str) -> bool {
    is_image(name) && regex!(r"^(?:docker\.io/|ghcr\.io/)?(?:rocm|pytorch)/").is_match(name)
}

pub fn is_public_url(url: &str) -> bool {
    regex!(r"^https://[a-z0-9.-]+(?:/[\w.+%@-]+)*/?$").is_match(url)
        && crate::util::addresses::masked(url) == url
}

pub fn is_index_url(url: &str) -> bool {
    regex!(r"^https://[a-z0-9-]+(?:\.[a-z0-9-]+)+(?:/[\w.+-]+)*/?$").is_match(url) && !url.contains("..")
}

/// AMD's and PyTorch's own.
pub fn is_official_index(url: &str) -> bool {
    let own = regex!(
        r"^https://(?:download\.pytorch\.org|repo\.radeon\.com|(?:[a-z]+\.)?repo\.amd\.com|rocm\.(?:nightlies|prereleases)\.amd\.com)/"
    );
    is_index_url(url) && own.is_match(url)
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
