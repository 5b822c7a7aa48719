//! The manual's recipe, run as it is written.

use crate::support::docker::ensure_base_image;
use crate::support::{Project, Ran, repository};

#[test]
fn the_recipe_goes_from_a_paste_to_a_reply() {
    ensure_base_image();
    let page = std::fs::read_to_string(repository().join("docs/desk.md")).unwrap();
    let block = |kind: &str| page.split_once(&format!("```{kind}\n")).unwrap().1.split_once("```").unwrap().0;
    let project = Project::new();
    project.write("report.md", block("text"));
    let folder = std::path::Path::new(env!("CARGO_BIN_EXE_gfxmatrix")).parent().unwrap();
    let mut shell = project.program("sh");
    shell.env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()));
    Ran::of(shell.args(["-ec", block("sh")])).exits(0);
    let reply = project.read("reply.md");
    for part in [
        "fail (reported)",
        "The same failure was seen here",
        "Aborts in init when quadrants is 1.3.0 and QD_ARCH=cpu",
        "```sh\nunset QD_ARCH\n```",
        "Nothing here was measured on a real GPU",
    ] {
        assert!(reply.contains(part), "no {part:?} in\n{reply}");
    }
}
