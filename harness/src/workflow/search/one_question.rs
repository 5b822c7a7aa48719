//! A search that another workflow starts, in a session that it has open.

use anyhow::Result;

use super::Searcher;
use crate::domain::knowledge::workarounds::Workarounds;
use crate::domain::matrix::Matrix;
use crate::domain::model::Search;
use crate::store::Purpose;
use crate::workflow::session::{Session, new_run_info};
use crate::workflow::world::World;

pub enum Question<'a> {
    Cause,
    Cure(&'a Workarounds),
}

/// Stores the answer if there is one, or if it is the `last_try`.
pub fn ask(
    session: &Session,
    (matrix, bad): (&Matrix, &[usize]),
    world: &World,
    question: Question,
    last_try: bool,
) -> Result<Search> {
    let steps = session.store.begin_run(new_run_info(matrix), Purpose::Search, "triage")?;
    let mut searcher = Searcher::new(session.runner(), matrix, world, steps)?;
    searcher.jobs = world.engine.jobs.map(usize::from);
    let found = match question {
        Question::Cause => super::bisect::bisect(&searcher, None, bad)?,
        Question::Cure(workarounds) => super::fix::fix(&searcher, bad, workarounds)?,
    };
    if found.has_answer() || last_try {
        session.store.add_search(&searcher.steps, &found)?;
    }
    searcher.finish()?;
    Ok(found)
}
