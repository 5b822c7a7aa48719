//! Finding GPUs, leasing them, and what a cell is given, over made-up topologies.

use std::process::Stdio;

use crate::support::engines::Daemon;
use crate::support::gpu::host_with;
use crate::support::server::Server;
use crate::support::topology::{properties_path, write_device, write_file};
use crate::support::{ENGINES, Project, docker, wait_until};

const SHOW_FILTER: &str =
    "[probes.p]\nneeds-gpu = false\ncommand = ['sh', '-c', 'echo filter=$ROCR_VISIBLE_DEVICES']";

#[test]
fn a_container_gets_only_its_own_render_node_and_the_numeric_groups() {
    let matrix = r#"
        [axes]
        gfx = ["host"]
        [[axes.custom.sees]]
        label = "one"
        [[axes.custom.sees]]
        label = "all"
        container = { gpus = "all" }
        [probes.p]
        needs-gpu = false
        command = ["sh", "-c", "echo /dev/kfd* /dev/dri/*; id -G"]"#;
    let project = host_with(&["gfx1201", "gfx1036"], matrix);
    let group = |node: &str, wanted| {
        let path = project.path(&format!("sysroot/dev/{node}"));
        // Only root has nodes of its own to give away.
        if !path.is_symlink() {
            std::os::unix::fs::chown(&path, None, Some(wanted)).unwrap();
        }
        std::os::unix::fs::MetadataExt::gid(&path.metadata().unwrap())
    };
    let groups = [group("kfd", 990), group("dri/renderD128", 991), group("dri/renderD129", 992)];
    project.run_matrix("docker", "").exits(0);
    let results = project.results();
    for (values, nodes, own_groups) in [
        ("gfx=gfx1201 sees=one", "/dev/dri/renderD128", vec![0, groups[0], groups[1]]),
        ("gfx=gfx1036 sees=one", "/dev/dri/renderD129", vec![0, groups[0], groups[2]]),
        ("gfx=gfx1036 sees=all", "/dev/dri/renderD128 /dev/dri/renderD129", [&[0], &groups[..]].concat()),
    ] {
        let mut own_groups: Vec<String> = own_groups.iter().map(u32::to_string).collect();
        own_groups.dedup();
        assert_eq!(
            project.log(results.cell(values)),
            format!("/dev/kfd {nodes}\n{}\n", own_groups.join(" "))
        );
    }
    let cell = results.cell("gfx=gfx1036 sees=one");
    assert_eq!(
        (&cell["gpus"][0]["integrated"], &cell["gpus"][0]["firmware"]),
        (&true.into(), &"2140".into())
    );
    assert_eq!((&cell["evidence"], &cell["gpu_used"]), (&"simulated".into(), &false.into()));
    assert_eq!(results.0["hosts"][cell["host"].as_str().unwrap()]["driver"], "6.16.13");
    assert!(results.environment(cell)["image"]["id"].as_str().unwrap().starts_with("sha256:"));
}

#[test]
fn an_unreadable_node_takes_no_number_and_an_unknown_target_still_runs() {
    let project = host_with(
        &["gfx1100", "gfx1201", "gfx1999"],
        &format!("[axes]\ngfx = ['gfx1100', 'gfx1201', 'gfx1999']\n{SHOW_FILTER}"),
    );
    // Reading a folder fails for root too.
    let properties = project.path("sysroot").join(properties_path(1));
    std::fs::remove_file(&properties).and_then(|()| std::fs::create_dir(&properties)).unwrap();
    project.run_matrix("local", "").exits(0);
    let results = project.results();
    assert_eq!(results.verdicts(), ["skipped", "pass", "pass"]);
    assert!(results.cells()[0]["error"].as_str().unwrap().contains("KFD node 1 cannot be read"));
    assert_eq!([1, 2].map(|at| project.log(&results.cells()[at])), ["filter=0\n", "filter=1\n"]);
}

/// Each cell claims its GPU with a folder, and the first on each waits until `together` GPUs have been claimed.
fn claiming_host(targets: &[&str], cells: usize, together: usize) -> Project {
    let values: Vec<String> = (0..cells).map(|cell| cell.to_string()).collect();
    let matrix = format!(
        "[axes]\ngfx = ['host']\n[axes.env]\nN = {values:?}\n\
         [probes.p]\nneeds-gpu = false\nscript = 'claim.py'\nargs = ['@ROOT@']"
    );
    let project = host_with(targets, &matrix);
    let script = format!(
        "import glob, os, sys, time\nos.chdir(sys.argv[1])\ngpu = os.environ['ROCR_VISIBLE_DEVICES']\n\
         os.mkdir('held-' + gpu)\nopen('seen-' + gpu, 'w')\n\
         while len(glob.glob('seen-*')) < {together}: time.sleep(0.02)\ntime.sleep(0.1)\nos.rmdir('held-' + gpu)"
    );
    project.write("claim.py", script);
    project
}

#[test]
fn the_eight_partitions_of_an_mi300_all_work_at_once_and_none_twice() {
    let project = claiming_host(&["gfx942"; 8], 16, 8);
    let root = project.path("sysroot");
    for node in 1..=8 {
        let (minor, location) = (127 + node, 256 + node - 1);
        let properties = format!(
            "simd_count 152\ngfx_target_version 90402\nlocation_id {location}\ndrm_render_minor {minor}\nunique_id 7\n"
        );
        write_file(&root, properties_path(node), &properties);
    }
    project.run_matrix("local", "").exits(0);
    assert_eq!(project.results().verdicts(), ["pass"; 16]);
    assert!(project.results().cells().iter().all(|cell| cell["gpus"][0]["partition"] == true));
}

#[test]
fn two_harnesses_on_eight_gpus_lease_none_twice() {
    let project = claiming_host(&["gfx1100"; 8], 12, 8);
    let start = |name| {
        let mut command =
            project.command(&format!("run m.toml --engine local --out {name} --store {name}-store"));
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    for harness in [start("first"), start("second")] {
        let ended = harness.wait_with_output().unwrap();
        assert!(ended.status.success(), "{ended:?}");
    }
    assert!((0..8).all(|gpu| project.path(&format!("seen-{gpu}")).exists()));
}

#[test]
fn a_missing_target_is_skipped_before_any_download_and_require_turns_it_red() {
    let project = host_with(&["gfx1100"], "");
    let server = Server::of(project.path("index"));
    let matrix = format!(
        "[axes]\ngfx = ['gfx942']\nimage = ['{}/absent']\n[axes.packages]\ntorch = ['2.9.1']\n[install]\nindex = '{}'",
        server.url.trim_start_matches("http://"),
        server.url
    );
    project
        .write("m.toml", matrix)
        .run_matrix("docker", "")
        .exits(3)
        .says("no gfx942 GPU: this host has gfx1100");
    assert_eq!(project.results().verdicts(), ["skipped"]);
    assert_eq!(server.requests(), Vec::<String>::new());

    project.write("m.toml", format!("[axes]\ngfx = ['gfx942', 'gfx1100']\n{SHOW_FILTER}"));
    project.run_matrix("local", "--require gfx=gfx1100").exits(0);
    project.run_matrix("local", "--require gfx=gfx942").exits(3).says("no cell with gfx=gfx942 ran");
}

#[test]
fn wsl_is_refused_by_name() {
    let project = Project::new();
    write_device(&project.path("sysroot"), "dev/dxg");
    project.write("m.toml", format!("[axes]\ngfx = ['host']\n{SHOW_FILTER}"));
    project.run_matrix("local", "").exits(3).says("WSL");
}

#[test]
fn one_table_holds_the_host_and_an_image_with_its_container_options() {
    let matrix = format!(
        r#"
        [axes]
        gfx = ["gfx1103"]
        image = ["host", "{}"]
        [[axes.custom.options]]
        label = "plain"
        container = {{ shm-size = "96M" }}
        [[axes.custom.options]]
        label = "amd"
        container = {{ ipc = "host", cap-add = ["SYS_PTRACE"], seccomp = "unconfined" }}
        [probes.p]
        needs-gpu = false
        script = 'look.py'"#,
        docker::BASE_IMAGE
    );
    let project = host_with(&["gfx1100", "gfx1103"], &matrix);
    let script = "import os\nstatus = dict(line.split(':', 1) for line in open('/proc/self/status'))\nshm = os.statvfs('/dev/shm')\n\
        for fact in dict(filter=os.environ.get('ROCR_VISIBLE_DEVICES'), ipc=os.readlink('/proc/self/ns/ipc'), \
        shm=shm.f_blocks * shm.f_frsize >> 20, ptrace=int(status['CapBnd'], 16) >> 19 & 1, \
        seccomp=status['Seccomp'].strip()).items(): print('[gfxmatrix] fact %s=%s' % fact)";
    project.write("look.py", script).run_matrix("docker", "").exits(0);
    let results = project.results();
    let facts = |image, options| &results.cell(&format!("image={image} options={options}"))["facts"];
    let (host, plain, amd) =
        (facts("host", "plain"), facts(docker::BASE_IMAGE, "plain"), facts(docker::BASE_IMAGE, "amd"));
    assert_eq!([&host["filter"], &plain["filter"]], ["1", "None"]);
    assert_eq!([&plain["shm"], &plain["ptrace"], &plain["seccomp"]], ["96", "0", "2"]);
    assert_eq!([&amd["ptrace"], &amd["seccomp"], &amd["ipc"]], [&"1".into(), &host["seccomp"], &host["ipc"]]);
    assert_ne!(plain["ipc"], host["ipc"]);
}

#[test]
fn a_users_script_that_falls_back_or_never_opens_the_gpu_does_not_work_on_it() {
    let matrix = "[axes]\ngfx = ['gfx1103']\n[probes.quiet]\ncommand = ['true']\n\
        [probes.told]\ncommand = ['echo', 'Backend gs.gpu not available on this machine. Falling back to CPU.']";
    for engine in ENGINES {
        let project = host_with(&["gfx1103"], matrix);
        project.run_matrix(engine, "").exits(1);
        assert_eq!(project.results().verdicts(), ["fallback", "fallback"]);
        assert_eq!(project.results().cells()[0]["runtime"]["device"], "unopened");
    }
}

#[test]
fn a_gpu_that_the_images_user_may_not_open_is_an_error_and_no_regression() {
    let matrix = "[axes]\ngfx = ['gfx1100']\nimage = [{ dockerfile = 'Dockerfile' }]\n[axes.env]\nN = ['1', '2']\n\
        [probes.p]\nneeds-gpu = false\ncommand = ['sh', '-c', 'test -w /dev/dri/renderD128']";
    let project = host_with(&["gfx1100"], matrix);
    project.write("Dockerfile", format!("FROM {}\nUSER nobody\n", docker::BASE_IMAGE));
    let allow = |mode| {
        for node in ["kfd", "dri/renderD128"].map(|node| project.path(&format!("sysroot/dev/{node}"))) {
            assert!(!node.is_symlink(), "only root can make a device node");
            std::fs::set_permissions(node, std::os::unix::fs::PermissionsExt::from_mode(mode)).unwrap();
        }
    };
    allow(0o660);
    project.run_matrix("docker", "").exits(0);
    allow(0o600);
    project.run_matrix("docker", "").exits(3).says("a cell may not open /dev/");
    assert_eq!(project.results().verdicts(), ["error"; 2]);
    assert_eq!(project.run("diff --json").json()["regressions"], serde_json::json!([]));
}

#[test]
fn selinux_is_lifted_for_a_gpu_cell_and_for_no_other() {
    let matrix = "[axes]\ngfx = ['gfx1100', 'cpu']\n[probes.p]\ncommand = ['sh', '-c', 'echo name=$(hostname); sleep 600']";
    let project = host_with(&["gfx1100"], matrix);
    for (gfx, is_lifted) in [("gfx1100", true), ("cpu", false)] {
        let mut run = project.run_command("docker", &format!("--only gfx={gfx} --store {gfx}"));
        let _run = Daemon::start(&mut run, &project.path("said"));
        let logs = project.path(&format!("{gfx}/logs"));
        let name = || {
            let mut files = walkdir::WalkDir::new(&logs).into_iter().flatten();
            files.find_map(|file| {
                Some(std::fs::read_to_string(file.path()).ok()?.strip_prefix("name=")?.to_owned())
            })
        };
        wait_until("the probe", || name().is_some());
        let options =
            docker::docker(&format!("inspect --format {{{{.HostConfig.SecurityOpt}}}} {}", name().unwrap()));
        assert_eq!(options.exits(0).stdout.contains("label=disable"), is_lifted);
    }
}
