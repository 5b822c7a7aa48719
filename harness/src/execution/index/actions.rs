//! The artifacts that GitHub Actions made of a commit.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;

use super::Client;
use super::client::{Answer, MAX_RETRY_AFTER, sleep};
use crate::util::error::Hinted;

const API: &str = "https://api.github.com";
const PAGE_SIZE: usize = 100;
const MAX_PAGES: usize = 10;
const TRIES: usize = 3;
/// GitHub asks for this much after a limit that states no time.
const DEFAULT_WAIT: Duration = Duration::from_secs(60);
/// Their runs carry a commit's id, but build its merge with another branch, or another commit altogether.
const BUILD_ANOTHER_COMMIT: [&str; 5] =
    ["pull_request", "pull_request_review", "pull_request_target", "issue_comment", "workflow_run"];

pub struct Actions<'a> {
    client: &'a Client,
    repository: &'a str,
    /// Only the host's own variable can change it, so no matrix can send the token elsewhere.
    api: String,
    authorization: Option<String>,
}

#[derive(Deserialize)]
struct WorkflowRun {
    id: u64,
    event: String,
    head_sha: String,
}

#[derive(Deserialize)]
pub struct Artifact {
    id: u64,
    pub name: String,
    pub expired: bool,
    /// As `sha256:…`. Older artifacts have none.
    digest: Option<String>,
}

#[derive(Deserialize)]
struct Comparison {
    total_commits: usize,
    commits: Vec<Listed>,
}

#[derive(Deserialize)]
struct Listed {
    sha: String,
    commit: Message,
}

#[derive(Deserialize)]
struct Message {
    message: String,
}

impl<'a> Actions<'a> {
    pub fn new(client: &'a Client, repository: &'a str) -> Actions<'a> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
        let token = variable("GH_TOKEN").or_else(|| variable("GITHUB_TOKEN"));
        let api = variable("GITHUB_API_URL").unwrap_or_else(|| API.to_owned());
        Actions {
            client,
            repository,
            api,
            authorization: token.map(|token| format!("Bearer {}", token.trim())),
        }
    }

    /// GitHub gives an artifact only to somebody who has signed in, even of a public repository.
    pub fn has_token(&self) -> bool {
        self.authorization.is_some()
    }

    /// Those of the newest run first.
    pub fn artifacts(&self, commit: &str) -> Result<Vec<Artifact>> {
        let mut artifacts = Vec::new();
        for run in self.pages::<WorkflowRun>(&format!("runs?head_sha={commit}&"), "workflow_runs")? {
            if run.head_sha == commit && !BUILD_ANOTHER_COMMIT.contains(&&*run.event) {
                artifacts.extend(self.pages(&format!("runs/{}/artifacts?", run.id), "artifacts")?);
            }
        }
        Ok(artifacts)
    }

    /// Saves its zip. False if it has expired.
    pub fn download(&self, artifact: &Artifact, to: &Path) -> Result<bool> {
        let answer = self.ask(&format!("actions/artifacts/{}/zip", artifact.id), Some(to))?;
        if matches!(answer.status, 404 | 410) {
            return Ok(false);
        }
        self.check(&answer)?;
        if let Some(listed) = artifact.digest.as_ref().and_then(|digest| digest.strip_prefix("sha256:")) {
            let is_whole = crate::util::digest::sha256_of_file(to)? == listed;
            ensure!(is_whole, "the artifact {} does not have the SHA-256 that GitHub lists", artifact.name);
        }
        Ok(true)
    }

    /// How many commits `new` has that `old` lacks, and the id and subject of up to 250 of them.
    pub fn commits_between(&self, old: &str, new: &str) -> Result<(usize, Vec<(String, String)>)> {
        let answer = self.ask(&format!("compare/{old}...{new}"), None)?;
        ensure!(answer.status == 200, "it answered {} for {}", answer.status, self.repository);
        let found: Comparison =
            serde_json::from_slice(&answer.body).context("cannot read GitHub's answer")?;
        let subject =
            |one: Listed| (one.sha, one.commit.message.lines().next().unwrap_or_default().to_owned());
        Ok((found.total_commits, found.commits.into_iter().map(subject).collect()))
    }

    fn pages<T: DeserializeOwned>(&self, path: &str, key: &str) -> Result<Vec<T>> {
        let mut items = Vec::new();
        for page in 1..=MAX_PAGES {
            let answer = self.ask(&format!("actions/{path}per_page={PAGE_SIZE}&page={page}"), None)?;
            self.check(&answer)?;
            let read = serde_json::from_slice::<serde_json::Value>(&answer.body)
                .and_then(|body| Vec::<T>::deserialize(body.get(key).unwrap_or(&serde_json::Value::Null)));
            items.extend(read.context("cannot read GitHub's answer")?);
            if !answer.header("link").is_some_and(|links| links.contains("rel=\"next\"")) {
                break;
            }
        }
        Ok(items)
    }

    /// Waits out a rate limit that ends soon.
    fn ask(&self, path: &str, to: Option<&Path>) -> Result<Answer> {
        let url = format!("{}/repos/{}/{path}", self.api.trim_end_matches('/'), self.repository);
        let url = Url::parse(&url).context("GITHUB_API_URL is not a URL")?;
        let mut headers =
            vec![("Accept", "application/vnd.github+json"), ("X-GitHub-Api-Version", "2022-11-28")];
        // The client drops it at a redirect to another server, such as the one that stores the zip.
        headers.extend(self.authorization.as_deref().map(|value| ("Authorization", value)));
        let mut tries = 0;
        loop {
            let answer = self.client.get_into(&url, &headers, to)?;
            let Some(wait) = time_to_wait(&answer) else { return Ok(answer) };
            tries += 1;
            if tries == TRIES || wait > MAX_RETRY_AFTER || !sleep(wait) {
                let wait = humantime::format_duration(Duration::from_secs(wait.as_secs()));
                bail!(
                    Hinted::new(format!("GitHub's rate limit is used up for {wait}"))
                        .hint("go on later with --resume")
                );
            }
        }
    }

    fn check(&self, answer: &Answer) -> Result<()> {
        let hint = match answer.status {
            200 => return Ok(()),
            401 => "the token in GH_TOKEN or GITHUB_TOKEN is wrong or has expired",
            403 | 404 => "check the repository's name, and that the token may read its actions",
            _ => "try again later",
        };
        bail!(
            Hinted::new(format!(
                "GitHub answered {} for the artifacts of {}",
                answer.status, self.repository
            ))
            .hint(hint)
        )
    }
}

/// Null unless the answer is a rate limit.
fn time_to_wait(answer: &Answer) -> Option<Duration> {
    let until_reset = || {
        answer.header("x-ratelimit-remaining").filter(|left| left == "0")?;
        let reset: i64 = answer.header("x-ratelimit-reset")?.parse().ok()?;
        Some(Duration::from_secs(reset.saturating_sub(jiff::Timestamp::now().as_second()).max(0) as u64 + 1))
    };
    match answer.status {
        403 => answer.retry_after().or_else(until_reset),
        429 => answer.retry_after().or_else(until_reset).or(Some(DEFAULT_WAIT)),
        _ => None,
    }
}
