//! Shows the runner's events: bars on a terminal, plain lines anywhere else.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io::IsTerminal;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::output;
use crate::domain::model::{CellResult, Verdict};
use crate::domain::names::CellId;
use crate::domain::spec::title;
use crate::util::text::{head, one_line};
use crate::workflow::runner::{Event, Listener};

const TICK: Duration = Duration::from_millis(120);

pub struct Progress {
    bars: Option<Bars>,
    done: Cell<usize>,
    total: Cell<usize>,
}

struct Bars {
    all: MultiProgress,
    overall: ProgressBar,
    running: RefCell<HashMap<CellId, ProgressBar>>,
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("a fixed template is valid").progress_chars("=> ")
}

impl Progress {
    pub fn new() -> Progress {
        let is_live = std::io::stderr().is_terminal()
            && std::env::var_os("CI").is_none()
            && std::env::var_os("TERM").is_some_and(|terminal| terminal != "dumb");
        let bars = is_live.then(|| {
            let all = MultiProgress::new();
            let overall = all.add(
                ProgressBar::new(0).with_style(style("[{bar:30}] {pos}/{len} cells {elapsed} {wide_msg}")),
            );
            Bars { all, overall, running: RefCell::default() }
        });
        Progress { bars, done: Cell::new(0), total: Cell::new(0) }
    }

    /// A line that stays, above the bars.
    pub fn say(&self, line: &str) {
        match &self.bars {
            Some(bars) => bars.all.suspend(|| output::message(line)),
            None => output::message(line),
        }
    }

    pub fn finish(&self) {
        if let Some(bars) = &self.bars {
            bars.running
                .take()
                .into_values()
                .chain([bars.overall.clone()])
                .for_each(|bar| bar.finish_and_clear());
        }
    }

    fn finished(&self, result: &CellResult) {
        self.done.set(self.done.get() + 1);
        if let Some(bars) = &self.bars {
            bars.overall.inc(1);
            if let Some(bar) = bars.running.borrow_mut().remove(&result.id) {
                bar.finish_and_clear();
            }
            // The summary groups these; on a terminal they would only scroll the failures away.
            if matches!(result.verdict, Verdict::Pass | Verdict::Skipped) {
                return;
            }
        }
        let notes = [
            (result.expected.is_some(), " (expected)"),
            (result.reused, " (unchanged)"),
            (result.evidence == Some(crate::domain::model::Evidence::Simulated), " (simulated)"),
            (
                result.verdict == Verdict::Pass && result.wants_gpu() && !result.works_on_gpu(),
                " (not shown to work on the GPU)",
            ),
        ];
        let notes: String = notes.iter().filter(|(applies, _)| *applies).map(|(_, note)| *note).collect();
        let error = result.error.as_deref().and_then(|error| error.lines().next());
        let error = error.map_or(String::new(), |error| format!(": {}", head(error, 160)));
        let (done, total, verdict) = (self.done.get(), self.total.get(), result.verdict.name());
        self.say(&format!(
            "[{done}/{total}] {verdict}{notes} {} {}{error}",
            result.id,
            one_line(&title(&result.axes))
        ));
    }
}

impl Listener for Progress {
    fn hear(&self, event: Event) {
        match (event, &self.bars) {
            (Event::Queued(count), bars) => {
                self.total.set(self.total.get() + count);
                if let Some(bars) = bars {
                    bars.overall.inc_length(count as u64);
                    bars.overall.enable_steady_tick(TICK);
                }
            }
            (Event::Working(step), Some(bars))
                if step.starts_with("resolving") || step.starts_with("installing") =>
            {
                bars.overall.set_message(one_line(step));
            }
            (Event::Working(step), _) => self.say(step),
            (Event::Started(cell), Some(bars)) => {
                bars.running.borrow_mut().entry(cell.id.clone()).or_insert_with(|| {
                    let bar = bars.all.insert_before(&bars.overall, ProgressBar::new_spinner());
                    bar.set_style(style("{spinner} {elapsed:>4} {wide_msg}"));
                    bar.set_message(one_line(&cell.title()));
                    bar.enable_steady_tick(TICK);
                    bar
                });
            }
            (Event::Started(_), None) => {}
            (Event::Finished(result), _) => self.finished(result),
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.finish();
    }
}
