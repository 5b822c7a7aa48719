//! Commits whose wheels a CI has built already. The mock follows GitHub's REST documentation.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use super::{builds, matrix};
use crate::support::repository::Repository;
use crate::support::server::{Answer, Server};
use crate::support::wheels::Wheel;
use crate::support::{Project, Ran};

const LOOK: &str = "import mylib\nprint('[gfxmatrix] fact from=' + getattr(mylib, 'FROM', 'a build'))";

/// Serves the project's folder, in which `repo` has this many commits.
fn served(project: &Project, count: usize) -> (Server, Vec<String>) {
    let repository = Repository::new(project, "repo");
    let commits = (0..count).map(|number| repository.commit(&format!("number {number}"))).collect();
    repository.git("update-server-info");
    project.write("look.py", LOOK);
    (Server::of(project.path("")), commits)
}

fn wheel_from(project: &Project, origin: &str, folder: &str) -> std::path::PathBuf {
    Wheel::new("mylib", "1.0").code(&format!("FROM = {origin:?}")).write(&project.path(folder))
}

fn origins(project: &Project) -> Vec<Value> {
    project.results().cells().iter().map(|cell| cell["facts"]["from"].clone()).collect()
}

#[test]
fn a_url_gives_the_wheels_that_it_has_and_a_remote_repository_the_rest() {
    let project = Project::new();
    let (server, commits) = served(&project, 3);
    let refs = project.read("repo/.git/info/refs");
    server.answer(move |head| match head.contains("/info/refs") {
        true => Answer::Exactly(200, String::new(), refs.clone()),
        false if head.contains("/down/") => Answer::Status(503),
        false => Answer::Normally,
    });
    wheel_from(&project, "ci", &format!("ci/{}", &commits[1][..7]));
    let run = |wheels: &str| {
        let (url, first) = (&server.url, &commits[0]);
        let value =
            format!("{{ git = '{url}/repo/.git', range = '{first}..HEAD', wheels = '{url}/{wheels}' }}");
        project.write("m.toml", matrix(&value, ""));
        Ran::of(project.run_command("local", "").env("UV_HTTP_RETRIES", "0"))
    };
    assert_eq!(builds(&run("ci/{{ short_commit }}/mylib-1.0-py3-none-any.whl").exits(0)), 2);
    assert_eq!(origins(&project), ["a build", "ci", "a build"]);
    assert_eq!(builds(&run("ci/{{ short_commit }}/").exits(0)), 0);
    assert_eq!(origins(&project), ["a build", "ci", "a build"]);
    run("down/{{ commit }}.zip").exits(3);
    assert_eq!(project.results().verdicts(), ["error"; 3]);
}

#[test]
fn github_gives_an_artifact_past_paging_a_rate_limit_and_a_pull_request() {
    let project = Project::new();
    let (store, commits) = served(&project, 3);
    for (id, origin) in [(1, "a merge"), (2, "ci")] {
        let mut zip = zip::ZipWriter::new(std::fs::File::create(project.path(&format!("{id}.zip"))).unwrap());
        zip.start_file("../dist/mylib-1.0-py3-none-any.whl", zip::write::SimpleFileOptions::default())
            .unwrap();
        zip.write_all(&std::fs::read(wheel_from(&project, origin, "draft")).unwrap()).unwrap();
        zip.finish().unwrap();
    }
    let (api, limited) = (Server::of(project.path("nothing")), AtomicBool::new(true));
    let (ids, store_url) = (commits.clone(), store.url.clone());
    api.answer(move |head| {
        let path = head.split(' ').nth(1).unwrap().trim_start_matches("/repos/me/mylib/actions/");
        let page = |body: Value, link: &str| Answer::Exactly(200, link.to_owned(), body.to_string());
        let run = |id: u32, event: &str, at: usize| json!({"id": id, "event": event, "head_sha": ids[at]});
        let artifact = |id: u32, name: &str, expired: bool| json!({"artifacts": [{"id": id, "name": name, "expired": expired}]});
        match (path.split('?').next().unwrap(), ids.iter().position(|id| path.contains(id))) {
            _ if !head.contains("Bearer opensesame") => Answer::Status(401),
            _ if limited.swap(false, Ordering::SeqCst) => {
                Answer::Exactly(403, "x-ratelimit-remaining: 0\nx-ratelimit-reset: 1".into(), String::new())
            }
            ("runs", Some(0)) => page(json!({"workflow_runs": [run(10, "pull_request", 0), run(20, "push", 0)]}), ""),
            ("runs", Some(at)) => page(json!({"workflow_runs": [run(30 + at as u32, "push", at)]}), ""),
            ("runs/10/artifacts", _) => page(artifact(1, "wheel_linux", false), ""),
            ("runs/20/artifacts", _) if path.ends_with("&page=1") => page(artifact(9, "docs", false), "Link: <x>; rel=\"next\""),
            ("runs/20/artifacts", _) => page(artifact(2, "wheel_linux", false), ""),
            ("runs/31/artifacts", _) => page(artifact(1, "wheel_linux", true), ""),
            ("runs/32/artifacts", _) => page(artifact(3, "wheel_linux", false), ""),
            ("artifacts/3/zip", _) => Answer::Status(410),
            (zip, _) => Answer::Exactly(302, format!("Location: {store_url}/{}.zip", zip.split('/').nth(1).unwrap()), String::new()),
        }
    });
    let value = format!(
        "{{ git = 'repo', range = '{}..', wheels = {{ github = 'me/mylib', artifact = 'wheel_*' }} }}",
        commits[0]
    );
    project.write("m.toml", matrix(&value, ""));
    let run = |token: &str| {
        let mut command = project.run_command("local", "");
        Ran::of(command.env("GITHUB_API_URL", &api.url).env("GITHUB_TOKEN", token).env_remove("GH_TOKEN"))
    };
    run("wrong").exits(3).says("GitHub answered 401");
    run("opensesame").exits(0).says("wheel_linux has expired");
    assert_eq!(origins(&project), ["ci", "a build", "a build"]);
    assert!(
        matches!(&store.requests()[..], [only] if !only.contains("opensesame")),
        "{:?}",
        store.requests()
    );
    assert!(project.files_holding(&["out", ".gfxmatrix"], "opensesame").is_empty());
    run("").exits(0).says("only with a token");
    assert_eq!(origins(&project), ["ci", "a build", "a build"]);
}
