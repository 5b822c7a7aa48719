//! The sentences of a search that goes down to commits.

use crate::domain::build::Method;
use crate::domain::commits::label;
use crate::domain::model::{CellResult, CommitRef, Culprit, MovedRepository, Package, Suspect};
use crate::util::error::Hinted;
use crate::util::text::{counted, line, listed};

pub const UNSTEADY: &str = "its two ends did not behave the same when they were run again";
const MAX_SUBJECT_CHARS: usize = 120;
const MAX_CANDIDATES: usize = 5;

fn named(commit: &str, subject: &str) -> String {
    format!("{} \"{}\"", label(commit), line(subject, MAX_SUBJECT_CHARS))
}

/// Such as `mylib commit 6f04796af1c2 "Add Tensor"`. Null for a culprit that is not one commit.
pub fn commit(culprit: &Culprit) -> Option<String> {
    Some(format!(
        "{} commit {}",
        culprit.axis,
        named(culprit.commit.as_ref()?, culprit.subject.as_deref().unwrap_or_default())
    ))
}

/// What goes under a culprit: its link, how it was found, and the commits of a range.
pub fn details(culprit: &Culprit) -> Vec<String> {
    let mut lines = Vec::from_iter(culprit.link.clone());
    lines.extend(culprit.between.iter().map(|[good, bad]| format!("it lies between {good} and {bad}")));
    if culprit.found_by == Some(Method::Overlay) {
        lines.push(
            "found by overlay: each commit's Python files were run on the newer release's native code"
                .to_owned(),
        );
    }
    let candidate = |one: &CommitRef| {
        format!("it may be {} {}", named(&one.commit, &one.subject), one.link.as_deref().unwrap_or_default())
    };
    lines.extend(
        culprit.candidates.iter().take(MAX_CANDIDATES).map(|one| candidate(one).trim_end().to_owned()),
    );
    let more = culprit.candidates.len().saturating_sub(MAX_CANDIDATES);
    lines.extend((more > 0).then(|| format!("or {}, which the JSON lists", counted(more, "other commit"))));
    lines
}

pub fn no_source(package: &str) -> String {
    format!("To go on to a commit of {package}, add [sources.{package}] with its `git` to the matrix.")
}

pub fn no_tag(package: &Package, tag: &str) -> String {
    match package.commit {
        Some(_) => format!("its repository no longer has the commit {}", label(tag)),
        None => format!(
            "its repository has no tag `{tag}`; say how its releases are tagged with `tag` in [sources.{}]",
            package.name
        ),
    }
}

pub fn not_searched(package: &str, error: &anyhow::Error) -> String {
    format!(
        "The commits of {package} were not searched: {}.",
        Hinted::of(error).message.trim_end_matches('.')
    )
}

fn way(method: Method) -> &'static str {
    match method {
        Method::Ci => "CI's wheels",
        Method::Overlay => "Overlays",
        Method::Build => "Builds",
    }
}

pub fn no_answer(package: &str, method: Method, reason: &str) -> String {
    format!("{} of {package} led to no commit: {}.", way(method), reason.trim_end_matches('.'))
}

pub fn ending(result: Option<&CellResult>) -> String {
    let error = result.and_then(|result| result.error.as_deref()?.lines().next());
    error.unwrap_or("none of its commits could be tested").to_owned()
}

pub fn not_alone(commit: &str, others: &[Suspect]) -> String {
    let others = listed(others.iter().map(|other| &other.fact), 5);
    format!("{} is only a suspect, since the evidence for it also rests on {others}", label(commit))
}

pub fn ends_agree(package: &str, method: Method) -> String {
    format!(
        "{} of {package} do not show what its two releases do, so the cause may lie in how a release was built.",
        way(method)
    )
}

pub fn native(package: &str, builds: bool) -> String {
    let advice = if builds {
        String::new()
    } else {
        format!(" To build its commits, set `build = true` in [sources.{package}].")
    };
    format!(
        "Both releases' Python files behave alike over the newer wheel of {package}, so the change lies in native code, \
         or in a file that the overlay leaves out.{advice}"
    )
}

pub fn may_be_native(package: &str) -> String {
    format!(
        "No older commit of {package} that runs over the newer wheel has the older behaviour. So the change may also lie \
         in the native code of any commit between the releases."
    )
}

pub fn on_a_side_branch(package: &str, older: &str, fork: &str) -> String {
    format!(
        "{package} {older} is on another branch than the newer side, and the change is in that branch's own commits, after {}.",
        label(fork)
    )
}

pub fn merged_by(commit: &str, merge: &CommitRef) -> String {
    format!("{} came in with the merge {}.", label(commit), named(&merge.commit, &merge.subject))
}

pub fn merge_itself(merge: &str) -> String {
    format!("{} is a merge, and neither of its parents has the change.", label(merge))
}

pub fn in_branch(old: &str, new: &str) -> String {
    format!(
        "In the merged branch, the change lies between {} and {}, where commits could not be tested.",
        label(old),
        label(new)
    )
}

pub fn moved_repository(MovedRepository { name, old, new, link, count, .. }: &MovedRepository) -> String {
    let count = count.map_or(String::new(), |count| format!(", {}", counted(count, "commit")));
    let link = link.as_ref().map_or(String::new(), |link| format!(": {link}"));
    format!("By TheRock's manifests, {name} went from {} to {}{count}{link}", label(old), label(new))
}

pub fn not_listed(error: &anyhow::Error) -> String {
    format!("GitHub did not list the commits between the manifests: {}.", Hinted::of(error).message)
}
