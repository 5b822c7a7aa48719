use crate::support::Project;

#[test]
fn completions_name_the_commands() {
    let script = Project::new().run("completions bash").exits(0).stdout;
    assert!(script.contains("gfxmatrix") && script.contains("completions"));
}
