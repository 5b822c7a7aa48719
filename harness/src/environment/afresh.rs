//! Makes each run ask the indexes again. Left alone, uv trusts a page for as long as its `max-age`
//! says, which is ten minutes on PyPI and hours on some mirrors.

use std::collections::HashSet;
use std::sync::Mutex;

use super::Attempt;
use super::uv_project::{Request, Sources};
use crate::memo::locked;
use crate::model::{Origin, Package};
use crate::spec::requirement_name;

/// The packages that uv has revalidated in this run, each with the indexes that it searched.
/// Revalidating at every resolution would cost a round trip for each level of dependencies.
#[derive(Default)]
pub struct Refreshed(Mutex<HashSet<(Vec<String>, String)>>);

impl Refreshed {
    /// Calls `resolve`, whose argument says whether uv must revalidate, until its answer rests on
    /// nothing older than this run.
    pub fn resolve(
        &self,
        sources: &Sources,
        request: &Request,
        resolve: impl Fn(bool) -> Attempt<Vec<Package>>,
    ) -> Attempt<Vec<Package>> {
        let urls = sources.indexes.iter().map(|index| &index.url).chain(&sources.default);
        let remote: Vec<String> = urls.filter(|url| is_remote(url)).cloned().collect();
        if remote.is_empty() && !request.requirements.iter().any(|line| is_remote(line)) {
            return resolve(false);
        }
        let is_fresh = |subject: String| locked(&self.0).contains(&(remote.clone(), subject));
        if request.requirements.iter().all(|line| is_fresh(requirement_name(line))) {
            // A refusal does not say which pages it read.
            match resolve(false)? {
                Ok(packages) if packages.iter().map(subject).all(is_fresh) => return Ok(Ok(packages)),
                _ => {}
            }
        }
        let resolved = resolve(true)?;
        let subjects = resolved.iter().flatten().map(subject);
        locked(&self.0).extend(subjects.map(|subject| (remote.clone(), subject)));
        Ok(resolved)
    }
}

fn is_remote(text: &str) -> bool {
    text.contains("http://") || text.contains("https://")
}

/// What uv asked for: the package's page, or its own URL.
fn subject(package: &Package) -> String {
    let own_url = package.url.clone().filter(|_| matches!(package.origin, Origin::Url | Origin::Git));
    own_url.unwrap_or_else(|| package.name.clone())
}
