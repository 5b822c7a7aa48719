//! Finds a tool's JSON inside a post, however it was quoted or indented.

use serde_json::Value;

use super::thread::{Post, unquoted};
use crate::util::secrets;

const MAX_OBJECTS: usize = 8;
/// How many lines above its key an object may start.
const REACH: usize = 400;

pub struct Embedded {
    pub line: usize,
    /// With credentials masked, or why it cannot be read.
    pub value: Result<Value, String>,
}

/// Takes each object that has `key` out of the post, and leaves `label` on its first line.
pub fn take(post: &mut Post, key: &str, label: &str) -> Vec<Embedded> {
    if !post.text.contains(key) {
        return Vec::new();
    }
    let mut lines: Vec<&str> = post.text.lines().collect();
    let bare: Vec<&str> = lines.iter().map(|line| unquoted(line)).collect();
    let text = bare.join("\n");
    let mut offsets = vec![0];
    bare.iter().for_each(|line| offsets.push(offsets[offsets.len() - 1] + line.len() + 1));
    let has_key =
        |line: &str| line.split_once(key).is_some_and(|(_, rest)| regex!(r#"^["”] *:"#).is_match(rest));

    let (mut found, mut from) = (Vec::new(), 0);
    while let Some(at) =
        (from..bare.len()).find(|&at| has_key(bare[at])).filter(|_| found.len() < MAX_OBJECTS)
    {
        let parse = |start: usize| {
            let offset = offsets[start] + bare[start].find('{')?;
            let mut values = serde_json::Deserializer::from_str(&text[offset..]).into_iter::<Value>();
            let value = values.next()?.ok().filter(|value| value.get(key).is_some())?;
            Some((start, offsets.partition_point(|&line| line < offset + values.byte_offset()), value))
        };
        let (start, end, value) = match (from.max(at.saturating_sub(REACH))..=at).rev().find_map(parse) {
            Some((start, end, value)) => (start, end, Ok(masked(value))),
            None => {
                let length =
                    bare[at + 1..].iter().take_while(|line| line.starts_with(['"', '“', '{', '}', '[', ']']));
                (at, at + 1 + length.count(), Err("it is cut off or was changed".to_owned()))
            }
        };
        let end = end.clamp(at + 1, lines.len());
        lines[start..end].fill("");
        lines[start] = label;
        found.push(Embedded { line: post.first_line + start, value });
        from = end;
    }
    post.text = lines.join("\n");
    found
}

fn masked(value: Value) -> Value {
    match value {
        Value::String(text) => secrets::redact(&text).into_owned().into(),
        Value::Array(items) => items.into_iter().map(masked).collect(),
        Value::Object(fields) => {
            let field = |(name, value): (String, Value)| match value {
                Value::String(text) if name.contains('_') && secrets::is_secret_variable(&name, &text) => {
                    (name, secrets::MASK.into())
                }
                value => (name, masked(value)),
            };
            Value::Object(fields.into_iter().map(field).collect())
        }
        other => other,
    }
}
