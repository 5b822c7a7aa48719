//! Refuses a resolution in which something else stands in for a ROCm package. Pure.

use crate::domain::model::{Origin, Package};
use crate::domain::names::Kind;
use crate::domain::outcome::Refusal;
use crate::domain::spec::EnvironmentSpec;

/// AMD has reserved these names on PyPI with empty releases numbered 0.x.
pub fn is_placeholder(package: &Package) -> bool {
    let name = package.name.as_str();
    let reserved = ["rocm", "pytorch-triton-rocm", "triton-rocm"].contains(&name)
        || ["rocm-sdk", "amd-torch-device", "amd-torchvision-device"]
            .iter()
            .any(|start| name.starts_with(start));
    reserved && package.version.starts_with("0.")
}

pub fn is_cuda_library(package: &Package) -> bool {
    package.name.starts_with("nvidia-cu")
}

/// A torch of one's own whose version does not say what it was built for.
pub fn is_unmarked_torch(package: &Package) -> bool {
    package.name == "torch" && package.origin != Origin::Index && !package.version.contains('+')
}

/// `torch_needs_cuda` is about torch's own requirements. Genesis brings CUDA libraries beside any torch.
pub fn check(spec: &EnvironmentSpec, packages: &[Package], torch_needs_cuda: bool) -> Result<(), Refusal> {
    let refuse =
        |kind, message: String| Err(Refusal::new("resolve", Some(kind), format!("error: {message}\n")));
    if let Some(Package { name, version, .. }) = packages.iter().find(|package| is_placeholder(package)) {
        return refuse(
            Kind::PLACEHOLDER_WHEEL,
            format!("{name} {version} is a placeholder, not ROCm; name an index that has the real one"),
        );
    }
    let Some(torch) = packages.iter().find(|package| package.name == "torch") else { return Ok(()) };
    let index = spec.packages.get("torch").and_then(|torch| torch.index.as_ref());
    let asked_for_rocm = spec.needs_rocm || index.is_some_and(|index| index.url.contains("rocm"));
    let is_cuda = match torch.version.split_once('+') {
        Some((_, build)) => build.starts_with("cu"),
        // Every published ROCm build has a local version; a wheel of one's own need not.
        None => torch.origin == Origin::Index || torch_needs_cuda,
    };
    if asked_for_rocm && is_cuda {
        let message = format!(
            "torch {} is the CUDA build, not a ROCm one; give it an index such as pytorch-rocm7.2",
            torch.version
        );
        return refuse(Kind::CUDA_WHEEL, message);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refused(needs_rocm: bool, name: &str, version: &str) -> Option<Kind> {
        let package = Package { name: name.into(), version: version.into(), ..Default::default() };
        check(&EnvironmentSpec { needs_rocm, ..Default::default() }, &[package], false).err()?.kind
    }

    #[test]
    fn a_gpu_cell_takes_only_a_rocm_torch() {
        for version in ["2.9.1", "2.9.1+cu128"] {
            assert_eq!(refused(true, "torch", version).unwrap(), "cuda-wheel");
            assert_eq!(refused(false, "torch", version), None);
        }
        for version in ["2.12.0a0+rocm7.13.0a20260325", "2.9.1+gitff65f5b", "2.9.1+rocmsdk20260116"] {
            assert_eq!(refused(true, "torch", version), None);
        }
    }

    #[test]
    fn a_placeholder_is_refused_in_any_cell() {
        assert_eq!(refused(false, "rocm-sdk-core", "0.1.0").unwrap(), "placeholder-wheel");
        assert_eq!(refused(true, "rocm-sdk-core", "7.14.0a20260611"), None);
    }
}
