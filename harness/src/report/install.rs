//! The shell lines that rebuild a cell's environment, for a reader to copy.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use serde::Serialize;

use super::text;
use crate::domain::model::{CellResult, Environment, Image, Origin, Package};
use crate::domain::spec::{is_apt_package, is_variable_name};
use crate::util::text::pasteable;

const FIND_SITE_PACKAGES: &str =
    r#"SITE_PACKAGES=$(python3 -c 'import sysconfig; print(sysconfig.get_path("purelib"))')"#;

/// The places that differ between the cell's environment and the reader's.
static PLACE: LazyLock<Regex> = LazyLock::new(|| {
    let expanded = r"~?(?:/[A-Za-z0-9_.-]+)+/lib/python3\.[0-9]+/site-packages";
    Regex::new(&format!(r"\{{\{{ *(site_packages|venv) *\}}\}}|(:?)\{{\{{ *inherited *\}}\}}(:?)|{expanded}"))
        .expect("a fixed pattern is valid")
});

/// `text` with each place as a shell variable, and the rest passed through `literal`.
/// `own` is the variable that is being set, whose earlier value is `inherited`.
fn with_places(text: &str, own: &str, literal: fn(&str) -> String) -> String {
    let (mut line, mut done) = (String::new(), 0);
    for found in PLACE.captures_iter(text) {
        let span = found.get_match().range();
        line.extend((done < span.start).then(|| literal(&text[done..span.start])));
        line += &match (found.get(1).map(|name| name.as_str()), found.get(2)) {
            (Some("venv"), _) => "${VIRTUAL_ENV}".to_owned(),
            // An empty entry in a search path would stand for the working folder.
            (_, Some(before)) if before.is_empty() => format!("${{{own}:+${own}{}}}", &found[3]),
            (_, Some(_)) => format!("${{{own}:+:${own}}}{}", &found[3]),
            _ => "${SITE_PACKAGES}".to_owned(),
        };
        done = span.end;
    }
    line.extend((done < text.len()).then(|| literal(&text[done..])));
    line
}

#[derive(Debug, Default, Serialize)]
pub struct Recipe {
    /// Starts the container in which the other lines are typed.
    pub container: Option<String>,
    pub install: Vec<String>,
    /// Set-up steps and variables.
    pub workaround: Vec<String>,
    pub notes: Vec<String>,
}

impl Recipe {
    pub fn new(cell: &CellResult, environment: Option<&Environment>) -> Recipe {
        let mut recipe = Recipe::default();
        match environment {
            Some(environment) => {
                recipe.add_image(environment);
                recipe.add_packages(environment);
                recipe.add_steps_and_glue(cell, environment);
            }
            None => recipe.notes.push("The installed packages were not recorded.".to_owned()),
        }
        for (name, value) in &cell.env {
            let line = recipe.export(name, value);
            recipe.workaround.extend(line);
        }
        define_site_packages(&mut recipe.install);
        define_site_packages(&mut recipe.workaround);
        recipe
    }

    fn export(&mut self, name: &str, value: &str) -> Option<String> {
        let is_valid = self.accept(name, is_variable_name(name));
        is_valid.then(|| format!("export {name}={}", with_places(value, name, quote)))
    }

    /// The glue is part of installing, unless it has to wait for the matrix's own steps.
    fn add_steps_and_glue(&mut self, cell: &CellResult, environment: &Environment) {
        let mut lines: Vec<String> =
            environment.steps().map(|step| with_places(step, "", pasteable)).collect();
        let kept = environment.glue_variables().filter(|(name, _)| !cell.unset_glue.contains(name));
        lines.extend(kept.filter_map(|(name, value)| self.export(name, value)));
        if environment.setup.is_empty() { &mut self.install } else { &mut self.workaround }.extend(lines);
    }

    /// The install commands that `earlier` lacks.
    pub fn install_since(&self, earlier: &Recipe) -> Vec<String> {
        added_lines(&self.install, &earlier.install)
    }

    /// The set-up steps and variables that `earlier` lacks.
    pub fn workaround_since(&self, earlier: &Recipe) -> Vec<String> {
        added_lines(&self.workaround, &earlier.workaround)
    }

    /// Quoting cannot stop a name such as `--privileged` from being read as an option.
    fn accept(&mut self, name: &str, valid: bool) -> bool {
        if !valid {
            self.notes.push(format!(
                "“{}” is not a valid name, and is left out of the commands.",
                text::name(name)
            ));
        }
        valid
    }

    fn add_image(&mut self, environment: &Environment) {
        let Some(image) = &environment.image else {
            return self
                .notes
                .push("It ran on the host's own system and ROCm, not in a container.".to_owned());
        };
        if let Some(dockerfile) = &image.dockerfile {
            self.notes.push(format!("Build the image first, from the matrix's {}.", text::name(dockerfile)));
        }
        if self.accept(&image.name, is_name(&image.name, "._-/:@")) {
            let devices = "--device=/dev/kfd --device=/dev/dri --group-add=video";
            self.container = Some(format!("docker run -it {devices} {} bash", quote(&image.name)));
        }
    }

    fn add_packages(&mut self, environment: &Environment) {
        let apt = environment.apt.iter().filter(|name| self.accept(name, is_apt_package(name)));
        let mut apt: Vec<_> = apt.map(|name| quote(name)).collect();
        // A new environment would hide the packages that the image brings.
        let needs_venv = environment.packages.iter().any(|package| package.direct)
            && environment.packages.iter().all(|package| package.origin != Origin::Image);
        let like_debian =
            |image: &Image| ["ubuntu", "debian"].iter().any(|system| image.name.contains(system));
        if needs_venv && environment.image.as_ref().is_some_and(like_debian) {
            apt.push("python3-venv".to_owned());
        }
        if !apt.is_empty() {
            self.install.push(format!("apt-get update && apt-get install -y {}", apt.join(" ")));
        }
        if needs_venv {
            let minor = environment.python.split('.').nth(1).and_then(|minor| minor.parse::<u8>().ok());
            let minor = minor.map(|minor| format!(".{minor}")).unwrap_or_default();
            self.install.push(format!("python3{minor} -m venv venv && . venv/bin/activate"));
        }
        // Packages with an index go first, so that PyPI's CUDA torch is never pulled in instead.
        // Overridden ones go last and alone, which pip allows with a warning.
        let mut commands: BTreeMap<(bool, bool, String), Vec<String>> = BTreeMap::new();
        for package in
            environment.packages.iter().filter(|package| package.direct && package.origin != Origin::Image)
        {
            if !self.accept(&package.name, is_name(&package.name, "._-")) {
                continue;
            }
            let index = package.index.as_deref().filter(|_| package.origin == Origin::Index);
            let flag = if package.flat_index { "--find-links" } else { "--index-url" };
            let source = index.map(|index| format!(" {flag} {}", quote(index))).unwrap_or_default();
            let overridden = environment.off_pin.iter().any(|pin| is_pin_on(pin, &package.name));
            commands
                .entry((overridden, index.is_none(), source))
                .or_default()
                .push(quote(&requirement(package)));
            if let Some(built) = &package.built {
                self.notes.push(format!(
                    "{} was {}.",
                    text::name(&package.name),
                    text::name(&built.in_words())
                ));
            } else if package.origin == Origin::File {
                self.notes.push(format!(
                    "{} came from a local file, not from an index.",
                    text::name(&package.name)
                ));
            }
        }
        let pip = |((_, _, source), wanted): ((_, _, String), Vec<String>)| {
            format!("pip install{source} {}", wanted.join(" "))
        };
        self.install.extend(commands.into_iter().map(pip));
        self.notes.extend(environment_flags(environment));
    }
}

fn define_site_packages(lines: &mut Vec<String>) {
    if let Some(first_use) = lines.iter().position(|line| line.contains("${SITE_PACKAGES}")) {
        lines.insert(first_use, FIND_SITE_PACKAGES.to_owned());
    }
}

fn added_lines(now: &[String], earlier: &[String]) -> Vec<String> {
    let is_new = |line: &&String| *line != FIND_SITE_PACKAGES && !earlier.contains(line);
    let mut lines = now.iter().filter(is_new).cloned().collect();
    define_site_packages(&mut lines);
    lines
}

/// Why an environment is not what plain pip would give.
pub fn environment_flags(environment: &Environment) -> Vec<String> {
    let flags = [
        ("Off-pin: plain pip refuses this set in one command, since", &environment.off_pin),
        ("Editable installs, which are not the published wheels:", &environment.editable),
    ];
    let raised = flags.into_iter().filter(|(_, items)| !items.is_empty());
    raised.map(|(flag, items)| format!("{flag} {}.", text::listed(items, 6))).collect()
}

/// An entry of `off_pin` reads "genesis-world requires quadrants==1.0.2, but has 1.3.3".
fn is_pin_on(pin: &str, name: &str) -> bool {
    let wanted = pin.split_once(" requires ").map_or("", |(_, wanted)| wanted);
    let pinned = wanted.split(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c)).next();
    pinned.is_some_and(|pinned| pinned.replace(['_', '.'], "-").eq_ignore_ascii_case(name))
}

fn requirement(package: &Package) -> String {
    let Package { name, version, .. } = package;
    let extras =
        if package.extras.is_empty() { String::new() } else { format!("[{}]", package.extras.join(",")) };
    match (package.origin, &package.url) {
        (Origin::Git, Some(url)) => {
            let commit = package.commit.as_ref().filter(|commit| !url.ends_with(*commit));
            let commit = commit.map(|commit| format!("@{commit}")).unwrap_or_default();
            let folder =
                package.subdirectory.as_ref().map(|dir| format!("#subdirectory={dir}")).unwrap_or_default();
            format!("{name}{extras} @ git+{}{commit}{folder}", url.trim_start_matches("git+"))
        }
        (Origin::Url, Some(url)) => format!("{name}{extras} @ {url}"),
        (Origin::File, Some(url)) => {
            let file = percent_encoding::percent_decode_str(url.rsplit('/').next().unwrap_or(url));
            format!("./{}{extras}", file.decode_utf8_lossy())
        }
        _ => format!("{name}{extras}=={version}"),
    }
}

fn is_name(text: &str, marks: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
}

fn quote(word: &str) -> String {
    shlex::try_quote(&pasteable(word)).expect("the text has no NUL").into_owned()
}
