use std::io::Read;
use std::process::{Command, Stdio};

use serde_json::Value;

use super::{Site, app};
use crate::support::docker::{BASE_IMAGE, containers_of, docker, ensure_base_image};
use crate::support::wheels::Wheel;
use crate::support::{Project, Ran, is_running, wait_until};

const MIB: u64 = 1 << 20;

/// A cache that no other test uses, on one engine.
struct Cache<'a> {
    project: &'a Project,
    engine: &'a str,
    volume: String,
}

impl<'a> Cache<'a> {
    fn new(project: &'a Project, engine: &'a str) -> Cache<'a> {
        ensure_base_image();
        let name = project.path("").file_name().unwrap().to_string_lossy().into_owned();
        Cache { project, engine, volume: format!("gfxmatrix-test-gc{name}") }
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = self.project.command(&format!("{arguments} --engine {}", self.engine));
        command.env("GFXMATRIX_VOLUME", &self.volume);
        if self.engine == "local" {
            let tools = self.project.path("cache/tools");
            let uv = super::uv().parent().unwrap();
            // Linked, where a test of its own would fetch it.
            let _ = std::fs::create_dir_all(&tools)
                .and_then(|()| std::os::unix::fs::symlink(uv, tools.join(uv.file_name().unwrap())));
            command.env("GFXMATRIX_CACHE", self.project.path("cache"));
        }
        command
    }

    /// Runs the cell with this version, and says whether it had to be installed.
    fn installs(&self, version: &str) -> bool {
        let ran = Ran::of(&mut self.command(&format!("run m.toml --out out --only night-app={version}")));
        ran.exits(0).stderr.contains("installing")
    }

    fn gc(&self, flags: &str) -> Value {
        let answer = Ran::of(&mut self.command(&format!("gc --json {flags}"))).exits(0).json();
        answer["caches"][0].clone()
    }

    fn size(&self) -> u64 {
        self.gc("")["before"].as_u64().unwrap()
    }
}

impl Drop for Cache<'_> {
    fn drop(&mut self) {
        docker(&format!("volume rm {}", self.volume));
    }
}

fn removed(freed: &Value, kind: &str) -> usize {
    freed["removed"].as_array().unwrap().iter().filter(|item| item["kind"] == kind).count()
}

/// Three releases of 2 MiB each, which share a dependency of 8 MiB.
fn heavy_site(more: &str) -> Site {
    let site = Site::new("");
    // From folders, each wheel is unpacked once; from a plain server, uv may unpack it to resolve too.
    let install = "[install]\nno-index = true\nfind-links = ['index/night-app', 'index/night-dep']";
    let axes = format!("[axes.packages]\nnight-app = ['2', '3', '4']\n{more}");
    site.project.write("m.toml", format!("{axes}\n{install}\n[probes.p]\nscript = 'probe.py'"));
    let ballast = |mib: u64| "x".repeat((mib * MIB) as usize);
    for version in ["2", "3", "4"] {
        site.publish(app(version).file("night_app/data", &(ballast(2) + version)));
    }
    site.publish(Wheel::new("night-dep", "2").file("night_dep/data", &ballast(8)));
    site
}

#[test]
fn what_was_used_longest_ago_goes_first_and_links_count_once() {
    let site = heavy_site("");
    let cache = Cache::new(&site.project, "local");
    assert_eq!(["2", "3", "4", "2"].map(|version| cache.installs(version)), [true, true, true, false]);
    site.project.write("cache/tools/0123456789ab/worker/old.py", "").write("cache/tools/mine/notes", "");
    let size = cache.size();
    assert!((14 * MIB..17 * MIB).contains(&size), "{size}");

    let limit = size - MIB;
    let planned = cache.gc(&format!("--max-size {limit} --dry-run"));
    assert_eq!(cache.size(), size);
    let freed = cache.gc(&format!("--max-size {limit}"));
    assert_eq!(
        (removed(&freed, "environment"), removed(&freed, "wheel"), &freed["after"]),
        (1, 1, &planned["after"])
    );
    assert!(freed["after"] == cache.size() && cache.size() <= limit, "{freed:#}");
    assert_eq!(["2", "4", "3"].map(|version| cache.installs(version)), [false, false, true]);

    assert_eq!(removed(&cache.gc("--max-size 0"), "tool"), 1);
    let on_disk = Ran::of(Command::new("du").arg("-sk").arg(site.project.path("cache"))).exits(0).stdout;
    assert!(on_disk.split('\t').next().unwrap().parse::<u64>().unwrap() < 1024, "{on_disk}");
    assert!(site.project.path("cache/tools/mine/notes").exists());
    assert!(cache.installs("2"));
    Ran::of(&mut cache.command("gc --max-size lots")).exits(2).says("is not a size");
}

/// The first cell waits while `gc` runs. It imports afterwards, and so does a cell that starts later.
fn spares_a_live_run(engine: &str) {
    let site = heavy_site("[axes.env]\nTURN = ['1', '2']");
    let cache = Cache::new(&site.project, engine);
    cache.installs("2");
    let go =
        if engine == "local" { site.project.path("go") } else { format!("/tmp/{}", cache.volume).into() };
    let wait = format!("until [ -e {} ]; do sleep 0.1; done", go.display());
    site.project.write(
        "probe.py",
        format!("import os\nif os.environ['TURN'] == '1': os.system('{wait}')\nimport night_app"),
    );
    let mut command = cache.command("run m.toml --out out --only night-app=3 --jobs 1");
    let mut run = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    wait_until("the probe", || is_running(&wait) || run.try_wait().unwrap().is_some());

    let freed = cache.gc("--max-size 0");
    site.project.write("go", "");
    for container in containers_of(run.id()) {
        docker(&format!("exec {} touch {}", container.rsplit(' ').next().unwrap(), go.display()));
    }
    let mut said = String::new();
    run.stderr.take().unwrap().read_to_string(&mut said).unwrap();
    assert!(run.wait().unwrap().success(), "{said}");
    assert_eq!(site.project.results().verdicts(), ["pass", "pass"]);
    assert_eq!(
        (removed(&freed, "environment"), removed(&freed, "wheel"), &freed["in_use"]),
        (1, 1, &Value::Bool(true))
    );
    site.project.write("probe.py", "import night_app");
    assert_eq!(["3", "2"].map(|version| cache.installs(version)), [false, true]);
}

#[test]
fn a_cache_that_has_lost_a_wheel_blames_no_package() {
    let site = heavy_site("");
    let cache = Cache::new(&site.project, "local");
    cache.installs("2");
    for folder in ["cache/uv/archive-v0", "cache/environments"] {
        std::fs::remove_dir_all(site.project.path(folder)).unwrap();
    }
    Ran::of(&mut cache.command("run m.toml --out out --only night-app=2")).exits(3);
    assert_eq!(site.project.results().verdicts(), ["error"]);
    cache.gc("--max-size 0");
    assert!(cache.installs("2"));
}

#[test]
fn a_live_local_run_is_spared() {
    spares_a_live_run("local");
}

#[test]
fn a_live_run_in_docker_is_spared() {
    spares_a_live_run("docker");
}

#[test]
fn a_run_that_is_installing_outlives_gc_after_gc() {
    let site = Site::new("[axes.packages]\nnight-app = { range = '*' }");
    (2..=10).for_each(|major| _ = site.publish(app(&format!("{major}.0"))));
    let cache = Cache::new(&site.project, "local");
    cache.installs("1.0");
    std::thread::scope(|scope| {
        let run = scope.spawn(|| Ran::of(&mut cache.command("run m.toml --out out")));
        while !run.is_finished() {
            cache.gc("--max-size 0");
        }
        run.join().unwrap().exits(0);
    });
}

#[test]
fn uploads_and_the_images_that_this_cache_used_go_too() {
    let project = Project::new();
    let cache = Cache::new(&project, "docker");
    Wheel::new("night-app", "1").write(&project.path("wheels"));
    let install = "[install]\nno-index = true\nfind-links = ['wheels']\n[probes.p]\ncommand = ['true']";
    let axes = "[axes]\nimage = [{ label = 'ours', dockerfile = 'image/Dockerfile' }]\n[axes.packages]\nnight-app = ['1']";
    project.write("m.toml", format!("{axes}\n{install}"));
    project.write("image/Dockerfile", format!("FROM {BASE_IMAGE}\nCOPY ballast /\n"));
    let build = |letter: &str| {
        project.write("image/ballast", letter.repeat(3 * MIB as usize) + &cache.volume);
        cache.installs("1");
        let results = project.results();
        results.environment(&results.cells()[0])["image"]["id"].as_str().unwrap().to_owned()
    };
    let images = [build("a"), build("b")];

    let freed = cache.gc("--max-size 0");
    let of_images = freed["removed"].as_array().unwrap().iter().filter(|item| item["kind"] == "image");
    assert_eq!(
        of_images.map(|item| item["bytes"].as_u64().unwrap() / MIB).collect::<Vec<_>>(),
        [3, 3],
        "{freed:#}"
    );
    assert!(removed(&freed, "upload") > 0);
    images.iter().for_each(|image| _ = docker(&format!("image inspect {image}")).exits(1));
    docker(&format!("image inspect {BASE_IMAGE}")).exits(0);
}
