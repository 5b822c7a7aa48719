use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::domain::model::AxisKind;

pub fn versions(name: &str, values: &[&str]) -> AxisInfo {
    let values: Vec<String> = values.iter().map(|&value| value.into()).collect();
    AxisInfo { name: name.into(), kind: AxisKind::Package, ordered: values.len(), values }
}

pub fn variable(name: &str, values: &[&str]) -> AxisInfo {
    AxisInfo { kind: AxisKind::Env, ordered: 0, ..versions(name, values) }
}

/// `outcome` is "pass", "skipped", "error" or a signature.
pub fn cell(axes: &[AxisInfo], point: &[usize], outcome: &str) -> CellResult {
    let verdict = Verdict::ALL.into_iter().find(|verdict| verdict.name() == outcome).unwrap_or(Verdict::Fail);
    CellResult {
        id: format!("{point:?}").into(),
        axes: axes
            .iter()
            .zip(point)
            .map(|(axis, &at)| (axis.name.clone(), axis.values[at].clone()))
            .collect(),
        verdict,
        gfx: "cpu".into(),
        signature: verdict.is_failure().then(|| outcome.into()),
        ..CellResult::default()
    }
}

pub fn product(axes: &[AxisInfo], mut outcome: impl FnMut(&[usize]) -> &'static str) -> Vec<CellResult> {
    let points = axes.iter().fold(vec![vec![]], |points: Vec<Vec<usize>>, axis| {
        points
            .iter()
            .flat_map(|head| (0..axis.values.len()).map(move |at| [&head[..], &[at]].concat()))
            .collect()
    });
    points.iter().map(|point| cell(axes, point, outcome(point))).collect()
}

pub fn fails_if(condition: bool) -> &'static str {
    if condition { "boom" } else { "pass" }
}

fn only(axes: &[AxisInfo], cells: &[CellResult]) -> Cause {
    let [cause] = causes(axes, cells).try_into().expect("one cause");
    cause
}

fn holds(when: &When, cell: &CellResult) -> bool {
    when.iter().all(|(axis, values)| values.contains(&cell.axes[axis]))
}

pub fn two_variables() -> [AxisInfo; 2] {
    [variable("A", &["0", "1"]), variable("B", &["0", "1"])]
}

fn four_axes() -> Vec<AxisInfo> {
    ["a", "b", "c", "d"].map(|name| versions(name, &["0", "1", "2"])).into()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    /// Each mask is the set of failing values of one axis; 7 means that the axis does not matter.
    #[test]
    fn recovers_a_planted_cause(masks in prop::array::uniform4(1..8usize), kept in any::<[bool; 32]>()) {
        let axes = four_axes();
        let cells = product(&axes, |at| fails_if(at.iter().zip(masks).all(|(at, mask)| mask >> at & 1 == 1)));
        let planted: When = axes.iter().zip(masks).filter(|(_, mask)| *mask != 7).map(|(axis, mask)| {
            (axis.name.clone(), (0..3).filter(|at| mask >> at & 1 == 1).map(|at| at.to_string()).collect())
        }).collect();
        let cause = only(&axes, &cells);
        prop_assert_eq!(&cause.when, &planted);
        prop_assert!(cause.alternatives.is_empty() && cause.or_when.is_empty());

        let sample: Vec<_> = cells.into_iter().zip(kept.iter().cycle()).filter(|x| *x.1).map(|x| x.0).collect();
        for cause in causes(&axes, &sample) {
            let offered = || [&cause.when].into_iter().chain(cause.alternatives.iter().map(|other| &other.when));
            let is_planted = offered().any(|when| when.keys().eq(planted.keys()));
            prop_assert!(cause.when.len() < planted.len() || is_planted);
        }
    }

    #[test]
    fn conditions_hold_for_the_failures_and_for_no_pass(marks in prop::collection::vec(0..12usize, 81)) {
        let axes = four_axes();
        let mut marks = marks.into_iter();
        let cells = product(&axes, |_| *["one", "two", "skipped", "error"].get(marks.next().unwrap()).unwrap_or(&"pass"));
        for cause in causes(&axes, &cells).iter().filter(|cause| cause.extent != Extent::SomeCells) {
            let conditions: Vec<&When> = [&cause.when].into_iter().chain(&cause.or_when).collect();
            let own: Vec<_> = cells.iter().filter(|cell| cause.cells.contains(&cell.id)).collect();
            prop_assert!(own.iter().all(|cell| conditions.iter().any(|when| holds(when, cell))));
            for when in conditions {
                let admits_a_pass = |when: &When| cells.iter().any(|cell| cell.verdict == Verdict::Pass && holds(when, cell));
                prop_assert!(!admits_a_pass(when));
                for (axis, values) in when {
                    let seen = |value| own.iter().any(|cell| holds(when, cell) && &cell.axes[axis] == value);
                    prop_assert!(values.iter().all(seen));
                    let mut smaller = when.clone();
                    smaller.remove(axis);
                    prop_assert!(admits_a_pass(&smaller));
                }
            }
        }
    }
}
