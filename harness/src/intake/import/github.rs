//! The output of `gh issue view --json`, and of GitHub's REST API.

use serde_json::Value;

use super::thread::{self, Post, Speaker};
use crate::util::error::BadInput;
use crate::util::input;

pub struct Issue {
    /// The reporter comes first. Lines are counted through the body, the comments and then the title.
    pub speakers: Vec<Speaker>,
    pub url: Option<String>,
    pub doubt: Option<String>,
}

/// `None` for any other text, a tool's JSON included.
pub fn read(text: &str) -> Result<Option<Issue>, BadInput> {
    let text = crate::util::text::strip_colour(text);
    if !regex!(r#"^\s*(?:\[\s*)?\{\s*"(?:assignees|author|body|closed\w*|comments|createdAt|id|labels|number|title|url)"\s*:"#)
        .is_match(&text)
    {
        return Ok(None);
    }
    let hint = "save it with: gh issue view NUMBER --json title,body,author,comments,url";
    let value: Value = match serde_json::from_str(&text) {
        Ok(value) => value,
        Err(_) if !text.contains("\"body\"") => return Ok(None),
        Err(error) => return Err(BadInput::new(format!("the issue's JSON is broken: {error}")).hint(hint)),
    };
    let issue = match value.as_array().map(Vec::as_slice) {
        None => &value,
        Some([issue]) => issue,
        Some(many) => {
            return Err(BadInput::new(format!("this JSON holds {} issues, not one", many.len())).hint(hint));
        }
    };
    let Some(body) = issue["body"].as_str() else {
        return Err(BadInput::new("the issue's JSON has no `body`").hint(hint));
    };
    let author = |post: &Value| {
        ["author", "user"].iter().find_map(|key| post[key]["login"].as_str()).map(str::to_owned)
    };
    let comments = issue["comments"].as_array().map_or(&[][..], Vec::as_slice);
    let reporter = Some(author(issue).unwrap_or_default());
    let later = comments.iter().filter_map(|post| Some((author(post), post["body"].as_str()?.to_owned())));
    let title = issue["title"].as_str().map(|title| (reporter.clone(), format!("Title: {title}")));
    let mut next_line = 1;
    let posts = [(reporter, body.to_owned())].into_iter().chain(later).chain(title).map(|(name, text)| {
        let post = Post { first_line: next_line, text: input::decode(text.as_bytes()) };
        next_line += post.text.lines().count() + 1;
        (name, post)
    });
    let url = ["html_url", "url"].iter().find_map(|key| issue[key].as_str());
    let is_plain_url = |url: &&str| regex!(r"^https://[\w./-]{1,200}$").is_match(url);
    let unread =
        "Which comments are the reporter's? Each was taken as another person's, as the JSON has no `author`.";
    Ok(Some(Issue {
        speakers: thread::speakers(posts),
        url: url.filter(is_plain_url).map(str::to_owned),
        doubt: (author(issue).is_none() && !comments.is_empty()).then(|| unread.to_owned()),
    }))
}
