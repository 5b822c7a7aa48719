//! The board's choices, with no engine.

use proptest::prelude::*;

use super::*;
use crate::domain::spec::CellSpec;

/// Machines of one slot each, and so many jobs for each environment.
fn board(machines: usize, sizes: &[usize]) -> JobBoard {
    let mut board = JobBoard::new(
        (0..machines).map(|at| MachineState { name: format!("h{at}"), ..Default::default() }).collect(),
    );
    let environments = sizes.iter().enumerate().flat_map(|(at, size)| std::iter::repeat_n(at, *size));
    board.add(environments.enumerate().map(|(number, environment)| {
        let mut cell = CellSpec { gfx: Target::Cpu, ..Default::default() };
        cell.environment.setup = vec![environment.to_string()];
        (Job { number, cell: Arc::new(cell), ..Default::default() }, vec![true; machines])
    }));
    board
}

fn prepare(board: &mut JobBoard, at: usize) -> Option<usize> {
    let (group, _) = board.claim_preparation(at, None)?;
    board.set_ready(group, at, Arc::default());
    Some(group)
}

fn start(board: &mut JobBoard, at: usize) -> Option<Assignment> {
    let (group, job) = board.offer(at, &[])?;
    board.accept(group, at, &job)
}

#[test]
fn an_environment_is_made_twice_only_for_a_long_queue() {
    let mut short = board(2, &[3]);
    assert_eq!([prepare(&mut short, 0), prepare(&mut short, 1)], [Some(0), None]);
    let mut long = board(3, &[6]);
    assert_eq!([0, 1, 2].map(|at| prepare(&mut long, at)), [Some(0), Some(0), None]);
}

#[test]
fn a_host_that_has_an_environment_gets_its_cells_unless_it_is_away() {
    let mut board = board(2, &[2]);
    let environment = board.groups[0].environment.clone();
    board.machines[1].environments.insert(environment);
    assert_eq!(prepare(&mut board, 0), None);
    board.machines[1].presence = Presence::Away;
    assert_eq!(prepare(&mut board, 0), Some(0));
}

#[test]
fn cells_that_went_down_together_are_tried_apart() {
    let mut board = board(1, &[2]);
    prepare(&mut board, 0);
    for Assignment { group, job, .. } in [start(&mut board, 0).unwrap(), start(&mut board, 0).unwrap()] {
        assert!(board.release(0, group, &job, Some(NoResult::HostLost { during_probe: true })).is_none());
    }
    let first = start(&mut board, 0).unwrap();
    assert!(start(&mut board, 0).is_none());
    board.release(0, first.group, &first.job, None);
    assert!(start(&mut board, 0).is_some());
}

#[test]
fn a_new_container_goes_to_a_group_that_has_none() {
    for (reuses_containers, groups) in [(true, [0, 1, 0, 0, 1]), (false, [0, 0, 0, 1, 1])] {
        let mut board = board(1, &[3, 2]);
        board.machines[0].reuses_containers = reuses_containers;
        while prepare(&mut board, 0).is_some() {}
        assert_eq!(groups.map(|_| start(&mut board, 0).unwrap().group), groups);
    }
}

#[test]
fn a_groups_last_jobs_can_count_on_the_containers_of_its_running_ones() {
    let mut board = board(1, &[4]);
    board.machines[0].reuses_containers = true;
    prepare(&mut board, 0);
    let first = start(&mut board, 0).unwrap();
    assert!(!board.has_container_for_each_job(0, 0));
    start(&mut board, 0);
    assert!(board.has_container_for_each_job(0, 0));
    board.release(0, first.group, &first.job, None);
    assert!(!board.has_container_for_each_job(0, 0));
}

#[test]
fn looking_ahead_takes_no_job_and_sees_only_what_is_ready() {
    let mut board = board(1, &[1, 1, 1]);
    prepare(&mut board, 0);
    prepare(&mut board, 0);
    let upcoming =
        |target: &str, skipped| board.upcoming(0, &target.into(), skipped).map(|(job, _)| job.number);
    assert_eq!([0, 1, 2].map(|skipped| upcoming("cpu", skipped)), [Some(0), Some(1), None]);
    assert_eq!(upcoming("gfx1100", 0), None);
    assert_eq!(start(&mut board, 0).unwrap().job.number, 0);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_job_ends_once_whatever_befalls_the_hosts(
        machines in 1..4usize,
        sizes in prop::collection::vec(1..7usize, 1..5),
        luck in prop::collection::vec(0..9u8, 0..60),
    ) {
        let (mut board, mut luck) = (board(machines, &sizes), luck.into_iter());
        let (mut ended, mut strikes) = (Vec::new(), HashMap::<usize, usize>::new());
        for at in (0..machines).cycle().take(2000) {
            let mut no_result = || match luck.next() {
                Some(0 | 1) => Some(NoResult::HostLost { during_probe: true }),
                Some(2) => Some(NoResult::Failed(End::Error("broke".into()))),
                _ => None,
            };
            if board.machines[at].presence == Presence::Gone {
                continue;
            }
            if let Some((group, _)) = board.claim_preparation(at, None) {
                match no_result() {
                    Some(no_result) => ended.extend(board.set_unprepared(group, at, no_result).iter().map(|(job, _)| job.number)),
                    None => board.set_ready(group, at, Arc::default()),
                }
            }
            let Some(Assignment { group, job, .. }) = start(&mut board, at) else { continue };
            let no_result = no_result();
            let (has_result, is_lost) = (no_result.is_none(), matches!(no_result, Some(NoResult::HostLost { .. })));
            prop_assert!(strikes.get(&job.number) < Some(&2));
            if board.release(at, group, &job, no_result).is_some() || has_result {
                ended.push(job.number);
            }
            if is_lost {
                *strikes.entry(job.number).or_default() += 1;
                match luck.next() {
                    Some(0..3) => board.machines[at].presence = Presence::Gone,
                    _ => board.welcome_back(at),
                }
                ended.extend(board.take_hopeless().iter().map(|(job, _)| job.number));
            }
        }
        ended.sort_unstable();
        prop_assert_eq!(ended, (0..sizes.iter().sum()).collect::<Vec<usize>>());
        prop_assert!(board.is_done());
    }
}
