//! What a reader is told about their GPU, and what they are told to type.

use super::super::answers::{Answer, Outcome, answers};
use super::super::install::Recipe;
use super::*;

/// Three releases and two probes on one GPU.
fn one_gpu(change: impl Fn(&mut CellResult)) -> RunRecord {
    let axes = vec![
        axis("gfx", AxisKind::Gfx, &["gfx1031"]),
        axis("quadrants", AxisKind::Package, &["1.9.0", "1.10.0", "latest"]),
        axis("probe", AxisKind::Probe, &["torch", "genesis"]),
    ];
    run(axes, |cell| {
        cell.versions
            .values_mut()
            .filter(|version| *version == "latest")
            .for_each(|version| *version = "1.11.0".into());
        change(cell);
    })
}

fn answer(record: &RunRecord) -> Answer {
    with_report(record, |report| answers(report, &[], &[]).remove(0))
}

#[track_caller]
fn assert_answer(record: &RunRecord, outcome: Outcome, version: &str) {
    let answer = answer(record);
    assert_eq!(
        (answer.outcome, answer.stack.first().map_or("", |pair| &pair.1)),
        (outcome, version),
        "{answer:#?}"
    );
}

#[test]
fn each_kind_of_evidence_gets_its_answer() {
    use Outcome::*;
    let outcomes: Vec<_> =
        with_report(&on_gpus(), |report| answers(report, &[], &[]).iter().map(|gpu| gpu.outcome).collect());
    assert_eq!(
        outcomes,
        [NotTested, Works, NotTested, Workaround, Works, NotTested, Broken, NotTested, NotTested]
    );
}

#[test]
fn the_newest_stack_on_which_every_probe_works_is_chosen() {
    let mut record = one_gpu(|_| {});
    assert_answer(&record, Outcome::Works, "1.11.0");
    fail(&mut record.cells[5], Verdict::Fail, NO_SYMBOL);
    assert_answer(&record, Outcome::Works, "1.10.0");
    record.cells[3].gpu_used = None;
    assert_answer(&record, Outcome::Works, "1.9.0");
    record.cells.remove(1);
    assert_answer(&record, Outcome::PartlyTested, "1.10.0");
    // A probe that the matrix excludes is not missing.
    record.run.excluded =
        vec![[("quadrants".into(), vec!["1.9.0".into()]), ("probe".into(), vec!["genesis".into()])].into()];
    assert_answer(&record, Outcome::Works, "1.9.0");
}

#[test]
fn a_stack_that_plain_pip_accepts_is_preferred() {
    let mut record = one_gpu(|_| {});
    let newest = record.cells[5].environment.clone().unwrap();
    record.environments.get_mut(&newest).unwrap().off_pin =
        vec!["genesis-world needs quadrants==1.9.0".into()];
    assert_answer(&record, Outcome::Works, "1.10.0");
    record.cells.drain(..4);
    assert_answer(&record, Outcome::Works, "1.11.0");
    assert_has(&answer(&record).recipe.unwrap().notes[0], &["Off-pin", "quadrants==1.9.0"]);
}

#[test]
fn variables_and_set_up_steps_make_a_workaround() {
    let variable = one_gpu(|cell| _ = cell.env.insert("ROCR_VISIBLE_DEVICES".into(), "0".into()));
    let mut step = one_gpu(|_| {});
    step.environments.values_mut().for_each(|environment| environment.setup = vec!["ldconfig".into()]);
    for (record, line) in [(variable, "export ROCR_VISIBLE_DEVICES=0"), (step, "ldconfig")] {
        assert_answer(&record, Outcome::Workaround, "1.11.0");
        assert_eq!(answer(&record).recipe.unwrap().workaround, [line]);
    }
}

#[test]
fn only_a_cure_that_was_measured_makes_a_workaround() {
    let mut record = one_gpu(|cell| fail(cell, Verdict::Crash, NO_BINARY));
    assert_answer(&record, Outcome::Broken, "");
    record.searches = vec![cure(&record.cells[0])];
    assert_answer(&record, Outcome::Workaround, "1.9.0");
    assert_eq!(answer(&record).recipe.unwrap().workaround, ["export HSA_OVERRIDE_GFX_VERSION=10.3.0"]);

    let doubts: [fn(&mut RunRecord); 4] = [
        |record| record.searches[0].simulated = true,
        |record| _ = record.searches[0].changes.insert("gfx".into(), "cpu".into()),
        |record| fail(&mut record.cells[1], Verdict::Fail, NO_SYMBOL),
        |record| record.searches[0].steps[1].cell = record.cells[2].id.clone(),
    ];
    for doubt in doubts {
        let mut doubted = record.clone();
        doubt(&mut doubted);
        assert_answer(&doubted, Outcome::Broken, "");
    }
    record.cells.iter_mut().for_each(|cell| cell.evidence = Some(Evidence::Simulated));
    assert_answer(&record, Outcome::NotTested, "");
}

#[test]
fn a_failure_on_another_host_counts_and_a_skip_does_not() {
    let mut record = one_gpu(|_| {});
    record.cells.truncate(2);
    record.cells.push(CellResult { host: Some("h2".into()), ..record.cells[0].clone() });
    fail(&mut record.cells[2], Verdict::Fail, NO_SYMBOL);
    assert_answer(&record, Outcome::HostsDisagree, "1.9.0");
    not_judged(&mut record.cells[2], Verdict::Skipped, "no such GPU");
    assert_answer(&record, Outcome::Works, "1.9.0");
}

fn package(name: &str, change: impl Fn(&mut Package)) -> Package {
    let mut package =
        Package { name: name.into(), version: "1.0".into(), direct: true, ..Package::default() };
    change(&mut package);
    package
}

#[test]
fn install_commands_follow_each_origin() {
    let packages = vec![
        package("genesis-world", |git| {
            (git.origin, git.url) = (Origin::Git, Some("https://example.org/g.git".into()));
            (git.commit, git.subdirectory) = (Some("abc123".into()), Some("py".into()));
        }),
        package("numpy", |transitive| transitive.direct = false),
        package("quadrants", |_| {}),
        package("torch", |rocm| {
            (rocm.index, rocm.extras) =
                (Some("https://example.org/whl".into()), vec!["device-gfx1151".into()])
        }),
        package("triton", |flat| {
            (flat.index, flat.flat_index) = (Some("https://example.org/flat".into()), true)
        }),
        package("--index-url=elsewhere", |_| {}),
    ];
    let off_pin = vec!["genesis-world requires quadrants==0.9, but has 1.0".into()];
    let environment = Environment {
        python: "3.12.3".into(),
        apt: vec!["libgl1".into()],
        packages,
        off_pin,
        ..Environment::default()
    };
    let recipe = Recipe::new(&CellResult::default(), Some(&environment));
    let expected = [
        "apt-get update && apt-get install -y libgl1",
        "python3.12 -m venv venv && . venv/bin/activate",
        "pip install --find-links https://example.org/flat 'triton==1.0'",
        "pip install --index-url https://example.org/whl 'torch[device-gfx1151]==1.0'",
        "pip install 'genesis-world @ git+https://example.org/g.git@abc123#subdirectory=py'",
        "pip install 'quadrants==1.0'",
    ];
    assert_eq!(recipe.install, expected);
    assert_has(&recipe.notes.join("\n"), &["“--index-url=elsewhere” is not a valid name"]);
}

#[test]
fn a_real_shell_reads_hostile_values_as_text() {
    let value = "a b'\"; touch owned; $(touch owned) `touch owned` !x \\\n*";
    let variables = [
        ("VALUE", value),
        ("LIBRARY", "{{ site_packages }}/a b.so:{{ inherited }}"),
        ("PATH", "{{venv}}/bin:{{ inherited }}"),
        ("X=1; touch owned; Y", "1"),
    ];
    let cell = CellResult {
        env: variables.map(|(name, value)| (name.into(), value.into())).into(),
        ..CellResult::default()
    };
    let packages = vec![
        package("torch", |torch| (torch.version, torch.index) = (value.into(), Some(value.into()))),
        package("pip", |own| own.origin = Origin::Image),
    ];
    let recipe = Recipe::new(&cell, Some(&Environment { packages, ..Environment::default() }));
    let stubs =
        r#"PATH=/old VIRTUAL_ENV=/venv; pip() { printf '%s\0' "$@"; }; python3() { echo '/my env'; }"#;
    let lines = [recipe.install, recipe.workaround].concat().join("\n");
    let script = format!("{stubs}\n{lines}\nprintf '%s\\0' \"$VALUE\" \"$LIBRARY\" \"$PATH\"");
    let dir = tempfile::tempdir().unwrap();
    let printed = duct::cmd!("sh", "-c", script).dir(dir.path()).read().unwrap();
    let expected = [
        "install",
        "--index-url",
        value,
        &format!("torch=={value}"),
        value,
        "/my env/a b.so",
        "/venv/bin:/old",
        "",
    ];
    assert_eq!(printed.split('\0').collect::<Vec<_>>(), expected);
    assert_eq!(dir.path().read_dir().unwrap().count(), 0);
}

#[test]
fn the_install_commands_hold_the_glue_which_is_no_workaround() {
    let path = |value: &str| [("LD_LIBRARY_PATH".to_owned(), value.to_owned())].into();
    let glue = crate::domain::model::Glue {
        setup: vec!["ln -s libamdhip64.so.7 {{ site_packages }}/libamdhip64.so".into()],
        env: path("{{ site_packages }}:{{ inherited }}"),
        ..Default::default()
    };
    let environment = Environment { rocm_setup: vec![glue], ..Default::default() };
    let mut cell = crate::domain::model::CellResult::default();
    let recipe = Recipe::new(&cell, Some(&environment));
    assert!(recipe.install[0].starts_with("SITE_PACKAGES="));
    assert_eq!(
        recipe.install[1..],
        [
            "ln -s libamdhip64.so.7 ${SITE_PACKAGES}/libamdhip64.so",
            "export LD_LIBRARY_PATH=${SITE_PACKAGES}${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        ]
    );
    assert_eq!(recipe.workaround, [""; 0]);
    cell.unset_glue = vec!["LD_LIBRARY_PATH".into()];
    assert_eq!(Recipe::new(&cell, Some(&environment)).install.len(), 2);
}
