use std::collections::HashSet;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::commands::Cluster;
use super::grant::{Variables, granted};
use super::{Site, batches};
use crate::engine::Job;
use crate::gpu::Discovery;
use crate::model::Gpu;
use crate::spec::CellSpec;

/// The render minor and index of each granted GPU, on a node that lists those with `minors`.
fn grant(minors: &[u32], denied: &[u32], job_gpus: &str, visible: &str) -> Option<Vec<(u32, u32)>> {
    let gpu = |(index, &render_minor): (u32, &u32)| Gpu {
        index,
        render_minor,
        unique_id: Some(format!("{render_minor:016x}")),
        ..Default::default()
    };
    let notes = (minors.len()..3).map(|_| "cannot be read".to_owned()).collect();
    let found = Discovery { gpus: (0..).zip(minors).map(gpu).collect(), notes, ..Default::default() };
    let said = Variables { job_gpus: Some(job_gpus.to_owned()), visible: Some(visible.to_owned()) };
    let gpus = granted(&found, &said, |gpu| denied.contains(&gpu.render_minor)).ok()?;
    Some(gpus.iter().map(|gpu| (gpu.render_minor, gpu.index)).collect())
}

#[test]
fn the_third_gpu_is_found_however_slurm_names_it() {
    let all = [128, 129, 130];
    for (job_gpus, visible) in [("2", "2"), ("2", ""), ("", "2"), ("2", "0"), ("0", "GPU-0000000000000082")] {
        assert_eq!(grant(&all, &[], job_gpus, visible), Some(vec![(130, 2)]), "{job_gpus} {visible}");
    }
    for visible in ["0", ""] {
        assert_eq!(grant(&[130], &[], "2", visible), Some(vec![(130, 0)]));
        assert_eq!(grant(&all, &[128, 129], "2", visible), Some(vec![(130, 0)]));
    }
}

#[test]
fn a_grant_that_is_unclear_gives_no_gpu() {
    assert_eq!(grant(&[128, 129, 130], &[], "", ""), None);
    assert_eq!(grant(&[128, 130], &[], "2", ""), None);
    assert_eq!(grant(&[128, 129, 130], &[], "7", "7"), Some(Vec::new()));
    assert_eq!(grant(&[128, 129, 130], &[], "", "NoDevFiles"), Some(Vec::new()));
}

#[test]
fn the_smaller_limit_on_arrays_holds() {
    let config = "MaxArraySize            = 1001\nSchedulerParameters     = defer,max_array_tasks=50,x\n";
    assert_eq!(Cluster::from_config(config).max_array, 50);
    assert_eq!(Cluster::from_config("MaxArraySize = 0\n").max_array, 0);
}

fn site(text: &str) -> Result<Site, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    Site::load(Some(file.path())).map_err(|error| error.message)
}

#[test]
fn a_site_becomes_sbatch_flags() {
    let text = "\u{feff}account = 'a'\r\ntime = '90s'\r\nsbatch = ['--mem=8G']\r\n\
                [targets]\r\nGFX942 = { partition = 'p', constraint = 'c' }\r\ngfx1151 = { gres = 'none' }\r\n";
    let flags = |target| site(text).unwrap().sbatch_flags(target).join(" ");
    assert_eq!(flags("gfx942"), "--account=a --time=2 --partition=p --constraint=c --gres=gpu:1 --mem=8G");
    assert_eq!(flags("gfx1151"), "--account=a --time=2 --exclusive --mem=8G");
    assert_eq!(flags("cpu"), "--account=a --time=2 --mem=8G");
}

#[test]
fn a_mistake_in_a_site_is_named() {
    for (text, message) in [
        ("acount = 'a'", "unknown field `acount`"),
        ("time = '01:00:00'", "write a time such as"),
        ("[targets.mi300]", "`mi300` is neither"),
        ("sbatch = ['--mem 8G']", "is not one flag"),
        ("sbatch = ['-Jmine']", "cannot be in `sbatch`"),
        ("cells-per-batch = 0", "nonzero"),
        ("socket = '/a.sock'", "needs runtime"),
    ] {
        let error = site(text).unwrap_err();
        assert!(error.contains(message), "{error}");
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), cases: 64, failure_persistence: None, ..Config::default() })]

    #[test]
    fn batches_hold_each_job_once_and_split_no_small_environment(
        cells in prop::collection::vec((0..3u8, 0..6u8), 0..60), size in 1..12usize
    ) {
        let job = |(number, (target, python)): (usize, &(u8, u8))| {
            let mut cell = CellSpec { gfx: target.to_string(), ..Default::default() };
            cell.environment.python = Some(python.to_string());
            Job { number, cell: Arc::new(cell), ..Default::default() }
        };
        let jobs = batches::with_keys(cells.iter().enumerate().map(job).collect());
        let packed = batches::pack(jobs.iter().map(|(key, job)| (key, job)), size);
        let kind = |key: &String| cells[jobs.iter().position(|(own, _)| own == key).unwrap()];
        prop_assert_eq!(packed.concat().len(), cells.len());
        prop_assert_eq!(packed.iter().flatten().collect::<HashSet<_>>().len(), cells.len());
        for batch in &packed {
            prop_assert!(batch.len() <= size && batch.iter().all(|key| kind(key).0 == kind(&batch[0]).0));
        }
        for cell in &cells {
            let holding = packed.iter().filter(|batch| batch.iter().any(|key| kind(key) == *cell)).count();
            prop_assert_eq!(holding, cells.iter().filter(|other| *other == cell).count().div_ceil(size));
        }
    }
}
