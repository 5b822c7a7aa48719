//! `inspect` on real wheels from PyPI.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Project, Ran};

const BITSANDBYTES: &str = "bitsandbytes==0.50.2";
const ROCM64: &str = "bitsandbytes/libbitsandbytes_rocm64.so";
const ROCM64_TARGETS: &str = "908 90a 942 1030 1100 1101 1102 1103 1150 1151 1152 1153 1200 1201";

/// Downloaded once, and kept between runs.
fn wheel(requirement: &str) -> PathBuf {
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("inspect");
    std::fs::create_dir_all(&cache).unwrap();
    let lock = File::create(cache.join("lock")).unwrap();
    lock.lock().unwrap();
    let path = cache.join(format!("{}.whl", requirement.replace("==", "-")));
    if !path.exists() {
        let download = tempfile::tempdir_in(&cache).unwrap();
        let flags = "-m pip download --no-deps --only-binary :all: --python-version 3.11 \
                     --platform manylinux_2_24_x86_64 --platform manylinux_2_28_x86_64 --dest";
        Ran::of(Command::new("python3").args(flags.split_whitespace()).arg(download.path()).arg(requirement))
            .exits(0);
        std::fs::rename(download.path().read_dir().unwrap().next().unwrap().unwrap().path(), &path).unwrap();
    }
    path
}

fn rocm64_library() -> Vec<u8> {
    let mut archive = zip::ZipArchive::new(File::open(wheel(BITSANDBYTES)).unwrap()).unwrap();
    let mut bytes = Vec::new();
    archive.by_name(ROCM64).unwrap().read_to_end(&mut bytes).unwrap();
    bytes
}

fn sorted_names(numbers: &str) -> Vec<String> {
    let mut numbers: Vec<&str> = numbers.split(' ').collect();
    numbers.sort_by_key(|number| (number.len(), *number));
    numbers.iter().map(|number| format!("gfx{number}")).collect()
}

fn library<'a>(list: &'a Value, path_end: &str) -> &'a Value {
    let mut libraries = list["libraries"].as_array().unwrap().iter();
    libraries.find(|library| library["path"].as_str().unwrap().ends_with(path_end)).unwrap()
}

#[test]
fn the_bitsandbytes_wheel_has_the_known_targets() {
    let found = Ran::of(Project::new().command("inspect --json --gfx GFX1031").arg(wheel(BITSANDBYTES)))
        .exits(0)
        .json();
    let rocm72 = format!("{ROCM64_TARGETS} 950");
    let rocm714 = format!("{rocm72} 1010 1011 1012 1031 1032 1033 1034 1035 1036 1250");
    for (name, targets, format, status) in [
        ("_rocm64.so", ROCM64_TARGETS, "compressed-bundle-v2", "absent"),
        ("_rocm72.so", &rocm72, "compressed-bundle-v3", "absent"),
        ("_rocm714.so", &rocm714, "compressed-bundle-v3", "present"),
    ] {
        assert_eq!(library(&found, name)["targets"], json!(sorted_names(targets)), "{name}");
        assert_eq!(library(&found, name)["formats"], json!([format]));
        assert_eq!(library(&found["support"], name)["status"], status);
    }
    // Its CPU, CUDA and Intel libraries are not listed.
    assert_eq!(found["libraries"].as_array().unwrap().len(), 6);
    assert_eq!(found["support"]["overrides"], json!(["10.3.0"]));
}

#[test]
fn the_quadrants_wheel_has_bitcode_and_an_embedded_bundle() {
    let arguments = "inspect --json --target gfx1151";
    let found = Ran::of(Project::new().command(arguments).arg(wheel("quadrants==1.3.3"))).exits(0).json();
    let bitcode = library(&found, "runtime_rocm70")["targets"].as_array().unwrap();
    assert!(["gfx90a", "gfx1151", "gfx11-generic"].iter().all(|name| bitcode.contains(&json!(name))));
    assert!(!bitcode.contains(&json!("gfx1250")));
    assert!(
        library(&found["support"], "runtime_rocm70")["note"].as_str().unwrap().contains("may still refuse")
    );
    let embedded = sorted_names("90a 942 1010 1011 1012 1030 1100 1101 1102 1200 1201");
    assert_eq!(library(&found, ".so")["targets"], json!(embedded));
    // Quadrants compiles its kernels at run time, so that bundle is no reason to advise an override.
    assert_eq!(library(&found["support"], ".so")["status"], "unknown");
    assert_eq!(found["support"]["overrides"], json!([]));
}

#[test]
fn a_folder_and_its_tar_stream_give_the_same_answer() {
    let (project, whole) = (Project::new(), rocm64_library());
    project
        .write("env/cut.so", &whole[..500_000])
        .write("env/lib.so.1", &whole)
        .write("env/notes.txt", "gfx1031");
    project.write("env/rocblas/library/extop_gfx1030.co", "code");
    std::os::unix::fs::symlink("lib.so.1", project.path("env/lib.so")).unwrap();
    let expected = "\
unknown       cut.so  (truncated: the ELF section table ends at byte 1119504, but there are only 500000)
absent        lib.so.1  (override 10.3.0 finds code)
absent        rocblas/library  (override 10.3.0 finds code)
gfx1031: 2 absent, 1 unknown; HSA_OVERRIDE_GFX_VERSION=10.3.0 would find the missing code
";
    assert_eq!(project.run("inspect env --target 'RX 6700 XT'").exits(0).stdout, expected);
    Ran::of(Command::new("tar").args(["-czf", "../env.tgz", "."]).current_dir(project.path("env"))).exits(0);
    let stream = File::open(project.path("env.tgz")).unwrap();
    assert_eq!(
        Ran::of(project.command("inspect - --target gfx1031").stdin(stream)).exits(0).stdout,
        expected
    );
    assert_eq!(project.run("inspect env/rocblas/library").exits(0).stdout, ".\n  gfx1030\n");
}

#[test]
fn bad_input_is_named() {
    let project = Project::new();
    project.write("cut.so", &rocm64_library()[..500_000]).write("notes.txt", "hello").write("empty.so", "");
    project
        .write("cut.whl", &std::fs::read(wheel(BITSANDBYTES)).unwrap()[..100_000])
        .write("huge.so", b"\x7fELF");
    File::options().write(true).open(project.path("huge.so")).unwrap().set_len(20 << 30).unwrap();
    project.run("inspect cut.so").exits(2).says("cut.so: truncated");
    project.run("inspect cut.whl").exits(2).says("truncated or damaged");
    project.run("inspect huge.so").exits(2).says("the limit is 16.00 GiB");
    project.run("inspect notes.txt").exits(2).says("it is not a library");
    project.run("inspect empty.so").exits(2).says("it is empty");
    project.run("inspect missing.so").exits(2).says("No such file");
    project.run("inspect . --target gfx11").exits(2).says("hint: write it like gfx1031");
}

#[test]
fn a_users_targets_file_teaches_a_new_gpu() {
    let project = Project::new();
    project.write("lib.so", rocm64_library());
    project.write(
        "config/targets.toml",
        "\u{feff}[targets.gfx1399]\r\nproducts = ['RX 9999']\r\noverrides = ['12.0.1']\r\n",
    );
    let mut command = project.command("inspect lib.so --json --target rx9999");
    let found = Ran::of(command.env("GFXMATRIX_CONFIG", "config")).exits(0).json();
    assert_eq!(found["support"]["target"], "gfx1399");
    assert_eq!(found["support"]["overrides"], json!(["12.0.1"]));
}
