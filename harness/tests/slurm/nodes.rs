//! What a job finds on its node: cgroups, a bare shell, and Podman with no session.

use std::process::Command;

use super::Lab;
use crate::support::engines::{ensure_packages, sh};
use crate::support::{Ran, docker, is_running, wait_until};

impl Lab {
    /// Makes `line` the first of the site file's `setup`.
    fn set_up_first(&self, line: &str) {
        let site = self.project.read("site.toml").replace("setup = [", &format!("setup = [{line:?}, "));
        self.project.write("site.toml", site);
    }
}

/// The test cluster has no cgroups, so the probe plays the kernel in a tree laid out as Slurm 26.05 does.
#[test]
fn a_kill_for_the_jobs_memory_blames_no_software() {
    let lab = Lab::new("");
    let (root, task) = (lab.project.path("root"), "slurmstepd.scope/sEKNKTV3WPV500/step_batch/user/task_0");
    let counter = format!("root/sys/fs/cgroup/{task}/memory.events");
    let setup =
        format!("spool = 'spool'\ntries = 1\nsetup = ['export GFXMATRIX_SYSROOT={}']", root.display());
    let probe =
        "case $N in 1-killed) echo oom_kill 1 >$1; kill -KILL $$;; 2-child) echo oom_kill 2 >$1; exit 1;;
                 3-survives) echo oom_kill 3 >$1;; 4-crashes) kill -KILL $$;; esac";
    let matrix = format!(
        "[axes.env]\nN = ['1-killed', '2-child', '3-survives', '4-crashes']\n\
         [probes.p]\ncommand = ['sh', '-c', '''sleep 0.5; {probe}''', 'probe', {:?}]\n",
        lab.project.path(&counter)
    );
    lab.project.write("site.toml", setup).write("m.toml", matrix).write(&counter, "oom_kill 0\n");
    lab.project.write("root/proc/self/cgroup", format!("0::/{task}\n"));
    lab.project.write("root/proc/self/mountinfo", "30 24 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n");
    lab.run("").says("the job ran out of memory");
    assert_eq!(lab.project.results().verdicts(), ["error", "error", "pass", "crash"]);
}

#[test]
fn setup_can_load_a_module_under_cron() {
    ensure_packages("environment-modules");
    let lab = Lab::new("");
    lab.project.write("modules/rocm", "#%Module\nsetenv LOADED yes\n");
    let check = "test $LOADED = yes; [[ $PATH = */from/cron:* ]] || exit 1";
    lab.set_up_first(&format!(
        "module use {}; module load rocm; {check}",
        lab.project.path("modules").display()
    ));
    lab.project.write("m.toml", "[probes.p]\ncommand = ['true']\n");
    let mut run = lab.command("run m.toml --out out");
    run.env_remove("BASH_FUNC_module%%").env_remove("BASH_ENV");
    Ran::of(run.env("PATH", format!("/from/cron:{}", std::env::var("PATH").unwrap()))).exits(0);
}

/// A user with no session, no subordinate ids and no running service, as on most clusters.
#[test]
#[ignore = "heavy: loads an image into Podman"]
fn a_job_runs_rootless_podman_for_itself() {
    const USER: &str = "setpriv --reuid=65534 --regid=65534 --clear-groups";
    ensure_packages("podman catatonit");
    docker::ensure_base_image();
    let lab = Lab::new("");
    let (home, project) = (lab.project.path(""), &lab.project);
    let limits = "[containers]\ndefault_ulimits = []\n[engine]\nruntime = 'runc'\nevents_logger = 'file'\n";
    let storage = "[storage]\ndriver = 'overlay'\n[storage.options.overlay]\nignore_chown_errors = 'true'\n";
    project
        .write(".config/containers/containers.conf", limits)
        .write(".config/containers/storage.conf", storage);
    project.write("site.toml", "runtime = 'podman'\nspool = 'spool'\ntries = 1\ncells-per-batch = 1\n");
    let probe = "[probes.p]\ncommand = ['sh', '-c', 'test -e /run/.containerenv']\n";
    project.write("m.toml", format!("[axes.env]\nN = ['1', '2', '3']\n{probe}"));
    // The image is only in the node's store, since the user's own asks for a session's folder.
    let as_user = format!("{USER} env -i PATH=$PATH HOME=$PWD TMPDIR=$PWD/tmp");
    let node_store = "tmp/gfxmatrix-podman-store-65534";
    sh(
        &home,
        &format!(
            "cp {} gfxmatrix; mkdir -p -m 700 {node_store} session/run; chown -R 65534:65534 .
             docker save {} | {as_user} XDG_DATA_HOME=$PWD/{node_store} podman load
             {as_user} XDG_RUNTIME_DIR=$PWD/session/run podman images
             kill $(cat session/run/libpod/tmp/pause.pid); rm -r session/run; chown 0 session",
            env!("CARGO_BIN_EXE_gfxmatrix"),
            docker::BASE_IMAGE,
        ),
    );
    // Three jobs, two at a time, share the store. Then it is the user's own, and no other has the image.
    for variables in [
        "XDG_RUNTIME_DIR=$PWD/session/run".to_owned(),
        format!("XDG_DATA_HOME=$PWD/{node_store} TMPDIR=$PWD"),
    ] {
        let script = format!(
            "{as_user} {variables} SLURM_CONF=$SLURM_CONF GFXMATRIX_LEASES=$PWD/leases \
             ./gfxmatrix run m.toml --out out --engine slurm --site site.toml --default-image {}
             status=$?; {as_user} XDG_DATA_HOME=$PWD/{node_store} podman system migrate; exit $status",
            docker::BASE_IMAGE
        );
        let mut run = Command::new("bash");
        run.args(["-c", &script]).current_dir(&home);
        Ran::of(&mut lab.cluster.aim(run)).exits(0);
        let results = project.results();
        assert_eq!(results.verdicts(), ["pass"; 3]);
        let host = &results.0["hosts"][results.cells()[0]["host"].as_str().unwrap()];
        assert!(host["engine"].as_str().unwrap().starts_with("podman"), "{host:#}");
    }
    wait_until("the service's end", || !is_running("unix:///tmp/gfxmatrix-podman-"));
}

#[test]
fn a_node_without_podman_says_so() {
    let lab = Lab::new("runtime = 'podman'\ntries = 1\n");
    lab.set_up_first("export PATH=/nowhere TMPDIR=$PWD");
    lab.project.write("m.toml", "[probes.p]\ncommand = ['true']\n");
    lab.run("").exits(3).says("cannot run `podman`; load it in the site file's `setup`");
}
