//! A suite's results come from the node test by test.

use super::Lab;
use crate::suite::{assert_each_trouble_was_told_apart, write_troubled_suite};

#[test]
fn each_trouble_of_a_suite_is_told_apart_on_slurm() {
    let lab = Lab::new("");
    write_troubled_suite(&lab.project, 3);
    lab.run("").exits(1);
    assert_each_trouble_was_told_apart(&lab.project);
}
