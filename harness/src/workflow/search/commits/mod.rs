//! Goes on from a culprit's two releases, or two nights' commits, to the commit that made the change.

mod line;
mod manifests;
mod proven;

use anyhow::Result;

use self::line::{Line, Narrowed, Stop};
pub use self::proven::Proven;
use super::Searcher;
use crate::domain::build::{Build, Method, Overlay};
use crate::domain::commits::{self, Repository, label};
use crate::domain::model::{CommitRef, Culprit, Package, Search};
use crate::domain::spec::{Source, normalise_package};
use crate::domain::wheel::newness;
use crate::execution::source::mirror::{Commit, Mirror};
use crate::report::commits as words;
use crate::util::interrupt;

/// How many merges within merges are followed.
const MAX_MERGES: usize = 8;

/// Puts a commit in the place of each culprit that has one. `is_nightly` where the sides are two runs of one cell.
pub fn deepen(searcher: &Searcher, search: &mut Search, is_nightly: bool) -> Result<()> {
    let proofs = searcher.proofs.take();
    manifests::add(searcher, &proofs, search)?;
    for at in 0..search.culprits.len() {
        let culprit = search.culprits[at].clone();
        let is_plain = culprit.alteration.is_none() && culprit.together_with.is_empty();
        let Some(proven) = proofs.get(&culprit.axis).filter(|_| is_plain) else { continue };
        let name = normalise_package(&culprit.axis);
        let Some(packages) = proven.packages(&name) else { continue };
        let are_commits = packages.iter().all(|package| package.commit.is_some());
        // Whoever tracks a branch, or lists commits in order, has agreed to builds.
        if !(searcher.commits || (are_commits && (is_nightly || culprit.good_is_newer.is_some()))) {
            continue;
        }
        let Some(repository) = repository_of(searcher, proven, &packages) else {
            search.notes.extend(culprit.repositories.is_empty().then(|| words::no_source(&name)));
            continue;
        };
        let walk = || {
            let mirror = Mirror::open(&repository.url)?;
            let origin = || commits::web_page(mirror.git(&["config", "remote.origin.url"]).ok()?.trim());
            let page = commits::web_page(&repository.url).or_else(origin);
            Ok(Walk {
                searcher,
                proven,
                culprit: &culprit,
                packages: &packages,
                repository: &repository,
                mirror,
                page,
            })
        };
        match walk().and_then(|walk: Walk| walk.run(search)) {
            Ok(found) => search.culprits[at] = found.unwrap_or(culprit),
            Err(error) if interrupt::requested() => return Err(error),
            // The releases that were found stand, whatever became of the repository.
            Err(error) => {
                search.notes.push(searcher.runner.secrets.redact(&words::not_searched(&name, &error)))
            }
        }
    }
    searcher.proofs.take();
    Ok(())
}

/// A git value says itself where it is from, and how it is built.
fn repository_of(searcher: &Searcher, proven: &Proven, packages: &[Package; 2]) -> Option<Repository> {
    let name = &packages[0].name;
    let declared = searcher.matrix.sources.get(name).cloned();
    let of_value = proven.specs.iter().find_map(|spec| {
        let value = spec.packages.get(name)?;
        let Source::Git { url, subdirectory, .. } = &value.source else { return None };
        Some((url.clone(), subdirectory.clone(), value.build.clone()))
    });
    let installed = packages.iter().find(|package| package.commit.is_some());
    let installed =
        installed.and_then(|package| Some((package.url.clone()?, package.subdirectory.clone(), None)));
    let Some((url, subdirectory, build)) = of_value.or(installed) else { return declared };
    let declared = declared.unwrap_or_default();
    let is_same = commits::web_page(&url) == commits::web_page(&declared.url);
    let mut build = build.unwrap_or_default();
    build.wheels = build.wheels.or(declared.build.wheels.clone().filter(|_| is_same));
    Some(Repository { url, subdirectory, build, may_build: Some(true), ..declared })
}

/// The search of one package's history.
struct Walk<'w> {
    searcher: &'w Searcher<'w>,
    proven: &'w Proven,
    culprit: &'w Culprit,
    /// The good one and the bad one.
    packages: &'w [Package; 2],
    repository: &'w Repository,
    mirror: Mirror,
    page: Option<String>,
}

impl Walk<'_> {
    fn commit_of(&self, package: &Package) -> Result<String> {
        let tags =
            package.commit.clone().map_or_else(|| self.repository.tags_of(&package.version), |id| vec![id]);
        let found = tags.iter().find_map(|tag| self.mirror.find(tag).transpose()).transpose()?;
        found.ok_or_else(|| anyhow::anyhow!(words::no_tag(package, &tags[0])))
    }

    /// By history; or by version, where each has commits that the other lacks.
    fn good_is_newer(&self, [good, bad]: &[String; 2]) -> Result<bool> {
        let base = self.mirror.git(&["merge-base", good, bad])?;
        let [of_good, of_bad] =
            self.packages.each_ref().map(|package| package.version.parse().ok().map(|one| newness(&one)));
        Ok(base.trim() == bad || (base.trim() != good && of_good > of_bad))
    }

    fn run(&self, search: &mut Search) -> Result<Option<Culprit>> {
        let name = &self.packages[0].name;
        let ids = [self.commit_of(&self.packages[0])?, self.commit_of(&self.packages[1])?];
        anyhow::ensure!(ids[0] != ids[1], "both were made from the commit {}", label(&ids[0]));
        let new = usize::from(!self.good_is_newer(&ids)?);
        let commits = self.mirror.first_parents(&ids[1 - new], &ids[new])?;
        let line = Line::new(self.searcher, self.proven, self.culprit, self.repository, new == 0);
        let end = |side: usize, commit: &Commit| line.known_stop(side, &self.packages[side], commit);
        let ends = [end(1 - new, &commits[0]), end(new, &commits[commits.len() - 1])];
        let mut stops = line.between(ends, &commits, &self.repository.build);
        let (mut best, mut is_native) = (None, false);
        let was_tried =
            stops[1..stops.len() - 1].iter().all(|stop| self.culprit.untested.contains(&stop.value.label));
        if was_tried {
            best = Some((stops.clone(), self.repository.build.clone()));
        }
        for build in self.ways(&self.packages[new], &ids[new]) {
            if was_tried || best.as_ref().is_some_and(|(stops, _)| stops.len() == 2) {
                break;
            }
            let ends = [stops[0].clone(), stops[stops.len() - 1].clone()];
            let commits: Vec<Commit> = line::distinct(&stops).cloned().collect();
            let method = line::method_of(&build);
            match line.narrow(line.between(ends, &commits, &build), search)? {
                Narrowed::To(found) => {
                    // What an overlay shows is no end for a build to start from.
                    stops = if method == Method::Overlay { stops } else { found.clone() };
                    best = Some((found, build));
                }
                Narrowed::EndsAgree if method == Method::Overlay => is_native = true,
                Narrowed::EndsAgree => search.notes.push(words::ends_agree(name, method)),
                Narrowed::Nothing(reason) => search.notes.push(words::no_answer(name, method, &reason)),
            }
        }
        if is_native {
            search.notes.push(words::native(name, self.repository.builds()));
        }
        let Some((mut stops, build)) = best else { return Ok(None) };
        for _ in 0..MAX_MERGES {
            let Some(inside) = self.inside_merge(&line, &stops, &build, search)? else { break };
            stops = inside;
        }
        Ok(self.answer(&stops, line::method_of(&build), new == 0, search))
    }

    /// The cheapest first.
    fn ways(&self, newer: &Package, its_commit: &str) -> Vec<Build> {
        let Repository { build, overlay, .. } = self.repository;
        let from_ci = build.wheels.as_ref().map(|_| Build { only_from_ci: true, ..build.clone() });
        let (version, commit) = (newer.version.clone(), its_commit.to_owned());
        let overlay = Some(Overlay { version, commit, folders: overlay.clone() });
        let laid = (!self.repository.overlay.is_empty() && newer.commit.is_none())
            .then(|| Build { overlay, ..Default::default() });
        from_ci.into_iter().chain(laid).chain(self.repository.builds().then(|| build.clone())).collect()
    }

    /// Where the two stops are a merge and its first parent: the two commits of a merged branch that differ likewise.
    fn inside_merge(
        &self,
        line: &Line,
        stops: &[Stop],
        build: &Build,
        search: &mut Search,
    ) -> Result<Option<Vec<Stop>>> {
        let [before, merge] = stops else { return Ok(None) };
        let Some((first, tips)) =
            merge.commit.parents.split_first().filter(|(first, _)| **first == before.commit.id)
        else {
            return Ok(None);
        };
        for tip in tips {
            let Ok(mut branch) = self.mirror.first_parents(first, tip) else { continue };
            branch.remove(0);
            let inner = branch.iter().map(|commit| line.stop(commit, build));
            let stops = [before.clone()].into_iter().chain(inner).chain([merge.clone()]).collect();
            let Narrowed::To(found) = line.narrow(stops, search)? else { continue };
            match &found[..] {
                [old, new] if new.commit != merge.commit && new.commit.parents.contains(&old.commit.id) => {
                    search.notes.push(words::merged_by(&new.commit.id, &self.reference(&merge.commit)));
                    return Ok(Some(found));
                }
                [_, new] if new.commit == merge.commit && tips.len() == 1 => {
                    search.notes.push(words::merge_itself(&merge.commit.id))
                }
                [_, _] => {}
                range => search
                    .notes
                    .push(words::in_branch(&range[0].commit.id, &range[range.len() - 1].commit.id)),
            }
        }
        Ok(None)
    }

    fn reference(&self, commit: &Commit) -> CommitRef {
        let link = self.page.as_ref().map(|page| commits::link(page, &commit.id));
        CommitRef {
            commit: commit.id.clone(),
            subject: self.searcher.runner.secrets.redact(&commit.subject),
            link,
        }
    }

    fn answer(
        &self,
        stops: &[Stop],
        method: Method,
        good_is_newer: bool,
        search: &mut Search,
    ) -> Option<Culprit> {
        let (old, new, name) = (&stops[0], &stops[stops.len() - 1], &self.packages[0].name);
        let is_exact = stops.len() == 2;
        if is_exact && !new.commit.parents.contains(&old.commit.id) {
            search.notes.push(words::on_a_side_branch(name, &old.value.label, &new.commit.id));
            return None;
        }
        if method == Method::Overlay && old.is_release {
            search.notes.push(words::may_be_native(name));
        }
        let [good, bad] =
            if good_is_newer { [new, old] } else { [old, new] }.map(|stop| stop.value.label.clone());
        let found = is_exact.then(|| self.reference(&new.commit));
        let candidates = line::distinct(stops).skip(1).filter(|_| !is_exact);
        let above = [&self.culprit.good, &self.culprit.bad];
        Some(Culprit {
            between: Some(above.map(String::clone)).filter(|_| above != [&good, &bad]),
            good,
            bad,
            untested: stops[1..stops.len() - 1].iter().map(|stop| label(&stop.commit.id)).collect(),
            good_is_newer: Some(good_is_newer),
            is_fix: good_is_newer,
            commit: found.as_ref().map(|found| found.commit.clone()),
            subject: found.as_ref().map(|found| found.subject.clone()),
            link: found.and_then(|found| found.link),
            candidates: candidates.map(|commit| self.reference(commit)).collect(),
            found_by: Some(method),
            ..self.culprit.clone()
        })
    }
}
