//! A controller that will not take a job just now.

use std::os::unix::fs::PermissionsExt;

use super::Lab;
use crate::support::slurm::Cluster;
use crate::support::{Ran, wait_until};

/// A refusal that cost a try would end a cell.
const ONE_TRY: &str = "tries = 1\ncells-per-batch = 1\n";
const THREE_CELLS: &str = "[axes.env]\nN = ['1', '2', '3']\n[probes.p]\ncommand = ['true']\n";

fn lab(cluster: Cluster, site: &str) -> Lab {
    let lab = Lab::on(cluster, &format!("{ONE_TRY}{site}"));
    lab.project.write("m.toml", THREE_CELLS);
    lab
}

/// Runs the matrix with the real commands, each behind its shell lines.
fn run_behind(lab: &Lab, wrappers: &[(&str, &str)]) -> Ran {
    for (program, lines) in wrappers {
        let name = format!("bin/{program}");
        lab.project.write(&name, format!("#!/bin/bash\n{lines}\nexec /usr/bin/{program} \"$@\"\n"));
        std::fs::set_permissions(lab.project.path(&name), PermissionsExt::from_mode(0o755)).unwrap();
    }
    let path = format!("{}:{}", lab.project.path("bin").display(), std::env::var("PATH").unwrap());
    Ran::of(lab.command("run m.toml --out out").env("PATH", path))
}

fn refusal(limit: &str) -> String {
    format!(
        "echo \"sbatch: error: {limit}\nsbatch: error: Batch job submission failed: Job violates \
         accounting/QOS policy (job submit limit, user's size and/or time limits)\" >&2; exit 1"
    )
}

#[test]
fn a_submit_limit_smaller_than_an_array_is_waited_for() {
    let lab = lab(Cluster::start(), "");
    let one_job = format!(
        "if [[ $* != *--array=0-0* || -n $(squeue -h) ]]; then {}; fi",
        refusal("QOSMaxSubmitJobPerUserLimit")
    );
    let ran = run_behind(&lab, &[("sbatch", &one_job)]).exits(0);
    assert_eq!(lab.project.results().verdicts(), ["pass"; 3]);
    assert_eq!(ran.stderr.matches("waiting to submit more cpu cells").count(), 1, "{}", ran.stderr);
    assert!(lab.spooled().is_empty());
}

#[test]
fn a_limit_that_never_lifts_ends_after_max_wait_and_one_on_size_at_once() {
    let lab = lab(Cluster::start(), "max-wait = '3s'\n");
    for (limit, waits) in [("AssocMaxSubmitJobLimit", true), ("QOSMaxWallDurationPerJobLimit", false)] {
        run_behind(&lab, &[("sbatch", &refusal(limit))]).exits(3);
        for cell in lab.project.results().cells() {
            let error = cell["error"].as_str().unwrap();
            assert!(error.contains(limit) && error.contains("max-wait") == waits, "{cell:#}");
        }
    }
}

#[test]
fn a_failover_costs_no_try() {
    let lab = lab(Cluster::start(), "");
    let standby =
        "[ -e $0.asked ] || { touch $0.asked; echo 'Slurm backup controller in standby mode' >&2; exit 1; }";
    let ran = run_behind(&lab, &["scontrol", "sbatch", "squeue"].map(|program| (program, standby))).exits(0);
    ran.says("scontrol failed: Slurm backup").says("sbatch failed: Slurm backup");
    assert_eq!(lab.project.results().verdicts(), ["pass"; 3]);
}

#[test]
fn a_drained_partition_is_waited_for() {
    let lab = lab(Cluster::start(), "");
    lab.cluster.tell("scontrol update PartitionName=main State=DRAIN");
    let run = lab.spawn("--only N=1");
    wait_until("the refusal", || lab.project.read("messages").contains("Required partition not available"));
    lab.cluster.tell("scontrol update PartitionName=main State=UP");
    lab.ends(run, 0);
}

/// The controller counts a job until it forgets it, which it does once a minute.
#[test]
#[ignore = "heavy: waits for the controller to purge its jobs"]
fn an_array_larger_than_the_whole_queue_goes_out_in_parts() {
    let lab = lab(Cluster::with("MaxJobCount=2\nMinJobAge=2"), "");
    lab.project.write("m.toml", THREE_CELLS.replace(", '3'", ""));
    lab.run("").exits(0).says("sleeping and retrying");
    assert_eq!(lab.project.results().verdicts(), ["pass"; 2]);
}

#[test]
#[ignore = "heavy: installs and starts Slurm's accounting database"]
fn every_submit_limit_of_the_accounting_database_is_waited_for() {
    let accounting = "AccountingStorageType=accounting_storage/slurmdbd\nAccountingStorageEnforce=limits,qos";
    let lab = lab(Cluster::with(accounting), "");
    for (holder, setting, limit) in [
        ("qos normal", "MaxSubmitJobsPerUser", "QOSMaxSubmitJobPerUserLimit"),
        ("qos normal", "MaxSubmitJobsPerAccount", "MaxSubmitJobsPerAccount"),
        ("qos normal", "GrpSubmitJobs", "QOSGrpSubmitJobsLimit"),
        ("user root", "MaxSubmitJobs", "AssocMaxSubmitJobLimit"),
        ("user root", "GrpSubmitJobs", "AssocGrpSubmitJobsLimit"),
    ] {
        lab.cluster.tell(&format!("sacctmgr -i modify {holder} set {setting}=1"));
        wait_until(limit, || {
            let mut trial = std::process::Command::new("sbatch");
            trial.args(["--test-only", "--array=0-1", "--wrap=true"]);
            Ran::of(&mut lab.cluster.aim(trial)).stderr.contains(limit)
        });
        lab.run("").exits(0).says(limit);
        assert_eq!(lab.project.results().verdicts(), ["pass"; 3], "{limit}");
        lab.cluster.tell(&format!("sacctmgr -i modify {holder} set {setting}=-1"));
    }
}
