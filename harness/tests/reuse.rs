//! How often a wheel is downloaded and a set of packages is resolved, and that no change goes unseen for it.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, SystemTime};

use crate::support::server::{Abilities, Answer, Server};
use crate::support::wheels::Wheel;
use crate::support::{Project, Ran};

const BIG: &str = "gm_big-1.0-py3-none-any.whl";
const ETAGS: Abilities = Abilities { etags: true, dates: false, ranges: false, max_age: true };
const SIX_TARGETS: &str = "[axes]\ngfx = ['gfx90a', 'gfx942', 'gfx1100', 'gfx1101', 'gfx1151', 'gfx1201']\n";

fn sha256(file: &Path) -> String {
    Ran::of(Command::new("sha256sum").arg(file)).stdout[..64].to_owned()
}

/// Four environments that share `gm-big`, through two runs and then its replacement by a wheel of the
/// same size. Returns how often each run downloaded it.
fn downloads(engine: &str, abilities: Abilities, has_metadata: bool, big: &str, install: &str) -> Vec<usize> {
    let project = Project::new();
    let publish = |edition: u64, needs: &str| {
        let code = format!("print({edition})  # {:?}", project.path(""));
        let path = Wheel::new("gm-big", "1.0").requires(needs).code(&code).publish(&project.path("index"));
        let written = SystemTime::now() - Duration::from_secs(100 - edition * 10);
        std::fs::File::open(&path).unwrap().set_modified(written).unwrap();
        if has_metadata {
            let metadata =
                format!("Metadata-Version: 2.1\nName: gm-big\nVersion: 1.0\nRequires-Dist: {needs}\n");
            project.write(&format!("index/gm-big/{BIG}.metadata"), metadata);
            project
                .write("index/gm-big/index.html", format!("<a href='{BIG}' data-core-metadata='true'></a>"));
        }
        sha256(&path)
    };
    for version in ["1", "2", "3", "4"] {
        Wheel::new("gm-small", version).publish(&project.path("index"));
        Wheel::new("gm-dep", version).publish(&project.path("index"));
    }
    let server = Server::of(project.path("index"));
    server.answer(move |head| match head.contains("Basic bWU6cGFzc3dvcmQ=") {
        true => Answer::With(abilities),
        false => Answer::Status(401),
    });
    let matrix = format!(
        "[axes.packages]\ngm-big = [{big}]\ngm-small = ['1', '2', '3', '4']\n[install]\n{install}\n\
         [probes.p]\ncommand = ['python', '-c', 'import gm_big']"
    );
    project.write("m.toml", matrix.replace("URL", &server.url.replace("://", "://me:password@")));
    let (mut counts, mut hash) = (Vec::new(), String::new());
    // The second run builds an environment of its own.
    for (edition, flags) in [(1, "--only gm-small=1 --only gm-small=2 --only gm-small=3"), (1, ""), (2, "")] {
        if counts.len() != 1 {
            hash = publish(edition, &format!("gm-dep=={edition}"));
        }
        project.run_matrix(engine, &format!("--jobs 3 {flags}")).exits(0);
        let results = project.results();
        for cell in results.cells() {
            assert_eq!(project.log(cell), format!("{edition}\n"), "{abilities:?} {install}");
            assert_eq!(results.package(cell, "gm-big")["sha256"], hash);
            assert_eq!(results.package(cell, "gm-dep")["version"], edition.to_string());
        }
        counts.push(server.times_sent(BIG) - counts.iter().sum::<usize>());
    }
    assert_eq!(project.files_holding(&["out", ".gfxmatrix"], ":password"), Vec::<std::path::PathBuf>::new());
    counts
}

#[test]
fn a_wheel_with_no_hash_is_downloaded_once_until_it_is_replaced() {
    let none = Abilities::default();
    for (engine, abilities, has_metadata) in [
        ("docker", Abilities { ranges: true, ..ETAGS }, false),
        ("local", ETAGS, false),
        ("local", Abilities { dates: true, ..none }, true),
        ("local", Abilities { ranges: true, ..none }, false),
    ] {
        let counts = downloads(engine, abilities, has_metadata, "'latest'", "index = 'URL'");
        assert_eq!(counts, [1, 0, 1], "{abilities:?}");
    }
}

#[test]
fn so_is_one_on_a_flat_page_or_at_a_url() {
    let flat = "no-index = true\nfind-links = ['URL/gm-big/', 'URL/gm-small/', 'URL/gm-dep/']";
    assert_eq!(downloads("local", ETAGS, false, "'1.0'", flat), [1, 0, 1]);
    let direct = format!("{{ url = 'URL/gm-big/{BIG}' }}");
    let only_ranges = Abilities { ranges: true, ..Default::default() };
    assert_eq!(downloads("docker", only_ranges, false, &direct, "index = 'URL'"), [1, 0, 1]);
}

#[test]
fn a_server_that_cannot_show_a_replacement_costs_one_download_in_each_run() {
    assert_eq!(downloads("local", Abilities::default(), false, "'1.0'", "index = 'URL'"), [1, 1, 1]);
}

/// A project with an index of its own, whose uv notes each of its runs.
struct Counted {
    project: Project,
    server: Server,
}

impl Counted {
    fn new() -> Counted {
        let project = Project::new();
        let (log, uv) = (project.path("uv.log"), crate::nightly::uv());
        project.write("uv", format!("#!/bin/sh\necho \"$*\" >> {log:?}\nexec {uv:?} \"$@\"\n"));
        std::fs::set_permissions(project.path("uv"), PermissionsExt::from_mode(0o755)).unwrap();
        let server = Server::of(project.path("index"));
        server.answer(|_| Answer::With(ETAGS));
        Counted { project, server }
    }

    fn publish(&self, wheel: Wheel) {
        wheel.publish(&self.project.path("index"));
    }

    /// `matrix` ends in `[install]`.
    fn matrix(&self, matrix: &str) {
        let whole = format!("{matrix}\nindex = 'URL'\n[probes.p]\ncommand = ['true']");
        self.project.write("m.toml", whole.replace("URL", &self.server.url));
    }

    /// How often uv's resolver ran: for a whole set, and to choose one value's file.
    fn resolves(&self, arguments: &str, code: i32) -> [usize; 2] {
        self.project.write("uv.log", "");
        let mut command = self.project.command(&format!("{arguments} m.toml --engine local"));
        command
            .env("GFXMATRIX_UV", self.project.path("uv"))
            .env("GFXMATRIX_CACHE", self.project.path("cache"));
        Ran::of(&mut command).exits(code);
        let log = self.project.read("uv.log");
        let runs = || log.lines().filter(|line| line.contains("--format pylock.toml"));
        [false, true].map(|alone| runs().filter(|line| line.contains("--no-deps") == alone).count())
    }
}

#[test]
fn six_targets_cost_no_more_resolves_than_they_have_sets() {
    let site = Counted::new();
    site.publish(Wheel::new("gm-plain", "1.0"));
    site.matrix(&format!(
        "{SIX_TARGETS}[axes.packages]\ngm-plain = ['1.0']\n[install]\nsetup = ['echo {{{{ gfx }}}}']"
    ));
    assert_eq!(site.resolves("lock", 0), [1, 0]);

    // gfx1100 and gfx1101 are one family.
    for family in ["gfx90a", "gfx94X-dcgpu", "gfx110X-all", "gfx1151", "gfx120X-all"] {
        Wheel::new("gm-family", "1.0").publish(&site.project.path(&format!("index/{family}")));
    }
    let packages = "gm-plain = ['latest']\ngm-family = [{ index = 'URL/{{ gfx_family }}' }]";
    site.matrix(&format!("{SIX_TARGETS}[axes.packages]\n{packages}\n[install]"));
    assert_eq!(site.resolves("lock", 0), [5, 5 + 1]);

    site.publish(Wheel::new("gm-extras", "1.0"));
    let packages = "gm-extras = [{ version = 'latest', extras = ['device-{{ gfx }}'] }]";
    site.matrix(&format!("{SIX_TARGETS}[axes.packages]\n{packages}\n[install]"));
    assert_eq!(site.resolves("lock", 0), [6, 1]);
    assert_eq!(site.resolves("lock", 0), [0, 0]);
}

#[test]
fn nothing_is_resolved_while_the_pages_stay_and_every_change_is_noticed() {
    for abilities in [ETAGS, Abilities::default()] {
        let site = Counted::new();
        site.server.answer(move |_| Answer::With(abilities));
        site.publish(Wheel::new("gm-app", "1.0").requires("gm-dep"));
        site.publish(Wheel::new("gm-dep", "1.0"));
        site.matrix("[axes.packages]\ngm-app = ['1.0']\n[install]\nextra-index = ['URL/first']");
        let run = |resolves: usize, version: &str| {
            assert_eq!(site.resolves("run --out out", 0), [resolves, 0], "{version}");
            let results = site.project.results();
            assert_eq!(results.package(&results.cells()[0], "gm-dep")["version"], version);
        };
        run(1, "1.0");
        run(0, "1.0");
        assert_eq!(site.server.times_sent("/gm-dep/"), if abilities.etags { 1 } else { 2 });

        site.publish(Wheel::new("gm-dep", "2.0"));
        run(1, "2.0");
        let page = "<a href='gm_dep-1.0-py3-none-any.whl'></a><a href='gm_dep-2.0-py3-none-any.whl' data-yanked></a>";
        site.project.write("index/gm-dep/index.html", page);
        run(1, "1.0");
        // An index that lacked the package counts too.
        Wheel::new("gm-dep", "0.5").publish(&site.project.path("index/first"));
        run(1, "0.5");
        run(0, "0.5");

        site.matrix("[axes.packages]\ngm-app = ['1.0']\n[install]\nfind-links = ['wheels']");
        Wheel::new("gm-dep", "3.0").write(&site.project.path("wheels"));
        run(1, "3.0");
        run(0, "3.0");
        Wheel::new("gm-dep", "4.0").write(&site.project.path("wheels"));
        run(1, "4.0");

        // What was remembered never hides that the index is down.
        site.server.answer(|_| Answer::Status(501));
        site.resolves("run --out out", 3);
    }
}
