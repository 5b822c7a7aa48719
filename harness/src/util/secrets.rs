//! Keeps credentials out of logs, the store and pages.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

pub const MASK: &str = "***";

/// Shorter values would match ordinary text.
const MIN_SECRET_LENGTH: usize = 6;

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a fixed pattern is valid")
}

static USERINFO: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?-u:(?i)(https?|socks5h?|ftp))://([^\s/"<>]+)@"#));
static SIGNED_QUERY: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"([?&](?-u:(?i)[\w-]*(?:token|signature|sig|secret|password|credential|key))=)([^\s&#"'<>`]+)"#)
});
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?-u)\b(?:gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}|glpat-[\w-]{20,}|hf_[A-Za-z0-9]{30,}",
        r"|pypi-AgE[\w-]{20,}|AKIA[A-Z0-9]{16})|\b(Authorization: *(?:Bearer|Basic|token) +)[!-~]+"
    ))
});

/// Whether a variable's name says that its value is a credential.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let words = ["TOKEN", "SECRET", "PASSWORD", "PASSWD", "CREDENTIAL", "CREDENTIALS", "APIKEY"];
    name.split('_').any(|word| words.contains(&word)) || name.ends_with("_KEY")
}

/// A single character is a switch, whatever its variable is called.
pub fn is_secret_variable(name: &str, value: &str) -> bool {
    is_secret_name(name) && value.len() > 1
}

/// Masks what is a credential by its shape: a URL's login or signature, and well-known tokens.
pub fn redact(text: &str) -> Cow<'_, str> {
    let mut text = Cow::Borrowed(text);
    for (shape, replacement) in [(&USERINFO, "${1}://***@"), (&SIGNED_QUERY, "${1}***"), (&TOKEN, "${1}***")]
    {
        if let Cow::Owned(masked) = shape.replace_all(&text, replacement) {
            text = Cow::Owned(masked);
        }
    }
    text
}

/// A URL with no login, which still works for someone who has their own.
pub fn without_login(url: &str) -> String {
    redact(&USERINFO.replace_all(url, "${1}://")).into_owned()
}

/// Values known to be credentials, which are masked wherever they turn up.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Secrets {
    values: Vec<String>,
}

impl Secrets {
    pub fn add(&mut self, value: &str) {
        if value.len() >= MIN_SECRET_LENGTH && !self.values.iter().any(|known| known == value) {
            self.values.push(value.to_owned());
            self.values.sort_by_key(|known| std::cmp::Reverse(known.len()));
        }
    }

    /// Learns the passwords and signatures of every URL in `text`.
    pub fn add_from_urls(&mut self, text: &str) {
        for found in USERINFO.captures_iter(text) {
            let password = found[2].split_once(':').map_or(&found[2], |(_, password)| password);
            self.add(password);
            self.add(&percent_encoding::percent_decode_str(password).decode_utf8_lossy());
        }
        SIGNED_QUERY.captures_iter(text).for_each(|found| self.add(&found[2]));
    }

    pub fn add_variable(&mut self, name: &str, value: &str) {
        if is_secret_name(name) {
            self.add(value);
        }
        self.add_from_urls(value);
    }

    pub fn redact(&self, text: &str) -> String {
        let mut text = redact(text).into_owned();
        for value in &self.values {
            if text.contains(value) {
                text = text.replace(value, MASK);
            }
        }
        text
    }

    /// Masks a credential of any length, where the variable's name gives it away.
    pub fn redact_variable(&self, name: &str, value: &str) -> String {
        if is_secret_variable(name, value) { MASK.to_owned() } else { self.redact(value) }
    }

    /// For a file's content. One that is not text is left as it is.
    pub fn redact_base64(&self, encoded: &str) -> String {
        use base64::prelude::*;
        let text = BASE64_STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        text.map_or(encoded.to_owned(), |text| BASE64_STANDARD.encode(self.redact(&text)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_masked_by_shape() {
        let cases = [
            ("GET https://me:p@ss@example.org/simple/", "GET https://***@example.org/simple/"),
            ("git+https://t0ken@example.org/a.git@main", "git+https://***@example.org/a.git@main"),
            ("http://h/a.whl?X-Amz-Signature=abc&n=1", "http://h/a.whl?X-Amz-Signature=***&n=1"),
            ("Authorization: Bearer abc.def", "Authorization: Bearer ***"),
            (
                "ssh://git@example.org/a and https://example.org/a@b",
                "ssh://git@example.org/a and https://example.org/a@b",
            ),
        ];
        for (text, masked) in cases {
            assert_eq!(redact(text), masked);
        }
        assert_eq!(redact(&format!("x ghp_{} y", "a".repeat(36))), "x *** y");
    }

    #[test]
    fn a_known_password_is_masked_outside_its_url() {
        let mut secrets = Secrets::default();
        secrets.add_variable("PIP_INDEX_URL", "https://me:hunter%402@example.org/simple");
        secrets.add_variable("MY_API_KEY", "opensesame");
        secrets.add_variable("TOKENIZERS_PARALLELISM", "enabled");
        assert_eq!(secrets.redact("hunter@2 opensesame enabled"), "*** *** enabled");
    }
}
