//! The keys that make a probe a suite of tests.

use std::collections::BTreeSet;
use std::path::{Component, Path};

use super::node::{Node, Parsed, Table};
use super::sections;
use crate::domain::spec::{Probe, Program, Results, Suite};
use crate::domain::workspace::{Part, landing_place};

const OF_PYTEST: [&str; 4] = ["runner", "suite-timeout", "reruns", "spread"];
const SETTINGS: [&str; 6] =
    ["conftest.py", "pyproject.toml", "pytest.ini", "pytest.toml", "setup.cfg", "tox.ini"];
const DEFAULT_SECONDS: f64 = 4.0 * 3600.0;
const DEFAULT_RERUNS: u32 = 20;

/// What starts pytest.
pub fn runner(table: &Table, argument: impl Fn(Node) -> Parsed<String>) -> Parsed<Program> {
    table.one_of(&["pytest", "args"]).map_err(|error| error.hint("put the arguments in `pytest`"))?;
    for (key, example) in
        [("pytest", r#"["tests", "-m", "required"]"#), ("runner", r#"["python", "run_tests.py"]"#)]
    {
        let is_wrong = |node: &Node| !node.is_list() || (key == "runner" && node.items().is_empty());
        if let Some(node) = table.get(key).filter(is_wrong) {
            return Err(node
                .error(&format!("`{key}` is a list of words"))
                .hint(format!("write it as {example}")));
        }
    }
    Ok(Program::Command(match table.get("runner") {
        Some(_) => table.each("runner", argument)?,
        None => ["python", "-m", "pytest"].map(String::from).to_vec(),
    }))
}

/// With no `files`, a pytest probe gets the files and folders that its words lead into, and pytest's settings.
pub fn bring_files(table: &Table, probe: &mut Probe) -> Parsed<()> {
    let Some(node) = table.get("pytest").filter(|_| table.get("files").or(table.get("mounts")).is_none())
    else {
        return Ok(());
    };
    let words = node.items().into_iter().chain(table.get("runner").into_iter().flat_map(Node::items));
    let words: Vec<String> = words.filter_map(|word| word.text("an argument").ok()).collect();
    let top = |word: &String| word.trim_start_matches("./").split(['/', ':']).next().map(str::to_owned);
    let mut names: BTreeSet<String> =
        words.iter().filter_map(top).chain(SETTINGS.map(String::from)).collect();
    names.retain(|name| !["", "..", "~"].contains(&name.as_str()));
    if names.contains(".") {
        names.retain(|name| name == ".");
    }
    let part = |name: &String| {
        Some(Part { from: node.path_of(name, "the file").ok()?, glob: None, to: landing_place(name) })
    };
    let parts: Vec<Part> = names.iter().filter_map(part).collect();
    if !parts.is_empty() {
        probe.tree =
            Some(node.file.files.snapshot(parts, &Default::default()).map_err(|error| node.locate(error))?);
    }
    Ok(())
}

pub fn read(table: &Table) -> Parsed<Option<Suite>> {
    table.one_of(&["pytest", "junit"]).map_err(|error| error.hint("pytest needs no JUnit file"))?;
    table
        .one_of(&["builtin", "junit"])
        .map_err(|error| error.hint("a built-in probe writes no JUnit file"))?;
    if table.get("pytest").is_none() {
        if let Some((key, node)) = OF_PYTEST.into_iter().find_map(|key| Some((key, table.get(key)?))) {
            return Err(node
                .error(&format!("only a `pytest` probe has `{key}`"))
                .hint("add pytest = [...], or remove it"));
        }
        return Ok(table
            .read("junit", junit)?
            .map(|file| Suite { results: Results::Junit(file), only: None }));
    }
    let results = Results::Pytest {
        seconds: table.read("suite-timeout", sections::duration)?.unwrap_or(DEFAULT_SECONDS),
        reruns: table.read("reruns", count)?.unwrap_or(DEFAULT_RERUNS),
        spread: table.get("spread").is_none() || table.flag("spread")?,
    };
    Ok(Some(Suite { results, only: None }))
}

fn count(node: Node) -> Parsed<u32> {
    let refuse =
        |_| node.error("`reruns` is how many failures are run again").hint("write a number, or 0 for none");
    node.text_or_integer("`reruns`")?.parse().map_err(refuse)
}

fn junit(node: Node) -> Parsed<String> {
    let file = node.text("`junit`")?;
    let is_inside =
        Path::new(&file).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    if file.is_empty() || !is_inside {
        let hint = "have the command write it there, and name it as \"results.xml\" or \"reports/*.xml\"";
        return Err(node.error("the JUnit file must be in the probe's working folder").hint(hint));
    }
    Ok(file)
}
