//! Sentences, bullet lists and the answers in a form.

use std::ops::Range;

use super::allowlist;
use super::claims::{Claims, Subject, Trust};
use super::paste::{Line, Paste};

pub fn read(paste: &Paste, claims: &mut Claims) {
    let mut in_list_of_targets = false;
    let about_genesis = paste.lines.iter().any(|line| regex!(r"(?i)\bgenesis\b").is_match(&line.raw));
    for line in paste.lines.iter().filter(|line| !line.in_script) {
        in_list_of_targets &= line.text.contains("gfx");
        if !in_list_of_targets {
            gpus(line, claims);
        }
        in_list_of_targets |=
            regex!(r"(?i)(?:supported|available|bundled|built for|targets)[\w ]*: *$").is_match(&line.text);
        let about_other_versions = regex!(
            r"^\W*(?:ERROR|WARNING|error|warning|hint|cause|Collecting|Downloading|Uninstalling|Found existing|Requirement)\b",
            r"|\w(?:Error|Warning): |\b(?:depends on|you require)\b|^- [\w.-]+==\S+$"
        );
        let is_uninstalled = line.fence.is_some() || !line.text.starts_with('-');
        if !(is_uninstalled && about_other_versions.is_match(&line.text)) {
            versions(line, claims);
        }
        let release = regex!(r"(?i)^Release version or Commit ID: (?:genesis\S* )?v?(\d+\.\d+\.\d+)");
        if let Some(found) = release.captures(&line.text).filter(|_| about_genesis) {
            claims.package("genesis-world", &found[1], Trust::Stated, line);
        }
        let os = regex!(
            r"\b(Ubuntu \d\d\.\d\d|Debian(?: GNU/Linux)? \d+|Fedora \d+|Arch Linux|Windows 1[01]|WSL2?)\b"
        );
        claims.capture(Subject::Context("os"), os, Trust::Mentioned, line);
        let kernel = regex!(r"(?i)\bkernel(?: version)?:? +(\d\.\d+\.\d+(?:-[\w.-]*\w)?)");
        claims.capture(Subject::Context("kernel"), kernel, Trust::Mentioned, line);
    }
}

fn gpus(line: &Line, claims: &mut Claims) {
    let text = line.text.as_str();
    if regex!(r"(?i)^\W*(?:CPU|processor|model name|(?:Marketing )?Name)\s*[:|]").is_match(text)
        && !text.contains("GPU")
    {
        // The marketing name can be all that is left of rocminfo; ComfyUI names torch's device so.
        if regex!(r"^Marketing Name:.*(?:RX|Instinct|PRO W)|^\W*Name: cuda:\d").is_match(text) {
            claims.gpus(text, Trust::Mentioned, line);
        }
        return;
    }
    let list = regex!(
        r"(?i)\b(?:supported|available)[\w ]{0,30}?(?: are\b|[:=]|\[)|only support|\bsupports +gfx|(?:compiled|built) for|arch_list|offload-arch",
        r"|_TARGETS|ROCM_ARCH|hip\w*-amdgcn|code object target|\[ *.?gfx\w+.?,|(?:gfx[\w:+-]+(?:[^\w(]+|and )+){2}gfx|https?://",
        r"|\b(?:instead of|pose as|pretend|spoof|override (?:it )?to|unlike)\b"
    );
    let text = &match list.find(text) {
        Some(list) => {
            let own = regex!(r"\b(?:[Mm]y|[Mm]ine|I have|I am|I'm|I use)\b.*").find_at(text, list.end());
            format!("{}. {}", &text[..list.start()], own.map_or("", |own| own.as_str()))
        }
        None => text.to_owned(),
    };
    let is_answer = regex!(
        r"(?i)^\W*(?:\w+ )?(?:i?GPUs?|graphics|card|hardware|device|gfx|target|arch\w*)[\w/ ]{0,16}[:|]"
    )
    .is_match(text);
    let mut start = 0;
    while start < text.len() {
        let range = clause(text, start);
        let part = &text[start..range.end];
        let trust = if is_answer { Trust::Stated } else { Trust::Mentioned };
        let split = works_on(part).filter(|_| !is_answer).unwrap_or(part.len());
        claims.gpus(&part[..split], trust, line);
        claims.gpus(&part[split..], Trust::Worked, line);
        start = range.end;
    }
}

fn versions(line: &Line, claims: &mut Claims) {
    let pair = regex!(
        r"(?i)(?:^|[^\w/+.-])(?P<name>(?:ROCm |amdgpu |GPU[ -]|kernel[ -](?:mode )?)driver|[a-z][\w-]*?)(?:\.__version__| SDK| KMD)?",
        r"(?: versions?| ver\.?| release| ?版本)?(?: \([^()0-9]{1,60}\))?(?P<gap> *(?:[:|]|==?| is(?: at)?|\() *| +| from |-?)[\x22']?v?",
        r"(?P<version>\d+\.\d+(?:[.+]?[0-9a-z]+)*(?P<suffix>-\d+-\w+)?)(?: (?:to|->|→) v?(?P<newer>\d+\.\d+(?:[.+]?[0-9a-z]+)*))?"
    );
    let text = line.text.as_str();
    for found in pair.captures_iter(text) {
        let name = found["name"].to_ascii_lowercase();
        let at = found.name("name").map_or(0, |name| name.start());
        let (before, after) = (&text[clause(text, at).start..at], &text[found.get_match().end()..]);
        let is_bound =
            regex!(r"(?i)\b(?:requires?|needs?|supports?|since|until|before|at least|build|fixed in) +$")
                .is_match(before)
                || regex!(r"^(?:\+| or (?:later|newer|higher|above)|/)").is_match(after);
        let is_glued = matches!(&found["gap"], "" | "-");
        if is_bound || (is_glued && &found["name"] != "ROCm") {
            continue;
        }
        let is_answer = found["gap"].contains([':', '|']) || !before.contains(char::is_alphanumeric);
        let trust = match () {
            () if works_on(before).is_some() || before.ends_with("from ") => Trust::Worked,
            () if regex!(r"^ (?:works|worked|is fine|was fine)\b").is_match(after) => Trust::Implied,
            () if is_answer => Trust::Stated,
            () => Trust::Mentioned,
        };
        let older = found.name("newer").map(|_| (&found["version"], Trust::Worked));
        let current = found
            .name("newer")
            .map_or((&found["version"], trust), |newer| (newer.as_str(), Trust::Mentioned));
        for (version, trust) in older.into_iter().chain([current]) {
            let numbers = regex!(r"^\d+\.\d+(?:\.\d+)?").find(version).map_or("", |numbers| numbers.as_str());
            match name.as_str() {
                "python" | "python3" | "cpython" if version.starts_with("3.") => {
                    claims.add(Subject::Python, numbers, trust, line);
                }
                // With a suffix such as -45-generic, it is the kernel's release.
                _ if found.name("suffix").is_some() => {}
                // Five digits make it HIP's version, as vLLM prints it.
                "rocm" if regex!(r"\.\d{5}$").is_match(numbers) => {}
                "rocm" => claims.add(Subject::Rocm, numbers, trust, line),
                "amdgpu" | "amdgpu-dkms" | "kmd" => claims.add(Subject::Driver, numbers, trust, line),
                name if name.ends_with("driver") && allowlist::is_driver_version(numbers) => {
                    claims.add(Subject::Driver, numbers, trust, line);
                }
                name if allowlist::package(name).is_some() => claims.package(name, version, trust, line),
                _ => {}
            }
        }
    }
}

/// The clause that holds the byte at `at`, with the mark that ends it.
fn clause(text: &str, at: usize) -> Range<usize> {
    let mut start = 0;
    for end in regex!(r"(?i)[.!?;] |\b(?:but|while|whereas|however|though|and (?:now )?(?:fails|crashes))\b")
        .find_iter(text)
    {
        if end.end() > at {
            return start..end.end();
        }
        start = end.end();
    }
    start..text.len()
}

fn is_denied(text: &str) -> bool {
    regex!(r"(?i)\b(?:not|no longer|never|nothing|neither|none|stopped|without|fails?|crash\w*|doesnt)\b|n['’]t\b").is_match(text)
}

/// Where a clause starts to name what works: "it works fine on ...".
fn works_on(clause: &str) -> Option<usize> {
    let works = regex!(
        r"(?i)\b(?:work(?:s|ed|ing)?|fine|pass(?:es|ed)|OK)\b[a-z ]{0,20}?(?:\b(?:on|with|in|under)\b|:)"
    )
    .find(clause)?;
    let turns_bad =
        regex!(r"(?i)\b(?:not|fail\w*|crash\w*|broke\w*|breaks)\b").is_match(&clause[works.end()..]);
    (!is_denied(&clause[..works.start()]) && !turns_bad).then_some(works.start())
}

/// Whether the clause around `at` tells of a cure.
pub fn is_cure(text: &str, at: usize) -> bool {
    let clause = &text[clause(text, at)];
    regex!(r"(?i)\b(?:works|worked|fix(?:es|ed)|cure[sd]|solve[sd]|workaround|goes away)\b").is_match(clause)
        && !is_denied(clause)
}
