//! A panic in any of a pool's threads ends as an error, and leaves nothing held.

use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::Duration;

use super::{Event, Gpus, Job, Machine, Pool, Scheduler};
use crate::domain::outcome::End;
use crate::domain::spec::{CellSpec, Probe, Program};
use crate::execution::index::{Client, HostSettings};
use crate::execution::install::Provisioner;
use crate::execution::runtime::faulty::{Faulty, PanicIn};

/// It has one GPU and one slot, so a lease or a slot that is not given back stops the next cell.
fn machine(cache: &Path, place: Option<PanicIn>) -> Machine {
    let index = Arc::new(Client::new(HostSettings::default()));
    Machine {
        main: Provisioner::new(Box::new(Faulty::new(cache, place)), index, Arc::default()),
        uncontained: None,
        gpus: Gpus::simulated(&["gfx942".into()], 1),
        jobs: Some(1),
        secrets: Arc::default(),
    }
}

/// How each of two cells ends, on one machine for each of `places`.
fn ends(places: &'static [Option<PanicIn>]) -> Vec<&'static str> {
    let (done, finished) = channel();
    std::thread::spawn(move || {
        let dir = tempfile::tempdir().unwrap();
        let pool = Pool::new(places.iter().map(|place| machine(dir.path(), *place)).collect());
        let cell = Arc::new(CellSpec {
            gfx: "gfx942".into(),
            probe: Arc::new(Probe { program: Program::Command(vec!["true".into()]), ..Default::default() }),
            timeout_seconds: 60.0,
            ..Default::default()
        });
        let job = |number| {
            let log = dir.path().join(format!("{number}.log"));
            Job { number, cell: Arc::clone(&cell), log, ..Default::default() }
        };
        let mut ends = Vec::new();
        let mut listen = |event| {
            if let Event::Finished(number, outcome) = event {
                ends.push((number, outcome.end));
            }
            Ok(())
        };
        pool.watch(&pool.submit(vec![job(0), job(1)]).unwrap(), &mut listen).unwrap();
        drop((pool, dir));
        done.send(ends).unwrap();
    });
    let mut ends = finished.recv_timeout(Duration::from_secs(120)).expect("the run ends");
    ends.sort_by_key(|(number, _)| *number);
    let word = |(_, end)| match end {
        End::Error(message) if message.contains("gfxmatrix itself failed: planted") => "panic",
        End::Ran(seen) if seen.ending.exit_code == Some(0) => "ran",
        other => panic!("{other:?}"),
    };
    ends.into_iter().map(word).collect()
}

#[test]
fn a_panic_in_a_cell_ends_that_cell_and_frees_its_gpu_and_slot() {
    assert_eq!(ends(&[Some(PanicIn::Starting)]), ["panic", "ran"]);
    assert_eq!(ends(&[Some(PanicIn::Running)]), ["panic", "ran"]);
}

#[test]
fn a_panic_while_preparing_ends_the_cells_of_that_environment() {
    assert_eq!(ends(&[Some(PanicIn::Preparing)]), ["panic", "panic"]);
}

#[test]
fn a_panic_in_a_dispatcher_ends_only_the_cells_that_no_other_host_can_run() {
    assert_eq!(ends(&[Some(PanicIn::Dispatching)]), ["panic", "panic"]);
    assert_eq!(ends(&[Some(PanicIn::Dispatching), None]), ["ran", "ran"]);
}
