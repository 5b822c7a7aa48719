//! The output of `gh issue view --json`, and of GitHub's REST API.

use serde_json::Value;

use crate::util::error::BadInput;
use crate::util::input;

pub struct Issue {
    /// The body, the reporter's own comments, then the title.
    pub text: String,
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
    let author = |post: &Value| post["author"]["login"].as_str().map(str::to_owned);
    let comments = issue["comments"].as_array().map_or(&[][..], Vec::as_slice);
    // Other people's comments describe other machines.
    let own = comments.iter().filter(|comment| author(issue).is_some() && author(comment) == author(issue));
    let unquoted = own
        .filter_map(|comment| comment["body"].as_str())
        .map(|comment| comment.lines().filter(|line| !line.starts_with("> ")).collect::<Vec<_>>().join("\n"));
    let title = issue["title"].as_str().map(str::to_owned);
    let posts: Vec<String> = [body.to_owned()].into_iter().chain(unquoted).chain(title).collect();
    let url = ["html_url", "url"].iter().find_map(|key| issue[key].as_str());
    let is_plain_url = |url: &&str| regex!(r"^https://[\w./-]{1,200}$").is_match(url);
    let unread = "Which comments are the reporter's? None was read, as the JSON has no `author`.";
    Ok(Some(Issue {
        text: input::decode(posts.join("\n\n").as_bytes()),
        url: url.filter(is_plain_url).map(str::to_owned),
        doubt: (author(issue).is_none() && !comments.is_empty()).then(|| unread.to_owned()),
    }))
}
