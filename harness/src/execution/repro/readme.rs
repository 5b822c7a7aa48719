//! The export's README: what was seen, the commands, and where the export differs from the cell.

use super::{CERTIFICATES, Repro, commands, is_masked};
use crate::domain::model::{Evidence, Origin};
use crate::util::text::one_line;

/// An indented block, which no text inside can end.
fn block(lines: impl IntoIterator<Item = String>) -> String {
    let lines: Vec<String> = lines.into_iter().collect();
    lines.iter().flat_map(|line| line.split(['\n', '\r'])).map(|line| format!("    {line}\n")).collect()
}

pub fn text(repro: &Repro) -> String {
    let result = repro.result;
    let values = block(repro.cell.axes.iter().map(|(axis, value)| one_line(&format!("{axis} = {value}"))));
    let ending = result.signal.clone().or(result.exit_code.map(|code| format!("exit status {code}")));
    let verdict = match result.evidence {
        Some(Evidence::Reported) => format!("{} (reported, not measured)", result.verdict.name()),
        Some(Evidence::Simulated) => format!("{} (simulated)", result.verdict.name()),
        _ => result.verdict.name().to_owned(),
    };
    let seen = [
        ("verdict", &Some(verdict)),
        ("stage", &result.stage),
        ("ended by", &ending),
        ("message", &result.error),
    ];
    let seen =
        block(seen.iter().filter_map(|(name, value)| Some(format!("{name}: {}", one_line(value.as_ref()?)))));
    let plain = block(commands::build(repro, "").into_iter().chain(commands::run(repro)));
    let caveats = caveats(repro);
    let caveats = match caveats.is_empty() {
        true => String::new(),
        false => format!("\n## Where this differs from the cell\n\n{}", block(caveats)),
    };
    format!(
        "# {tag}

One cell of a gfxmatrix run, which needs only Docker:

{values}
What was seen:

{seen}
## Run it

`./run.sh` builds the image and runs the probe, and `./run.sh bash` opens a shell instead. By hand:

{plain}
A probe that a signal kills exits with 128 plus its number, such as 134 for SIGABRT.

`requirements.txt` names every file, and is installed without resolving. `probe.sh` sets the variables and starts the
probe, whose files are in `probe/`.

## Behind a proxy

`run.sh` builds on the host's network, with its proxy variables and certificate authorities. By hand, copy your bundle
over the empty `{CERTIFICATES}`, and pass `--network host --build-arg https_proxy`. The image keeps the
bundle, and not the proxy. `INDEX_URL`, as a variable or build argument, names a mirror of PyPI; the image's history
keeps it, so leave a login out. If a file needs a login, download it into `wheels/`, which is searched first.
{caveats}",
        tag = repro.tag()
    )
}

pub fn caveats(repro: &Repro) -> Vec<String> {
    let environment = repro.environment;
    let mut caveats = Vec::new();
    match &environment.image {
        None => caveats.push(format!(
            "The cell ran with no container. {} stands in for its host, without the host's libraries or ROCm; --build-arg BASE=IMAGE names another.",
            repro.base_image()
        )),
        Some(_) if repro.own_image().is_some() => caveats.push(
            "image/ is the matrix's own Dockerfile and its folder as they are now; look through it before you share it.".to_owned(),
        ),
        Some(image) if image.digest.is_none() => {
            caveats.push(format!("The image {} came from no registry, so it must be on the engine ({}).", image.name, image.id))
        }
        Some(_) => {}
    }
    if repro.cell.probe.tree.is_some() {
        caveats.push(
            "probe/ holds your folders with nothing masked; look through it before you share it.".to_owned(),
        );
    }
    caveats.extend(repro.cell.container.mounts.iter().map(|mount| {
        format!(
            "The mount {} is not copied; on another machine, change its path in run.sh.",
            mount.from.display()
        )
    }));
    if repro.result.environment.is_none() {
        caveats.push("The cell was not run here: its packages were resolved for this export.".to_owned());
    }
    if repro.cell.wants_gpu() && repro.result.is_simulated() {
        caveats.push("The cell's GPU was simulated, so no device is passed.".to_owned());
    }
    caveats.extend(
        repro
            .masked_variables()
            .map(|name| format!("{name} holds a credential, which is left out: set it before you run.")),
    );
    if environment.setup.iter().chain(&repro.cell.probe.args).any(|text| is_masked(text)) {
        caveats.push("A credential in a set-up step or an argument is written as ***.".to_owned());
    }
    let unhashed = repro
        .locked()
        .filter(|package| package.sha256.is_none() && !matches!(package.origin, Origin::Git | Origin::File));
    let unhashed: Vec<&str> = unhashed.map(|package| package.name.as_str()).collect();
    if !unhashed.is_empty() {
        caveats.push(format!("No hash is known for: {}.", unhashed.join(", ")));
    }
    caveats.iter().map(|caveat| one_line(caveat)).collect()
}
