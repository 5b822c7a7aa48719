//! `[probes]`. The first is the nearest to what the reporter ran.

use super::{Writer, list, quoted};
use crate::domain::names::Target;
use crate::domain::reproduction::THEIR_PROBE;
use crate::intake::import::capture::Capture;
use crate::intake::import::software;

impl Writer<'_> {
    pub(super) fn probes(&mut self) {
        let report = self.report;
        self.their_program();
        let installed = report.software.as_ref().filter(|name| self.draft.reported_cell.contains_key(*name));
        if let Some(package) = installed.filter(|_| !self.choices.layers_only) {
            let module = software::module_of(package);
            self.probe(&format!("import-{package}"));
            self.line(&format!(
                "command = {}",
                list(&["python", "-c", &format!("import {module}")].map(String::from))
            ));
            self.line("needs-gpu = false");
        }
        if report.involves_gpu || report.probe != "hip" {
            self.probe(report.probe);
            self.line(&format!("builtin = \"{}\"", report.probe));
        }
        if !self.draft.reported_cell.contains_key("probe") {
            self.draft
                .limits
                .push("The report names nothing that can be run, so the matrix has no probe.".to_owned());
        }
    }

    fn probe(&mut self, name: &str) {
        self.line(&format!("\n[probes.{name}]"));
        self.draft.reported_cell.entry("probe".to_owned()).or_insert(name.to_owned());
    }

    fn their_program(&mut self) {
        let (report, files) = (self.report, &self.choices.script_files);
        let mut programs: Vec<Vec<String>> = Vec::new();
        if let Some(capture) = &report.capture {
            let file = files.first().filter(|_| capture.saved_script().is_some());
            match portable_command(capture, file) {
                Some(command) => {
                    let brought = file.map(|file| format!("files = [{}]", quoted(file)));
                    programs
                        .push([format!("command = {}", list(&command))].into_iter().chain(brought).collect());
                }
                None if files.is_empty() && capture.script.is_some() => {}
                None => self.draft.limits.push(
                    "The captured command needs a program or a file that the capture does not hold."
                        .to_owned(),
                ),
            }
        }
        for (index, script) in report.scripts.iter().enumerate() {
            let is_captured = report.capture.as_ref().is_some_and(|capture| capture.line == script.line);
            self.line("");
            let Some(file) = files.get(index) else {
                self.comment(&format!(
                    "Line {} starts a script; `--out DIR` saves it for you to read.",
                    script.line
                ));
                continue;
            };
            self.comment(&format!("A stranger's script, from line {}: read {file} first.", script.line));
            if script.extension == "py" && !is_captured {
                programs.push(vec![format!("script = {}", quoted(file))]);
            }
        }
        for (index, keys) in programs.iter().enumerate() {
            let name =
                if index == 0 { THEIR_PROBE.to_owned() } else { format!("{THEIR_PROBE}-{}", index + 1) };
            if !self.allows("script", false) {
                self.comment(&format!("[probes.{name}]"));
                keys.iter().for_each(|key| self.comment(key));
                continue;
            }
            self.probe(&name);
            keys.iter().for_each(|key| self.line(key));
            // Their program asks for its GPU by itself.
            if self.gfx[1..].contains(&Target::Cpu) {
                self.excluded.push(vec![("gfx", quoted("cpu")), ("probe", quoted(&name))]);
            }
        }
    }
}

/// The command as it must be in a cell, where Python is `python` and the script is `file`.
fn portable_command(capture: &Capture, file: Option<&String>) -> Option<Vec<String>> {
    let base_name = |word: &str| word.rsplit('/').next().unwrap_or_default().to_owned();
    let is_python = |word: &String| regex!(r"^python[\d.]*t?$").is_match(&base_name(word));
    let mut words = capture.command.clone();
    if regex!(r"^(?:uv|poetry|pixi|conda|pdm)$").is_match(&base_name(words.first()?)) {
        let is_program = |word: &String| is_python(word) || word == "pytest" || word.ends_with(".py");
        words.drain(..words.iter().position(is_program)?);
    }
    if is_python(&words[0]) {
        words[0] = "python".to_owned();
    } else if let Some(runner) =
        [(".py", "python"), (".sh", "bash")].iter().find(|(end, _)| words[0].ends_with(end))
    {
        words.insert(0, runner.1.to_owned());
    } else if words[0].contains("/bin/") {
        words[0] = base_name(&words[0]);
    }
    let script = capture.script.as_ref().map(|script| script.name.as_str()).zip(file);
    for word in &mut words[1..] {
        match script.and_then(|(name, file)| Some((file, word.strip_prefix(name)?))) {
            Some((file, rest)) if rest.is_empty() || rest.starts_with("::") => {
                *word = format!("{file}{rest}")
            }
            _ if regex!(r"^\S+\.(?:py|sh|jl)(?:::\S+)?$").is_match(word) => return None,
            _ => {}
        }
    }
    (!words[0].contains('/')).then_some(words)
}
