//! The packages that everyone knows, and which of them a report is about.

use super::Report;
use super::paste::Paste;

pub struct Known {
    pub name: &'static str,
    pub module: &'static str,
    pub supply: Supply,
    /// Whether people report its failures, so that naming it makes it the subject.
    is_application: bool,
    pub needs_torch: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Supply {
    /// From PyPI, whenever a report gives its version.
    Always,
    /// From PyPI, if it is what failed.
    Pypi,
    /// The same, but that build is not for ROCm.
    CudaOnPypi,
    /// From torch's index.
    WithTorch,
    /// Only from an index that the report names.
    OwnIndex,
}

const fn library(name: &'static str, module: &'static str, supply: Supply) -> Known {
    Known { name, module, supply, is_application: false, needs_torch: false }
}

const fn on_torch(name: &'static str, module: &'static str, supply: Supply) -> Known {
    Known { needs_torch: true, ..library(name, module, supply) }
}

const fn application(known: Known) -> Known {
    Known { is_application: true, ..known }
}

/// An application comes before those that it is built on.
const KNOWN: &[Known] = &[
    application(on_torch("sglang", "sglang", Supply::CudaOnPypi)),
    application(on_torch("vllm", "vllm", Supply::CudaOnPypi)),
    application(on_torch("unsloth", "unsloth", Supply::Pypi)),
    application(on_torch("deepspeed", "deepspeed", Supply::Pypi)),
    application(on_torch("bitsandbytes", "bitsandbytes", Supply::Always)),
    application(library("jax", "jax", Supply::Pypi)),
    application(library("tensorflow-rocm", "tensorflow", Supply::Pypi)),
    application(library("onnxruntime-rocm", "onnxruntime", Supply::Pypi)),
    application(library("tinygrad", "tinygrad", Supply::Pypi)),
    application(library("taichi", "taichi", Supply::Always)),
    application(library("llama-cpp-python", "llama_cpp", Supply::CudaOnPypi)),
    application(library("cupy", "cupy", Supply::CudaOnPypi)),
    on_torch("genesis-world", "genesis", Supply::Always),
    library("quadrants", "quadrants", Supply::Always),
    library("gstaichi", "gstaichi", Supply::Always),
    on_torch("torch", "torch", Supply::Always),
    library("numpy", "numpy", Supply::Always),
    library("numba", "numba", Supply::Always),
    library("scipy", "scipy", Supply::Always),
    library("mujoco", "mujoco", Supply::Always),
    on_torch("transformers", "transformers", Supply::Pypi),
    on_torch("diffusers", "diffusers", Supply::Pypi),
    on_torch("accelerate", "accelerate", Supply::Pypi),
    on_torch("peft", "peft", Supply::Pypi),
    on_torch("lightning", "lightning", Supply::Pypi),
    on_torch("ultralytics", "ultralytics", Supply::Pypi),
    on_torch("torchao", "torchao", Supply::Pypi),
    on_torch("xformers", "xformers", Supply::CudaOnPypi),
    on_torch("flash-attn", "flash_attn", Supply::CudaOnPypi),
    on_torch("torchvision", "torchvision", Supply::WithTorch),
    on_torch("torchaudio", "torchaudio", Supply::WithTorch),
    on_torch("triton", "triton", Supply::OwnIndex),
    library("triton-rocm", "", Supply::OwnIndex),
    library("pytorch-triton-rocm", "", Supply::OwnIndex),
    library("rocm", "rocm_sdk", Supply::OwnIndex),
    library("rocm-sdk-core", "", Supply::OwnIndex),
    library("jaxlib", "jaxlib", Supply::Pypi),
    library("jax-rocm7-plugin", "", Supply::Pypi),
    library("jax-rocm7-pjrt", "", Supply::Pypi),
    library("pytest", "", Supply::Pypi),
];

/// Each has a built-in probe.
const LAYERS: [&str; 3] = ["genesis-world", "quadrants", "torch"];

pub fn known(name: &str) -> Option<&'static Known> {
    let name = name.to_ascii_lowercase().replace(['_', '.', ' '], "-");
    let name = match name.as_str() {
        "pytorch" => "torch",
        "genesis" => "genesis-world",
        "flash-attention" => "flash-attn",
        name => name,
    };
    KNOWN.iter().find(|known| known.name == name)
}

pub fn module_of(package: &str) -> String {
    known(package).map_or_else(|| package.replace('-', "_"), |known| known.module.to_owned())
}

/// The packages of a traceback's frames, outermost first, and then those that a script imports.
/// `listed` are the other packages whose versions the report gives.
pub fn used(paste: &Paste, listed: &[&str]) -> Vec<String> {
    let frame = regex!(r#"File "[^"]*[/\\](?:site|dist)-packages[/\\](\w+)[/\\]"#);
    let import = regex!(r#"(?:^\s*|>>> |-c ["']|; *)(?:import|from) (\w+)"#);
    let mut used = Vec::new();
    for sign in [frame, import] {
        for found in paste.lines.iter().flat_map(|line| sign.captures_iter(&line.raw)) {
            let known = KNOWN.iter().find(|known| known.module == &found[1]).map(|known| known.name);
            let name = known.or_else(|| listed.iter().copied().find(|name| module_of(name) == found[1]));
            used.extend(name.map(str::to_owned).filter(|name| !used.contains(name)));
        }
    }
    used
}

/// The package that failed, where no built-in probe covers it.
pub fn subject(report: &Report) -> Option<String> {
    let is_basic = |name: &str| LAYERS.contains(&name) || ["numpy", "scipy", "pytest"].contains(&name);
    let uses_a_layer = report.used.iter().any(|name| LAYERS[..2].contains(&name.as_str()));
    let imports = |name: &&String| !is_basic(name) && !module_of(name).is_empty();
    if uses_a_layer || report.capture.is_some() {
        return report.used.iter().find(imports).filter(|_| !uses_a_layer).cloned();
    }
    let tracker = report.context.get("url").and_then(|url| known(url.rsplit('/').nth(2)?));
    let named =
        KNOWN.iter().find(|known| known.is_application && report.facts.packages.contains_key(known.name));
    let named = tracker.or(named.filter(|_| ["torch", "hip"].contains(&report.probe)));
    let named = named.map(|known| known.name.to_owned());
    report.used.iter().chain(&named).find(imports).cloned()
}
