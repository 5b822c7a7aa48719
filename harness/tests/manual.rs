//! The manual's examples, run as they are written. `docs/testing.md` says how to mark a block.

mod pages;

use std::path::Path;

use pages::{Block, Page, Step};
use rayon::prelude::*;

use crate::support::docker::ensure_base_image;
use crate::support::{Project, Ran, repository};

const CONFIG_FOLDER: &str = "~/.config/gfxmatrix/";
/// What may excuse a block from being run.
const NEEDS: [&str; 6] = ["checkout", "cluster", "github", "gpu", "hosts", "podman"];
const NOT_COMMANDS: [&str; 6] = ["ini", "json", "jsonc", "python", "text", "toml"];

fn save(project: &Project, block: &Block) {
    if let Some(name) = block.attribute("file") {
        project.write(&name.replace(CONFIG_FOLDER, "config/"), &block.text);
    }
}

fn project_with_the_tutorials_files() -> Project {
    let project = Project::new();
    Page::read("docs/tutorial.md").blocks.iter().for_each(|block| save(&project, block));
    project
}

fn run_step(project: &Project, step: &Step) -> Result<(), String> {
    let folder = Path::new(env!("CARGO_BIN_EXE_gfxmatrix")).parent().unwrap();
    let mut shell = project.program("bash");
    shell.env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()));
    let ran = Ran::of(shell.args(["-o", "pipefail", "-c", &format!("exec 2>&1\n{}", step.command)]));
    let problem = match step.missing_line(&ran.stdout) {
        _ if ran.code != Some(step.status) => format!("exited with {:?}, not {}", ran.code, step.status),
        Some(line) => format!("did not print {line:?}"),
        None => return Ok(()),
    };
    Err(format!("`{}` {problem}:\n{}", step.command, ran.stdout))
}

fn run_page(page: &Page) -> Result<(), String> {
    let project = project_with_the_tutorials_files();
    for block in &page.blocks {
        save(&project, block);
        if block.language() == "console" {
            block.steps().iter().try_for_each(|step| run_step(&project, step))?;
        }
    }
    Ok(())
}

#[test]
fn every_session_prints_what_the_page_shows() {
    ensure_base_image();
    let mut build = std::process::Command::new(repository().join("scripts/standin-images"));
    Ran::of(build.args(["gfxmatrix-hip5", "gfxmatrix-standin"])).exits(0);
    let chosen = std::env::var("GFXMATRIX_MANUAL_PAGE").unwrap_or_default();
    let mut pages = pages::all();
    pages.retain(|page| page.name.ends_with(&chosen));
    assert!(pages.iter().flat_map(|page| &page.blocks).any(|block| block.language() == "console"));
    let failed = |page: &Page| run_page(page).err().map(|problem| format!("{}: {problem}", page.name));
    let problems: Vec<String> = pages.par_iter().filter_map(failed).collect();
    assert!(problems.is_empty(), "{}", problems.join("\n"));
}

#[test]
fn a_block_that_is_not_run_says_why_and_its_commands_parse() {
    let project = Project::new();
    let mut parsed = 0;
    // These two pages are about the checkout, so their blocks need no mark.
    let is_exempt = |page: &Page| ["docs/architecture.md", "docs/benchmark.md"].contains(&page.name.as_str());
    for page in pages::all() {
        let is_unrun =
            |block: &&Block| block.language() != "console" && !NOT_COMMANDS.contains(&block.language());
        for block in page.blocks.iter().filter(is_unrun) {
            let has_reason = block.attribute("needs").is_some_and(|needs| NEEDS.contains(&needs));
            assert!(has_reason || is_exempt(&page), "{}: this is never run:\n{}", page.name, block.text);
            for command in block.text.lines().flat_map(|line| line.split(" | ")) {
                let words = shlex::split(command).unwrap_or_default();
                match words.first().map(String::as_str) {
                    Some("gfxmatrix") => {
                        // The parser checks all that stands before `--help`, and then nothing runs.
                        let flags = words[1..].iter().take_while(|word| *word != "--");
                        let ran = Ran::of(project.command("").args(flags).arg("--help"));
                        assert_eq!(ran.code, Some(0), "{}: {command}\n{}", page.name, ran.stderr);
                        parsed += 1;
                    }
                    Some(script) if script.starts_with("scripts/") => {
                        assert!(repository().join(script).is_file(), "{}: no {script}", page.name);
                    }
                    _ => {}
                }
            }
        }
    }
    assert!(parsed > 0);
}

#[test]
fn every_matrix_plans_without_a_warning() {
    let mut planned = 0;
    for page in pages::all() {
        let project = project_with_the_tutorials_files();
        page.blocks.iter().for_each(|block| save(&project, block));
        let is_configuration =
            |block: &Block| block.attribute("file").is_some_and(|name| name.starts_with(CONFIG_FOLDER));
        for block in page.blocks.iter().filter(|block| block.language() == "toml" && !is_configuration(block))
        {
            let ran = project
                .write("example.toml", &block.text)
                .run("plan example.toml --engine local --simulate gfx942");
            let is_clean = ran.code == Some(0) && !ran.stdout.is_empty() && !ran.stderr.contains("warning");
            assert!(is_clean, "{}:\n{}\n{}", page.name, block.text, ran.stderr);
            planned += 1;
        }
    }
    assert!(planned > 0);
}

#[test]
fn every_link_resolves_and_the_readme_lists_every_page() {
    let pages = pages::all();
    for page in &pages {
        for (path, anchor) in page.links() {
            assert!(repository().join(&path).exists(), "{} links to {}", page.name, path.display());
            if let Some(anchor) = anchor {
                let anchors = Page::read(path.to_str().unwrap()).anchors();
                assert!(anchors.contains(&anchor), "{} links to {}#{anchor}", page.name, path.display());
            }
        }
    }
    let listed = Page::read("README.md").links();
    for page in pages.iter().filter(|page| page.name.starts_with("docs/")) {
        assert!(
            listed.iter().any(|(path, _)| path == Path::new(&page.name)),
            "the README lacks {}",
            page.name
        );
    }
}
