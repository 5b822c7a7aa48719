//! A culprit is proven by changing it alone, whatever else happened on that night.

use serde_json::{Value, json};

use crate::bisect::edges;
use crate::support::wheels::Wheel;
use crate::support::{Project, Ran};

const FAULT: &str = "raise RuntimeError('the fault')";
const ABORT: &str = "import os; os.abort()";
const LATEST: &str = "[axes.packages]\napp = ['latest']";

/// `app` and its dependency `dep`, with a probe that imports both.
struct Nights(Project);

impl Nights {
    fn new() -> Nights {
        let nights = Nights(Project::new());
        nights.app("1.0", "").release("dep", "1.0", "").matrix(LATEST, "", "").probe("import app, dep");
        nights
    }

    fn matrix(&self, axes: &str, install: &str, probe: &str) -> &Nights {
        let local = "[install]\nfind-links = ['wheels']\nno-index = true";
        self.0.write("m.toml", format!("{axes}\n{local}\n{install}\n[probes.p]\nscript = 'r.py'\n{probe}"));
        self
    }

    fn probe(&self, code: &str) -> &Nights {
        self.0.write("r.py", code);
        self
    }

    /// The folder's name makes each test's wheels its own, in the cache that the tests share.
    fn publish(&self, wheel: Wheel) -> &Nights {
        wheel.code(&format!("# {:?}", self.0.path(""))).write(&self.0.path("wheels"));
        self
    }

    fn release(&self, name: &str, version: &str, code: &str) -> &Nights {
        self.publish(Wheel::new(name, version).code(code))
    }

    fn app(&self, version: &str, code: &str) -> &Nights {
        self.publish(Wheel::new("app", version).requires("dep").code(code))
    }

    fn withdraw(&self, name: &str, version: &str) -> &Nights {
        std::fs::remove_file(self.0.path(&format!("wheels/{name}-{version}-py3-none-any.whl"))).unwrap();
        self
    }

    fn passes(&self) -> &Nights {
        self.0.run_matrix("local", "").exits(0);
        self
    }

    /// A pass of which only the store is left, as on a CI runner.
    fn passes_with_another_cache(&self) -> &Nights {
        let mut run = self.0.run_command("local", "");
        Ran::of(run.env("GFXMATRIX_CACHE", self.0.path("cache")).env("GFXMATRIX_UV", crate::nightly::uv()))
            .exits(0);
        self
    }

    fn searches(&self) -> Vec<Value> {
        self.0.run_matrix("local", "--bisect").exits(1);
        self.0.results().0["searches"].as_array().unwrap().clone()
    }

    #[track_caller]
    fn search(&self) -> Value {
        let searches = self.searches();
        assert_eq!(searches.len(), 1, "{searches:#?}");
        searches[0].clone()
    }

    #[track_caller]
    fn blames(&self, axis: &str, words: &str) {
        let search = self.search();
        assert_eq!(
            (names(&search, "culprits", "axis"), &search["confirmed"]),
            (vec![axis], &json!(true)),
            "{search:#}"
        );
        assert!(search["answer"].as_str().unwrap().contains(words), "{search:#}");
    }

    #[track_caller]
    fn only_suspects(&self, fact: &str) {
        let search = self.search();
        let found = (names(&search, "suspects", "fact"), edges(&search), &search["confirmed"]);
        assert_eq!(found, (vec![fact], vec![], &json!(false)), "{search:#}");
        assert!(search["answer"].as_str().unwrap().contains("suspect"), "{search:#}");
    }

    fn bisect(&self, flags: &str) -> Value {
        self.0.run(&format!("bisect m.toml --engine local --json {flags}")).exits(0).json()
    }

    fn diff(&self) -> Value {
        self.0.run("diff --json").exits(0).json()
    }
}

fn names<'s>(search: &'s Value, list: &str, key: &str) -> Vec<&'s str> {
    search[list].as_array().unwrap().iter().map(|one| one[key].as_str().unwrap()).collect()
}

#[test]
fn a_rebuilt_wheel_is_blamed_and_not_the_dependency_that_moved() {
    let nights = Nights::new();
    nights.passes().release("dep", "1.1", "").app("1.0", FAULT).blames("app", "was rebuilt");
}

#[test]
fn a_rebuilt_wheel_whose_old_bytes_are_gone_is_a_suspect() {
    let nights = Nights::new();
    nights.passes_with_another_cache().release("dep", "1.1", "").app("1.0", FAULT).only_suspects("app");
}

#[test]
fn a_package_that_came_or_went_is_blamed() {
    let (nights, plug) = (Nights::new(), "requirements = ['plug']");
    nights.release("plug", "1.0", FAULT).probe("try: import plug\nexcept ImportError: pass").passes();
    nights.release("dep", "1.1", "").matrix(LATEST, plug, "").blames("plug", "plug 1.0 was added");

    let nights = Nights::new();
    nights.release("plug", "1.0", "").probe("import plug").matrix(LATEST, plug, "").passes();
    nights.release("dep", "1.1", "").matrix(LATEST, "", "").blames("plug", "plug 1.0 was removed");
}

#[test]
fn an_edit_of_the_probe_is_listed_and_blamed() {
    let nights = Nights::new();
    nights.passes().app("1.1", "").probe("import app\napp.new_api").0.run_matrix("local", "").exits(1);
    assert_eq!(names(&nights.diff()["regressions"][0], "moved", "name"), ["app", "r.py"]);
    assert!(nights.0.run("diff").stdout.contains("`r.py` was edited"));

    let nights = Nights::new();
    nights.passes().app("1.1", "").probe("import app\napp.new_api").blames("r.py", "`r.py` was edited");
}

#[test]
fn an_edit_of_the_matrix_is_blamed() {
    let probe = "import os, sys\nassert not (sys.argv[1:] or 'MODE' in os.environ or os.path.exists(sys.prefix + '/x'))";
    for (install, of_probe, axis) in [
        ("", "args = ['x']", "args"),
        ("", "env = { MODE = 'fast' }", "MODE"),
        ("setup = ['touch {{ venv }}/x']", "", "setup"),
    ] {
        let nights = Nights::new();
        nights
            .probe(probe)
            .passes()
            .release("dep", "1.1", "")
            .matrix(LATEST, install, of_probe)
            .blames(axis, axis);
    }
}

#[test]
fn a_tighter_time_limit_is_blamed() {
    let nights = Nights::new();
    nights.probe("import time\ntime.sleep(1.5)").passes().release("dep", "1.1", "");
    nights.matrix(LATEST, "", "timeout = '1s'").blames("timeout", "timeout");
}

#[test]
#[ignore = "heavy: builds images"]
fn an_added_apt_package_and_a_rebuilt_image_are_blamed() {
    let nights = Nights::new();
    let image = |line: &str| {
        nights.0.write("image/Dockerfile", format!("FROM {}\n{line}\n", crate::support::docker::BASE_IMAGE));
    };
    let axes = format!("[axes]\nimage = [{{ label = 'own', dockerfile = 'image/Dockerfile' }}]\n{LATEST}");
    let night = |install: &str, code: i32| {
        nights.matrix(&axes, install, "").0.run_matrix("docker", "--bisect").exits(code);
        nights.0.results().0["searches"].clone()
    };
    image("");
    nights.probe(
        "import app, dep, os\nassert not os.path.exists('/usr/bin/tree') and not os.path.exists('/broken')",
    );
    night("", 0);
    nights.release("dep", "1.1", "");
    assert_eq!(names(&night("apt = ['tree']", 1)[0], "culprits", "axis"), ["apt"]);
    night("", 0);
    image("RUN touch /broken");
    nights.release("dep", "1.2", "");
    assert_eq!(names(&night("", 1)[0], "culprits", "axis"), ["image"]);
}

#[test]
fn a_masked_value_is_a_suspect() {
    let nights = Nights::new();
    nights.probe("import os\nassert os.environ['MY_TOKEN'] == 'first-secret'");
    nights.matrix(LATEST, "", "env = { MY_TOKEN = 'first-secret' }").passes().release("dep", "1.1", "");
    nights.matrix(LATEST, "", "env = { MY_TOKEN = 'second-secret' }").only_suspects("MY_TOKEN");
}

#[test]
fn a_good_release_that_was_withdrawn_does_not_end_the_search() {
    let nights = Nights::new();
    nights.passes_with_another_cache().withdraw("dep", "1.0").withdraw("app", "1.0");
    nights.release("dep", "1.1", "").app("1.1", "").app("1.2", FAULT).app("1.3", FAULT);
    assert_eq!(edges(&nights.search()), ["app 1.1 1.2"]);
}

#[test]
fn cells_that_share_a_signature_get_their_own_culprits() {
    let nights = Nights::new();
    nights.matrix(&format!("{LATEST}\n[axes.env]\nUSES = ['app', 'dep']\nN = ['1', '2']"), "", "");
    nights.probe("import os\n__import__(os.environ['USES'])").passes();
    assert_eq!(nights.app("1.1", ABORT).release("dep", "1.1", ABORT).searches().len(), 2);
    let diff = nights.diff();
    assert_eq!(diff["regressions"].as_array().unwrap().len(), 4);
    for cell in diff["regressions"].as_array().unwrap() {
        assert_eq!(names(cell, "culprits", "axis"), [cell["axes"]["USES"].as_str().unwrap()]);
    }
}

#[test]
fn two_causes_of_one_signature_are_both_found_on_a_first_night() {
    let nights = Nights::new();
    nights.matrix("[axes.env]\nA = ['0', '1']\nB = ['0', '1']", "", "");
    let searches = nights.probe("import os\nif os.environ['A'] != os.environ['B']: os.abort()").searches();
    assert_eq!(searches.len(), 2, "{searches:#?}");
    assert!(searches.iter().all(|search| search["alike"].is_null() && !edges(search).is_empty()));
}

#[test]
fn a_culprit_is_kept_while_it_holds_and_sought_again_once_it_has_gone() {
    let nights = Nights::new();
    assert_eq!(edges(&nights.passes().release("dep", "1.1", ABORT).search()), ["dep 1.0 1.1"]);
    for (version, runs) in [("1.0", 0), ("1.1", 1)] {
        let kept = nights.app(version, "").search();
        assert_eq!((edges(&kept), &kept["runs"]), (vec!["dep 1.0 1.1".to_owned()], &json!(runs)));
    }
    assert_eq!(edges(&nights.release("dep", "1.2", "").app("1.2", ABORT).search()), ["app 1.1 1.2"]);
}

#[test]
fn unlisted_releases_are_searched_and_answers_name_real_versions() {
    let nights = Nights::new();
    for minor in 1..8 {
        nights.app(&format!("1.{minor}"), if minor >= 3 { FAULT } else { "" });
    }
    for bad in ["1.7", "latest"] {
        nights.matrix(&format!("[axes.packages]\napp = ['1.0', '{bad}']"), "", "");
        let search = nights.bisect(&format!("--good app=1.0 --bad app={bad}"));
        assert_eq!((edges(&search), &search["confirmed"]), (vec!["app 1.2 1.3".to_owned()], &json!(true)));
    }
    nights.app("1.8", "").matrix("[axes.packages]\napp = ['1.7', 'latest']", "", "");
    assert_eq!(edges(&nights.bisect("--good app=latest --bad app=1.7")), ["app 1.8 1.7"]);
}

#[test]
fn the_first_release_that_cannot_be_installed_is_found() {
    let nights = Nights::new();
    nights.app("1.1", "").app("1.4", "").matrix("[axes.packages]\napp = ['1.0', '1.3']", "", "");
    for version in ["1.2", "1.3"] {
        nights.publish(Wheel::new("app", version).requires("absent"));
    }
    assert_eq!(edges(&nights.bisect("--good app=1.0 --bad app=1.3")), ["app 1.1 1.2"]);
}

#[test]
fn a_dependency_that_a_listed_release_brings_is_blamed_in_its_place() {
    let nights = Nights::new();
    nights.release("plug", "1.0", FAULT).publish(Wheel::new("app", "1.1").requires("dep").requires("plug"));
    nights
        .matrix("[axes.packages]\napp = ['1.0', '1.1']", "", "")
        .probe("try: import plug\nexcept ImportError: pass");
    assert_eq!(edges(&nights.bisect("--good app=1.0 --bad app=1.1")), ["plug not installed 1.0"]);
}

#[test]
fn a_cell_that_passes_during_its_search_is_flaky() {
    let nights = Nights::new();
    let turns = nights.0.path("turns");
    let twice = format!(
        "with open({turns:?}, 'a') as turns:\n    turns.write('x')\n    assert turns.tell() % 5 not in (1, 2)"
    );
    nights.passes().app("1.1", &twice).0.run_matrix("local", "--bisect --fail-on regression").exits(0);
    let diff = nights.diff();
    assert_eq!((&diff["regressions"], &diff["flaky"][0]["culprits"]), (&json!([]), &json!([])), "{diff:#}");
}

#[test]
fn one_mishap_on_the_good_side_does_not_end_the_search() {
    let nights = Nights::new();
    let mishap = nights.0.path("mishap");
    let probe =
        format!("import os, app\nif os.path.exists({mishap:?}):\n    os.remove({mishap:?}); os.abort()");
    nights.probe(&probe).passes().app("1.1", FAULT).0.write("mishap", "");
    nights.blames("app", "1.1");
    assert!(!mishap.exists());
}
