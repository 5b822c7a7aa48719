//! What gets installed, from where, and how it is shared; with real uv, on both engines.

use std::process::Command;

use crate::support::server::{Answer, Server};
use crate::support::wheels::Wheel;
use crate::support::{ENGINES, Project, Ran};

const OFFLINE: &str = "[install]\nfind-links = ['wheels']\nno-index = true\n";

fn python_probe(code: &str) -> String {
    format!("[probes.p]\ncommand = ['python', '-c', '''{code}''']\n")
}

/// Each cell's log, without its line end.
fn printed(project: &Project) -> Vec<String> {
    project.results().cells().iter().map(|cell| project.log(cell).trim().to_owned()).collect()
}

#[test]
fn an_axis_overrides_a_pin_and_the_exact_files_are_recorded() {
    for engine in ENGINES {
        let project = Project::new();
        let wheels = project.path("wheels");
        Wheel::new("gm-app", "0.1").write(&wheels);
        Wheel::new("gm-app", "1.0").requires("gm-lib==2.0").write(&wheels);
        let files = ["1.0", "2.0", "3.0"].map(|version| Wheel::new("gm-lib", version).write(&wheels));
        let probe = python_probe("import gm_app, gm_lib; print(gm_app.VERSION, gm_lib.VERSION)");
        project.write("m.toml", format!("[axes.packages]\ngm-lib = ['1.0', 'latest', 'pinned']\n{OFFLINE}requirements = ['gm-app']\n{probe}"));
        project.run_matrix(engine, "").exits(0);
        assert_eq!(printed(&project), ["1.0 1.0", "1.0 3.0", "1.0 2.0"], "{engine}");

        let results = project.results();
        let off_pin = |value: &str| {
            results.environment(results.cell(&format!("gm-lib={value}")))["off_pin"].to_string()
        };
        assert_eq!(
            [off_pin("1.0"), off_pin("pinned")],
            [r#"["gm-app requires gm-lib==2.0, but has 1.0"]"#, "[]"]
        );
        let library = results.package(results.cell("gm-lib=latest"), "gm-lib");
        let sha256 = Ran::of(Command::new("sha256sum").arg(&files[2])).stdout;
        assert_eq!(
            (&library["sha256"], &library["required_by"][0]),
            (&sha256[..64].into(), &"gm-app".into())
        );
    }
}

#[test]
fn a_dependency_that_the_matrix_never_names_is_chosen_to_fit() {
    let project = Project::new();
    let wheels = project.path("wheels");
    Wheel::new("gm-app", "1.0").requires("gm-glue").write(&wheels);
    for version in ["1.0", "2.0"] {
        Wheel::new("gm-glue", version).requires(&format!("gm-lib>={version}")).write(&wheels);
        Wheel::new("gm-lib", version).write(&wheels);
    }
    let probe = python_probe("import gm_glue; print(gm_glue.VERSION)");
    project.write(
        "m.toml",
        format!("[axes.packages]\ngm-app = ['1.0']\ngm-lib = ['1.0', '2.0']\n{OFFLINE}{probe}"),
    );
    project.run_matrix("local", "").exits(0);
    assert_eq!(printed(&project), ["1.0", "2.0"]);
}

#[test]
fn two_indexes_with_one_version_give_two_environments() {
    for engine in ENGINES {
        let project = Project::new();
        for name in ["a", "b", "default"] {
            Wheel::new("gm-lib", "1.0")
                .requires("gm-dep")
                .code(&format!("FROM = '{name}'"))
                .publish(&project.path(name));
            Wheel::new("gm-dep", if name == "default" { "9.0" } else { "1.0" }).publish(&project.path(name));
        }
        Wheel::new("gm-app", "1.0").requires("gm-lib==7").publish(&project.path("default"));
        let server = Server::of(project.path(""));
        let url = &server.url;
        project.write("m.toml", format!(
            "[axes.packages]\ngm-app = ['1.0']\ngm-lib = [{{ label = 'a', version = '1.0', index = '{url}/a' }}, {{ label = 'b', version = '1.0', index = '{url}/b/' }}]\n\
             [install]\nindex = '{url}/default'\n{}",
            python_probe("import gm_lib, gm_dep; print(gm_lib.FROM, gm_dep.VERSION)")
        ));
        project.run_matrix(engine, "").exits(0);
        assert_eq!(printed(&project), ["a 1.0", "b 1.0"], "{engine}");
    }
}

#[test]
fn a_value_may_be_a_wheel_by_path_or_url_a_git_revision_or_nothing() {
    let project = Project::new();
    Wheel::new("gm-lib", "1.0").write(&project.path("by path"));
    Wheel::new("gm-lib", "2.0").write(&project.path("served"));
    let built = Wheel::new("gm-lib", "3.0").write(&project.path("repo"));
    let backend = format!(
        "import shutil\ndef build_wheel(into, *_, **__):\n    shutil.copy({0:?}, into)\n    return {0:?}",
        built.file_name().unwrap()
    );
    project.write("repo/backend.py", backend);
    project.write(
        "repo/pyproject.toml",
        "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']",
    );
    let commit = "git init -qb trunk && git add . && git -c user.name=test -c user.email=test@example.org commit -qm one && git rev-parse HEAD";
    let commit =
        Ran::of(Command::new("sh").args(["-c", commit]).current_dir(project.path("repo"))).exits(0).stdout;
    let server = Server::of(project.path("served"));
    let probe = python_probe(
        "import importlib.util as u; print(u.find_spec(\"gm_lib\") and __import__(\"gm_lib\").VERSION)",
    );
    project.write("m.toml", format!(
        "[axes.packages]\ngm-lib = [{{ path = 'by path/gm_lib-1.0-py3-none-any.whl' }}, {{ url = '{}/gm_lib-2.0-py3-none-any.whl' }}, \
         {{ label = 'trunk', git = 'repo', branch = 'trunk' }}, 'unset']\n[install]\nindex = '{0}'\n{probe}",
        server.url
    ));
    for engine in ENGINES {
        project.run_matrix(engine, "").exits(0);
        assert_eq!(printed(&project), ["1.0", "2.0", "3.0", "None"], "{engine}");
        let results = project.results();
        let from_git = results.package(results.cell("gm-lib=trunk"), "gm-lib");
        assert_eq!((&from_git["commit"], &from_git["version"]), (&commit.trim().into(), &"3.0".into()));
    }
}

#[test]
fn environments_share_files_and_bytecode_and_a_set_up_step_edits_only_a_copy() {
    let code = "import gm_shared as m, os; from gm_shared import other; \
                print(m.VERSION, *(os.stat(path).st_ino for path in (other.__file__, other.__cached__, m.__file__)))";
    for engine in ENGINES {
        let project = Project::new();
        Wheel::new("gm-shared", "1.0").file("gm_shared/other.py", "").write(&project.path("wheels"));
        Wheel::new("gm-extra", "1.0").write(&project.path("wheels"));
        // The edit keeps the file's size, so stale bytecode would hide it.
        let edit = r#"printf 'VERSION = "2.0"\n' > {{ site_packages }}/gm_shared/__init__.py"#;
        project.write("m.toml", format!(
            "[[axes.custom.c]]\nlabel = 'edited'\nsetup = ['''{edit}''']\n[[axes.custom.c]]\nlabel = 'plain'\n\
             [[axes.custom.c]]\nlabel = 'more'\nrequirements = ['gm-extra']\n{OFFLINE}requirements = ['gm-shared']\n{}",
            python_probe(code)
        ));
        project.run_matrix(engine, "").exits(0);
        let printed = printed(&project);
        let [edited, plain, more] = [0, 1, 2].map(|at| printed[at].split(' ').collect::<Vec<_>>());
        assert_eq!((edited[0], plain[0]), ("2.0", "1.0"), "{engine}");
        assert_eq!(plain, more);
        assert!(edited[1..3] == plain[1..3] && edited[3] != plain[3], "{printed:?}");
    }
}

#[test]
fn what_cannot_be_installed_is_a_finding() {
    for engine in ENGINES {
        let project = Project::new();
        Wheel::new("gm-app", "1.0").requires("gm-absent").write(&project.path("wheels"));
        Wheel::new("gm-app", "2.0").write(&project.path("wheels"));
        let values = "['1.0', { version = '2.0', setup = ['echo no luck; exit 3'] }, '3.0', 'image']";
        project.write("m.toml", format!("[axes.packages]\ngm-app = {values}\n{OFFLINE}{}", python_probe("")));
        project.run_matrix(engine, "").exits(1);
        let results = project.results();
        assert_eq!(results.verdicts(), ["uninstallable"; 4], "{engine}");
        assert!(results.cell("gm-app=1.0")["error"].as_str().unwrap().contains("gm-absent"));
        assert_eq!(results.cell("gm-app=2.0")["kind"], "setup-failed");
        assert!(project.log(results.cell("gm-app=2.0")).contains("no luck"));
    }
}

#[test]
fn a_built_images_own_package_is_used_as_it_is_under_the_images_user() {
    let project = Project::new();
    Wheel::new("gm-app", "1.0").requires("gm-baked>=9").write(&project.path("wheels"));
    project.write("image/gm_baked.py", "FROM = 'image'");
    project.write("image/Dockerfile", "ARG BASE\nFROM $BASE\nCOPY gm_baked.py /usr/lib/python3/dist-packages/\n\
        RUN mkdir /usr/lib/python3/dist-packages/gm_baked-1.5.dist-info\nENV BAKED=yes GONE=yes\nUSER 1234\nENTRYPOINT [\"false\"]");
    let probe = python_probe(
        "import gm_app, gm_baked, os; print(gm_baked.FROM, os.getuid(), os.getenv(\"BAKED\"), os.getenv(\"GONE\"))",
    );
    project.write("m.toml", format!(
        "[axes]\nimage = [{{ dockerfile = 'image/Dockerfile', build-args = {{ BASE = '{}' }} }}]\n[axes.packages]\ngm-app = ['1.0']\ngm-baked = ['image']\n\
         [axes.env]\nGONE = ['unset']\nBAKED = ['no:{{{{ inherited }}}}']\n{OFFLINE}apt = ['hello']\n{probe}[probes.apt]\ncommand = ['hello']",
        crate::support::docker::BASE_IMAGE
    ));
    project.run_matrix("docker", "").exits(0);
    assert_eq!(printed(&project), ["image 1234 no:yes None", "Hello, world!"]);
    let results = project.results();
    let baked = results.package(&results.cells()[0], "gm-baked");
    assert_eq!((&baked["version"], &baked["origin"]), (&"1.5".into(), &"image".into()));
    project.run_matrix("local", "").exits(3).says("the local engine cannot run an image");
}

#[test]
fn the_hosts_proxy_and_index_login_are_used_and_never_shown() {
    for engine in ENGINES {
        let project = Project::new();
        project.write(
            "m.toml",
            format!(
                "[install]\nrequirements = ['gm-warm']\nfind-links = ['.']\nno-index = true\n{}",
                python_probe("")
            ),
        );
        Wheel::new("gm-warm", "1.0").write(&project.path(""));
        // Fetches uv, before the only way out is a proxy that does not have it.
        project.run_matrix(engine, "").exits(0);

        Wheel::new("gm-private", "1.0")
            .code(&format!("# {:?}", project.path("")))
            .publish(&project.path("index"));
        let proxy = Server::of(project.path("index"));
        // "me:index-password" in base64.
        proxy.answer(|request| {
            if request.contains("Basic bWU6aW5kZXgtcGFzc3dvcmQ=") {
                Answer::Normally
            } else {
                Answer::Status(401)
            }
        });
        let probe = python_probe(
            "import gm_private, os; print(os.environ[\"HF_TOKEN\"]); raise OSError(os.environ[\"HF_TOKEN\"])",
        );
        project.write(
            "m.toml",
            format!(
                "[axes.packages]\ngm-private = {{ range = '>=1' }}\n[axes.env]\nHF_TOKEN = ['cell-password']\n{probe}"
            ),
        );
        let mut command = project.run_command(engine, "");
        command.env("PIP_INDEX_URL", "http://me:index-password@index.invalid/");
        let ran =
            Ran::of(command.env("HTTP_PROXY", proxy.url.replace("://", "://me:proxy-password@"))).exits(1);
        assert_eq!(project.results().cells()[0]["error"], "OSError: ***");
        assert!(
            proxy
                .requests()
                .iter()
                .any(|request| request.starts_with("GET http://index.invalid/gm-private/gm_private-1.0"))
        );
        assert!(!ran.stderr.contains("-password") && !ran.stdout.contains("-password"));
        assert_eq!(
            project.files_holding(&["out", ".gfxmatrix"], "-password"),
            Vec::<std::path::PathBuf>::new()
        );
    }
}

#[test]
fn a_wheel_is_fetched_once_even_from_a_server_that_sends_no_cache_headers() {
    let code = "import gm_big, os; print(os.stat(gm_big.__file__).st_ino, os.stat(gm_big.__cached__).st_ino)";
    for (engine, source) in [
        ("local", "index = 'URL/'"),
        ("docker", "index = 'URL'"),
        ("local", "no-index = true\nfind-links = ['URL/gm-big/', 'URL/gm-small/']"),
    ] {
        let project = Project::new();
        let big = Wheel::new("gm-big", "1.0")
            .code(&format!("# {:?}", project.path("")))
            .publish(&project.path("index"));
        let sha256 = Ran::of(Command::new("sha256sum").arg(&big)).stdout;
        project.write(
            "index/gm-big/index.html",
            format!("<a href='{0}#sha256={1}'>{0}</a>", big.file_name().unwrap().display(), &sha256[..64]),
        );
        for version in ["1", "2", "3", "4"] {
            Wheel::new("gm-small", version).publish(&project.path("index"));
        }
        let server = Server::of(project.path("index"));
        let source = source.replace("URL", &server.url.replace("://", "://me:password@"));
        let axes = "[axes.packages]\ngm-big = ['1.0']\ngm-small = ['1', '2', '3', '4']";
        project.write("m.toml", format!("{axes}\n[install]\n{source}\n{}", python_probe(code)));
        project.run_matrix(engine, "--only gm-small=1 --only gm-small=2 --only gm-small=3 --jobs 3").exits(0);
        let first = printed(&project);
        project.run_matrix(engine, "--only gm-small=4").exits(0);
        assert_eq!(first, [&printed(&project)[..]; 3].concat(), "{engine} {source}");
    }
}
