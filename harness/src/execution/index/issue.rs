//! Reads a GitHub issue and its comments, with the host's proxy and certificates.

use anyhow::{Context, Result, bail};
use serde_json::Value;
use url::Url;

use super::Client;
use crate::util::error::BadInput;

const COMMENTS_ON_A_PAGE: usize = 100;
const MAX_PAGES: usize = 10;

impl Client {
    /// As the REST API gives it, with the comments themselves in place of their count.
    pub fn github_issue(&self, address: &str) -> Result<Value> {
        let wrong = || {
            BadInput::new(format!("{address} is not an issue's address"))
                .hint("write https://github.com/OWNER/REPOSITORY/issues/NUMBER, or save the report as a file")
        };
        let page = Url::parse(address).map_err(|_| wrong())?;
        let parts: Vec<&str> = page.path_segments().into_iter().flatten().collect();
        let [owner, repository, "issues" | "pull", number, ..] = parts[..] else {
            return Err(wrong().into());
        };
        let number: u64 = number.parse().map_err(|_| wrong())?;
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let is_github = matches!(page.host_str(), Some("github.com" | "www.github.com"));
        let own_api = variable("GITHUB_API_URL").or(is_github.then(|| "https://api.github.com".to_owned()));
        // The token goes only to a server that the user has chosen, and never to one that an address names.
        let token = variable("GH_TOKEN").or_else(|| variable("GITHUB_TOKEN")).filter(|_| own_api.is_some());
        let api = own_api.unwrap_or_else(|| format!("{}/api/v3", page.origin().ascii_serialization()));
        let login = token.map(|token| format!("Bearer {token}"));
        let mut headers = vec![("Accept", "application/vnd.github+json")];
        headers.extend(login.as_deref().map(|login| ("Authorization", login)));

        let get = |rest: &str| -> Result<Value> {
            let url =
                format!("{}/repos/{owner}/{repository}/issues/{number}{rest}", api.trim_end_matches('/'));
            let answer = self.get(&Url::parse(&url).context("GITHUB_API_URL is not a URL")?, &headers)?;
            match answer.status {
                200 => serde_json::from_slice(&answer.body)
                    .with_context(|| format!("{url} did not answer with JSON")),
                404 | 410 => Err(BadInput::new(format!("there is no issue at {address}"))
                    .hint("for a private repository, set GH_TOKEN")
                    .into()),
                status @ (401 | 403 | 429) => bail!(
                    "GitHub answered {status}; set a valid GH_TOKEN, which also lifts its limit on requests"
                ),
                status => bail!("{url} answered {status}"),
            }
        };
        let Value::Object(mut issue) = get("")? else { return Err(wrong().into()) };
        let count = issue.get("comments").and_then(Value::as_u64).unwrap_or(0) as usize;
        let mut comments = Vec::new();
        for page in 1..=count.div_ceil(COMMENTS_ON_A_PAGE).min(MAX_PAGES) {
            let listed = get(&format!("/comments?per_page={COMMENTS_ON_A_PAGE}&page={page}"))?;
            comments.extend(listed.as_array().into_iter().flatten().cloned());
        }
        let mut take = |key: &str| issue.remove(key).unwrap_or_default();
        // An issue with no text has a null body.
        let body = take("body").as_str().unwrap_or_default().to_owned();
        Ok(serde_json::json!({
            "body": body, "comments": comments, "title": take("title"), "url": take("html_url"), "user": take("user"),
        }))
    }
}
