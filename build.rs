//! Compiles the stand-in driver, which the binary carries for `--virtual`.

use std::env::var;
use std::process::Command;

const SOURCE: &str = "containers/standin/driver";
const COMPILER: &str = "GFXMATRIX_DRIVER_CC";

fn main() {
    println!("cargo::rerun-if-changed={SOURCE}");
    println!("cargo::rerun-if-env-changed={COMPILER}");
    let [host, arch, out] =
        ["HOST", "CARGO_CFG_TARGET_ARCH", "OUT_DIR"].map(|name| var(name).expect("Cargo sets it"));
    // Not CC, which may be musl's: the driver is loaded into a cell's programs, and those use glibc.
    let usual = if host.starts_with(&arch) { "cc".to_owned() } else { format!("{arch}-linux-gnu-gcc") };
    let compiler = var(COMPILER).unwrap_or(usual);
    let built = Command::new("sh").arg(format!("{SOURCE}/build")).arg(out).env("CC", &compiler).status();
    assert!(
        built.is_ok_and(|status| status.success()),
        "`{compiler}` cannot compile {SOURCE}; install gcc and glibc's headers, or name a compiler in {COMPILER}"
    );
}
