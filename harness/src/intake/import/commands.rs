//! Commands: variables that they set, packages that they install and images that they run.

use std::collections::HashMap;

use super::claims::{Claims, Subject, Trust};
use super::paste::{Line, Paste};
use super::{allowlist, prose};
use crate::util::secrets;

pub fn read(paste: &Paste, claims: &mut Claims) {
    let mut last_unset = HashMap::new();
    for line in &paste.lines {
        if let Some(found) = regex!(r"^(?:\S*[$#%] +)?unset ([A-Z0-9_ ]+)").captures(&line.text) {
            last_unset.extend(found[1].split(' ').map(|name| (name.to_owned(), line.number)));
        }
        // "# " is a comment in a script, and root's prompt before a command elsewhere.
        let is_comment = regex!(r"^# *(?:export|os\.|set )|^//").is_match(&line.text)
            || (line.in_script && line.text.starts_with('#'));
        if !is_comment {
            variables(line, claims);
            installs(line, claims);
            images(line, claims);
        }
    }
    claims.all.retain(|claim| match &claim.subject {
        Subject::Variable(name) => last_unset.get(name).is_none_or(|line| *line < claim.line),
        _ => true,
    });
}

fn variables(line: &Line, claims: &mut Claims) {
    let assignment = regex!(
        r#"(?:(?P<verb>\b(?:set -\w+|setenv|ENV) +)|^|[^\w$-])(?P<name>[A-Z][A-Z0-9_]{2,60})"#,
        r#"(?P<sign>["']\] *= *|["'], *| = |=|: ?| )(?:"(?P<double>[^"]*)"|'(?P<single>[^']*)'|(?P<bare>(?:[^\s"';&|)\]]|;gfx)*))"#
    );
    let advice = regex!(
        r"(?i)try setting|consider (?:passing|setting)|(?:please|you can|you may) (?:set|use)|\(set [A-Z]|To (?:enable|disable|turn)"
    );
    let text = advice.find(&line.text).map_or(line.text.as_str(), |advice| &line.text[..advice.start()]);
    let is_command = line.in_script
        || regex!(r#"^(?:\S*[$#%>❯] +)?(?:sudo |export |env |set |ENV |\$env:|docker |podman |-e |Environment=|[A-Z_0-9]+=\S*(?:$| +(?:\\|[A-Z_]+=|python|julia|uv |\.?/)))"#)
            .is_match(text);
    let mut from = 0;
    while let Some(found) = assignment.captures_at(text, from) {
        let Some(name) = found.name("name") else { break };
        from = name.end();
        let (at, name) = (name.start(), name.as_str());
        let bare = || found["bare"].trim_end_matches([',', '.']);
        let value = found.name("double").or(found.name("single")).map_or_else(bare, |value| value.as_str());
        let is_set = match found["sign"].trim() {
            "=" if &found["sign"] == "=" => !value.is_empty() || is_command,
            "" => found.name("verb").is_some() && !value.contains('='),
            sign if sign.ends_with(',') => regex!(r"(?:setdefault|putenv)\(.$").is_match(&text[..at]),
            sign if sign.contains(']') => true,
            // In a list of `NAME:VALUE`, the name that follows an empty value.
            _ if regex!(r"^[A-Z_]{3,}:").is_match(value) => false,
            _ => allowlist::is_harmless(name, value) && value.contains(|c: char| c.is_ascii_digit()),
        };
        if is_set && allowlist::is_relevant_variable(name) && !secrets::is_secret_name(name) {
            let trust = match () {
                () if is_command => Trust::Stated,
                () if prose::is_cure(text, at) => Trust::Worked,
                () => Trust::Mentioned,
            };
            claims.add(Subject::Variable(name.to_owned()), value, trust, line);
        }
    }
}

fn installs(line: &Line, claims: &mut Claims) {
    let command =
        regex!(r"^(?:\S*[$#%>] +|RUN |!|- )?(?:sudo |uv |python3? -m )?(?:pip3? install|uv add) ([^;&|#]*)");
    let Some(found) = command.captures(&line.text) else { return };
    let mut previous = "";
    for word in found[1].split_whitespace().map(|word| word.trim_matches(['"', '\''])) {
        let is_option_value =
            regex!(r"^(?:-[ifrc]|--[\w-]*(?:index|url|links|strategy|python))$").is_match(previous);
        previous = word;
        if word.starts_with(['-', '\\', '.']) || is_option_value {
            continue;
        }
        let name = word.split(['=', '<', '>', '[', '~']).next().unwrap_or_default();
        match (allowlist::package(name), word.split_once("==")) {
            (Some(name), Some((_, version))) => claims.package(name, version, Trust::Mentioned, line),
            (Some(_), None) => {}
            (None, _) => claims.other_packages.push((Trust::Stated, word.to_owned())),
        }
    }
}

fn images(line: &Line, claims: &mut Claims) {
    let Some(image) =
        regex!(r"(?:^|[\s:]|docker\.io/)(rocm/[\w.-]{1,60}:[\w.-]{0,100}\w)").captures(&line.text)
    else {
        return;
    };
    claims.add(Subject::Context("image"), &image[1], Trust::Stated, line);
    if let Some(version) = regex!(r":(?:rocm)?(\d+\.\d+(?:\.\d+)?)").captures(&image[1]) {
        claims.add(Subject::Rocm, &version[1], Trust::Implied, line);
    }
}
