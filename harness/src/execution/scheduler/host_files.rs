//! The files of a host's own system that a cell's result depends on, and that can change in place.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::domain::spec::{CellSpec, Program};
use crate::util::digest::sha256_hex;

const ROCM_VARIABLES: [&str; 4] = ["ROCM_PATH", "ROCM_HOME", "HIP_PATH", "HSA_PATH"];
const OF_ROCM: [&str; 4] = [".info/version", "share/hip/version", "bin/hipcc", "llvm/bin/ld.lld"];
/// Where distributions put their own ROCm.
const SYSTEM_LIBRARIES: [&str; 4] = ["/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib", "/usr/local/lib"];
const GPU_LIBRARIES: [&str; 8] =
    ["libamd", "libhip", "libhsa", "libroc", "librccl", "libMIOpen", "libdrm_amdgpu", "libvulkan_radeon"];
const SOURCE_EXTENSIONS: [&str; 13] =
    ["py", "sh", "bash", "jl", "js", "pl", "rb", "lua", "R", "c", "cpp", "cu", "hip"];
/// A larger file is known by its size and time.
const MAX_READ_BYTES: u64 = 256 << 10;

/// For each such file that exists, a text that changes with it. `variable` gives the cell's variables.
pub fn stamps(cell: &CellSpec, variable: &dyn Fn(&str) -> Option<String>) -> BTreeMap<String, String> {
    let list = |name: &str| -> Vec<PathBuf> {
        std::env::split_paths(&variable(name).unwrap_or_default()).filter(|path| path.is_absolute()).collect()
    };
    let roots: Vec<PathBuf> = ROCM_VARIABLES.into_iter().flat_map(list).chain(["/opt/rocm".into()]).collect();
    let mut folders: Vec<PathBuf> =
        roots.iter().flat_map(|root| [root.join("lib"), root.join("lib64")]).collect();
    folders.extend(list("LD_LIBRARY_PATH"));
    folders.extend(SYSTEM_LIBRARIES.iter().filter(|_| cell.wants_gpu()).map(PathBuf::from));
    let libraries = folders.iter().flat_map(|folder| gpu_libraries_in(folder)).chain(list("LD_PRELOAD"));
    let of_rocm = roots.iter().flat_map(|root| OF_ROCM.map(|file| root.join(file)));
    let read = of_rocm.chain(programs(cell, &list("PATH"))).map(|path| (path, MAX_READ_BYTES));
    let stamped = |(path, limit): (PathBuf, u64)| Some((path.display().to_string(), stamp(&path, limit)?));
    libraries.map(|path| (path, 0)).chain(read).filter_map(stamped).collect()
}

fn gpu_libraries_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let is_of_gpu = |name: &str| GPU_LIBRARIES.iter().any(|start| name.starts_with(start));
    entries.filter(move |entry| is_of_gpu(&entry.file_name().to_string_lossy())).map(|entry| entry.path())
}

/// The command's program, and the programs and scripts that its arguments name, in a shell line too.
/// Other files are left out, since the probe may write them.
fn programs(cell: &CellSpec, search_path: &[PathBuf]) -> Vec<PathBuf> {
    let command = match &cell.probe.program {
        Program::Command(words) => &words[..],
        _ => &[],
    };
    let program = command.first().and_then(|name| {
        let on_path = search_path.iter().map(|folder| folder.join(name));
        std::iter::once(PathBuf::from(name)).chain(on_path).find(|path| path.is_absolute() && path.is_file())
    });
    let is_break = |c: char| c.is_whitespace() || ";&|()<>=\"'`".contains(c);
    let arguments = command.iter().skip(1).chain(&cell.probe.args);
    let words = arguments.flat_map(|word| word.split(is_break).chain([word.as_str()])).map(Path::new);
    let is_program = |path: &&Path| {
        let is_source =
            path.extension().is_some_and(|end| SOURCE_EXTENSIONS.iter().any(|known| end == *known));
        path.is_absolute() && (is_source || path.metadata().is_ok_and(|about| about.mode() & 0o111 != 0))
    };
    words.filter(is_program).map(Path::to_owned).chain(program).collect()
}

fn stamp(path: &Path, read_up_to: u64) -> Option<String> {
    let about = path.metadata().ok().filter(std::fs::Metadata::is_file)?;
    let content = (about.len() <= read_up_to).then(|| std::fs::read(path).ok()).flatten();
    let by_time = || format!("{} {}.{}", about.len(), about.mtime(), about.mtime_nsec());
    let is_executable = about.mode() & 0o111 != 0;
    Some(format!("{is_executable} {}", content.map_or_else(by_time, |content| sha256_hex(&content))))
}
