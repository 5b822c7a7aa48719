//! What a GPU is: a vendor, a target, and whether it is real, virtual or only scheduled. And which
//! GPUs the runtime shows a process.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::knowledge::targets::OVERRIDE;
use super::model::{DeviceUse, Evidence};
use super::names::Target;

/// The first filter, which counts the GPUs whose nodes the process can open.
pub const ROCR_FILTER: &str = "ROCR_VISIBLE_DEVICES";
/// The second, which counts those that the first has left. HIP takes the first of these that is set.
const HIP_FILTERS: [&str; 2] = ["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"];

/// One KFD node: a whole GPU, or a partition of one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Gpu {
    pub target: Target,
    pub product: Option<String>,
    pub node: u32,
    /// The position among the GPUs that the runtime can open, as `ROCR_VISIBLE_DEVICES` counts.
    pub index: u32,
    /// N in `/dev/dri/renderDN`.
    pub render_minor: u32,
    /// In hex. Partitions of one GPU share it.
    pub unique_id: Option<String>,
    pub firmware: Option<String>,
    pub integrated: bool,
    pub partition: bool,
    /// Null where it could not be told.
    pub virtual_function: Option<bool>,
    /// True unless it came from the kernel's own topology.
    pub simulated: bool,
}

impl Gpu {
    /// Where the numbers of `--simulate`'s GPUs start. It is far from any real render node, so that a
    /// simulation never holds up a real GPU.
    pub(crate) const FIRST_NODELESS_MINOR: u32 = 1 << 20;

    /// Whether a cell that is given this GPU has a device to open, be it made up or not.
    pub(crate) fn has_device_node(&self) -> bool {
        self.render_minor < Gpu::FIRST_NODELESS_MINOR
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    Amd,
}

impl Target {
    /// Null for the CPU.
    pub fn vendor(&self) -> Option<Vendor> {
        match self {
            Target::Cpu => None,
            Target::Installed | Target::Gfx(_) => Some(Vendor::Amd),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reality {
    Real,
    /// A stand-in driver answers for it, and runs no kernel.
    Virtual,
    /// Cells are placed as if it were there, and nothing answers for it.
    Scheduled,
}

impl Reality {
    /// What a cell ran on, from the GPUs that it was given and the device that it opened.
    pub fn of<'a>(given: impl IntoIterator<Item = &'a Gpu>, opened: Option<DeviceUse>) -> Reality {
        match opened.and_then(Reality::of_opened) {
            Some(Reality::Virtual) => Reality::Virtual,
            _ if given.into_iter().any(|gpu| gpu.simulated) => Reality::Scheduled,
            _ => Reality::Real,
        }
    }

    /// Null where nothing was opened.
    pub fn of_opened(device: DeviceUse) -> Option<Reality> {
        match device {
            DeviceUse::Real => Some(Reality::Real),
            DeviceUse::StandIn => Some(Reality::Virtual),
            DeviceUse::Unopened => None,
        }
    }

    pub fn evidence(self) -> Evidence {
        if self == Reality::Real { Evidence::Measured } else { Evidence::Simulated }
    }
}

/// The GPUs that HIP shows a process with these variables, device 0 first.
pub fn visible<'a>(openable: &'a [Gpu], env: &BTreeMap<String, String>) -> Vec<&'a Gpu> {
    let mut visible: Vec<&Gpu> = openable.iter().collect();
    visible.sort_by_key(|gpu| gpu.index);
    for filter in filters(env) {
        visible = numbers_in(filter).map_while(|number| visible.get(number).copied()).collect();
    }
    visible
}

pub fn hides_every_gpu(env: &BTreeMap<String, String>) -> bool {
    filters(env).any(|filter| matches!(filter.trim(), "" | "-1"))
}

fn filters(env: &BTreeMap<String, String>) -> impl Iterator<Item = &String> {
    env.get(ROCR_FILTER).into_iter().chain(HIP_FILTERS.iter().find_map(|name| env.get(*name)))
}

/// Whether a filter leaves device 0 as device 0.
pub fn keeps_first(filter: &str) -> bool {
    numbers_in(filter).next() == Some(0)
}

/// How many of `others` the runtime counts before `gpu`.
pub fn count_before(gpu: &Gpu, others: &[Gpu]) -> u32 {
    others.iter().filter(|other| other.index < gpu.index).count() as u32
}

/// The runtime reads a filter up to its first entry that is no number.
pub fn numbers_in(filter: &str) -> impl Iterator<Item = usize> {
    filter.split(',').map_while(|number| number.trim().parse().ok())
}

pub fn is_filter(variable: &str) -> bool {
    variable == ROCR_FILTER || HIP_FILTERS.contains(&variable)
}

/// Also the form that names one KFD node.
pub fn is_override(variable: &str) -> bool {
    variable.starts_with(OVERRIDE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hip_filters_what_the_first_filter_has_left() {
        let gpus = [2, 0, 1].map(|index| Gpu { index, ..Default::default() });
        let seen = |pairs: &[(&str, &str)]| {
            let env =
                pairs.iter().map(|(name, value)| (format!("{name}_VISIBLE_DEVICES"), value.to_string()));
            let env = env.collect();
            (visible(&gpus, &env).iter().map(|gpu| gpu.index).collect::<Vec<_>>(), hides_every_gpu(&env))
        };
        assert_eq!(seen(&[]), (vec![0, 1, 2], false));
        assert_eq!(seen(&[("ROCR", "2,1"), ("HIP", "1")]), (vec![1], false));
        assert_eq!(seen(&[("ROCR", "1"), ("HIP", "1")]), (vec![], false));
        assert_eq!(seen(&[("HIP", "0"), ("CUDA", "")]), (vec![0], false));
        assert_eq!(seen(&[("CUDA", "-1")]), (vec![], true));
    }

    #[test]
    fn only_the_kernels_own_gpu_is_real() {
        let [real, made_up] = [false, true].map(|simulated| [Gpu { simulated, ..Default::default() }]);
        assert_eq!(Reality::of(&real, Some(DeviceUse::Real)), Reality::Real);
        assert_eq!(Reality::of(&real, Some(DeviceUse::StandIn)), Reality::Virtual);
        assert_eq!(Reality::of(&made_up, Some(DeviceUse::Real)), Reality::Scheduled);
        assert_eq!(Reality::of(&made_up, None), Reality::Scheduled);
    }
}
