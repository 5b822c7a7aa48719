//! Undoes what pasting does to text, and drops what the reporter did not write.

use crate::util::secrets;
use crate::util::text::{is_invisible, shorten, strip_colour};

/// Facts are sought in this much of a line.
const MAX_FACT_CHARS: usize = 2000;

pub struct Paste {
    pub lines: Vec<Line>,
}

pub struct Line {
    /// Counted from 1.
    pub number: usize,
    /// As written, less colour, quoting and credentials.
    pub raw: String,
    /// Without markup or a template's examples. A form's answer has its heading before it.
    pub text: String,
    /// The fenced block that holds the line: its first line's number, and its language.
    pub fence: Option<(usize, String)>,
    pub in_script: bool,
}

impl Paste {
    pub fn new(text: &str) -> Paste {
        let text = strip_colour(text).replace(is_invisible, "").replace(['\u{a0}', '\u{202f}'], " ");
        let text = regex!(r"(?s)<!--.*?-->")
            .replace_all(&text, |comment: &regex::Captures| "\n".repeat(comment[0].matches('\n').count()));
        let text = secrets::redact(&text);
        let text = regex!(
            r"\b([A-Z0-9_]*(?:TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|APIKEY|_KEY)\b",
            r#"["'\]]* *[=:] *["']?)[^\s"']+"#
        )
        .replace_all(&text, "${1}***");
        let mut lines = Vec::new();
        let mut fence = None;
        for (index, line) in text.lines().enumerate() {
            let raw = regex!(r"^ *(?:>(?: |$)|>> |>>> >)+").replace(line, "");
            if let Some(mark) = regex!(r"^\s*(?:`{3,}|~~~) *([\w+-]*)\s*$").captures(&raw) {
                fence = fence.is_none().then(|| (index + 1, mark[1].to_ascii_lowercase()));
                continue;
            }
            let (raw, text) = (raw.to_string(), plain(&raw));
            lines.push(Line { number: index + 1, raw, text, fence: fence.clone(), in_script: false });
        }
        label_columns(&mut lines);
        label_answers(&mut lines);
        Paste { lines }
    }

    /// The lines that may state facts.
    pub fn statements(&self) -> impl Iterator<Item = &Line> {
        self.lines.iter().filter(|line| !line.in_script && !line.text.is_empty())
    }

    /// The text in which to look for the failure.
    pub fn log(&self) -> String {
        let shown = |line: &&Line| !line.in_script && (!line.text.is_empty() || line.raw.trim().is_empty());
        self.lines.iter().filter(shown).flat_map(|line| [&line.raw, "\n"]).collect()
    }
}

fn plain(line: &str) -> String {
    let line = shorten(line.trim(), MAX_FACT_CHARS);
    let not_written = regex!(
        r"(?i)^[-*] \[ \].*|^_No response_$|~~[^~<]+~~|[\[(<](?:e\.? ?g\b|ex\.|for example|example|such as)[^\])>]*[\])>]?",
        r"|\b(?:e\.g\b|eg\.|for example\b|example:|such as\b).*"
    );
    let markup = regex!(r"\*\*|`|</?(?:details|summary|b|code|pre|br|p)\b[^>]*>|^[-*] \[[xX]\]");
    let line = not_written.replace_all(&line, "");
    let line = regex!(r"(\d) \+ ?(rocm\d)").replace_all(&line, "${1}+${2}");
    markup.replace_all(&line, "").replace(['“', '”'], "\"").replace('：', ":").trim().to_owned()
}

/// Turns a table with one row, whose columns are the facts, into `heading: value; ...`.
fn label_columns(lines: &mut [Line]) {
    let fields = |line: &Line| -> Vec<String> {
        line.text.trim_matches('|').split('|').map(|field| field.trim().to_owned()).collect()
    };
    for at in 2..lines.len() {
        // With more rows, nothing says which of them is the reporter's.
        let is_last = lines.get(at + 1).is_none_or(|next| !next.text.starts_with('|'));
        if is_last && lines[at].text.starts_with('|') && regex!(r"^\|[ :|-]+$").is_match(&lines[at - 1].text)
        {
            let (headings, values) = (fields(&lines[at - 2]), fields(&lines[at]));
            if headings
                .iter()
                .any(|heading| regex!(r"(?i)^(?:GPU|ROCm|python|(?:py)?torch)\b").is_match(heading))
            {
                let pairs = headings.iter().zip(values).map(|(heading, value)| format!("{heading}: {value}"));
                lines[at].text = pairs.collect::<Vec<_>>().join("; ");
            }
        }
    }
}

/// Turns a form's heading and the paragraph below it into `heading: answer` lines.
fn label_answers(lines: &mut [Line]) {
    let field = regex!(
        r"(?i)^#* *((?:your |installed )?(?:AMD )?(?:GPUs?|graphics card|CPU|OS|operating system|ROCm|python|(?:py)?torch|genesis",
        r"|quadrants|(?:amdgpu |kernel |GPU[ -])?driver|kernel|release version or commit ID)",
        r"(?: (?:version|model|name|architecture)s?)?) *[:?]?$"
    );
    let (mut label, mut answered) = (None, false);
    for line in lines {
        if let Some(heading) = field.captures(&line.text) {
            (label, answered) = (Some(heading[1].to_owned()), false);
        } else if line.text.starts_with('#') || (answered && line.text.is_empty()) {
            label = None;
        } else if let Some(label) = label.as_ref().filter(|_| !line.text.is_empty()) {
            answered = true;
            // A line with a label of its own is some tool's output.
            if !line.text.contains(": ") && !line.text.contains('=') && !line.text.starts_with('$') {
                line.text = format!("{label}: {}", line.text.trim_start_matches(['-', '*', ' ']));
            }
        }
    }
}
