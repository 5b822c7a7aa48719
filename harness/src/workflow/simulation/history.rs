//! What happens to the index and the project from night to night, all drawn from one seed.

use super::faults::{Condition, Fault, Setting, Wheels};
use super::index::{APP, PackageIndex, Wheel, version};
use super::project::Project;
use crate::util::random::Random;

const LIB: &str = "lib";
const UTIL: &str = "util";
/// In the matrix's requirements from the start.
const TOOL: &str = "tool";
const MODE: &str = "MODE";
const FOREVER: usize = usize::MAX;
const SHARED_ERROR: &str = "RuntimeError: the result is wrong";
const ERROR_WORDS: [&str; 8] = ["mean", "sum", "field", "scene", "kernel", "buffer", "stream", "graph"];

#[derive(Default)]
pub struct History {
    pub index: PackageIndex,
    pub project: Project,
    pub faults: Vec<Fault>,
    /// Whether any run may fail tonight, by chance alone.
    pub is_noisy: bool,
    /// What has happened, for the reader of a failing history.
    pub story: Vec<String>,
    random: Random,
    /// How many new packages, variables and steps have been named.
    named: usize,
}

fn strings(words: &[&str]) -> Vec<String> {
    words.iter().map(|word| word.to_string()).collect()
}

impl History {
    pub fn new(seed: u64) -> History {
        let mut history = History { random: Random(seed), ..Default::default() };
        for name in [APP, LIB, UTIL, TOOL] {
            history.index.publish(name);
        }
        let pin = history.one_in(4).then_some(0);
        history.index.release_mut(APP, 0).requires = [(LIB.into(), pin), (UTIL.into(), None)].into();
        history.project.requirements = strings(&[TOOL]);
        let apps = history.pick(&[&["latest"][..], &["latest"], &["1.0", "latest"]]);
        history.project.package_axes.insert(APP.into(), strings(apps));
        if history.one_in(4) {
            let libs = history.pick(&[["1.0", "latest"], ["pinned", "latest"]]);
            history.project.package_axes.insert(LIB.into(), strings(&libs));
        }
        if history.one_in(2) {
            history.project.variable_axes.insert(MODE.into(), strings(&["a", "b"]));
        }
        // Some faults are older than the first night.
        if history.one_in(3) {
            history.release_several();
        }
        history
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.random.below(bound)
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn tell(&mut self, what: impl std::fmt::Display) {
        self.story.push(format!("  {what}"));
    }

    /// Those that can show in the setting. The first of them to strike hides the rest.
    pub fn faults_in<'a>(&'a self, setting: &'a Setting) -> impl Iterator<Item = (usize, &'a Fault)> {
        self.faults.iter().enumerate().filter(|(_, fault)| fault.lurks_in(setting))
    }

    pub fn pass_a_day(&mut self) {
        self.is_noisy = self.one_in(6);
        if self.is_noisy {
            self.tell("any run may fail tonight");
        }
        for _ in 0..=self.below(4) {
            let event = self.pick::<fn(&mut History)>(&[
                History::release_several,
                History::release_several,
                History::release_several,
                History::release_a_fix,
                History::rebuild,
                History::yank,
                History::change_dependencies,
                History::change_requirements,
                History::edit_probe,
                History::edit_settings,
                History::edit_axes,
                History::move_image,
            ]);
            event(self);
        }
    }

    fn new_name(&mut self, stem: &str) -> String {
        self.named += 1;
        format!("{stem}{}", self.named)
    }

    fn some_package(&mut self) -> &'static str {
        self.pick(&[APP, APP, LIB, LIB, UTIL, TOOL])
    }

    /// `change` holds in no setting that has run so far, so no stored result becomes untrue.
    fn maybe_plant(&mut self, change: Condition) {
        if !self.one_in(3) {
            return;
        }
        // Faults of different inputs may look alike. Two of one input do not: no bisection can tell
        // a fault that was fixed and came back from one that lasted.
        let is_taken =
            |fault: &Fault| fault.error == SHARED_ERROR && fault.conditions[0].name() == change.name();
        let one_in = if self.one_in(8) { self.pick(&[2, 4]) } else { 1 };
        let error = match one_in == 1 && !self.faults.iter().any(is_taken) && self.one_in(2) {
            true => SHARED_ERROR.to_owned(),
            false => {
                let word = |at: usize| ERROR_WORDS[at % ERROR_WORDS.len()];
                let count = self.faults.len();
                format!("ValueError: the {} has no {}", word(count), word(count / ERROR_WORDS.len()))
            }
        };
        let mut conditions = vec![change];
        match self.below(6) {
            0 if self.project.variable_axes.contains_key(MODE) => {
                conditions.push(Condition::Variable(MODE.into(), "b".into()));
            }
            1 if conditions[0].name() != LIB => {
                let newest = self.index.releases(LIB).len() - 1;
                conditions.push(Condition::Package(LIB.into(), Wheels::Releases(newest..FOREVER)));
            }
            _ => {}
        }
        let fault = Fault { conditions, error, one_in };
        self.tell(format!("  PLANTED {fault:?}").replace(&FOREVER.to_string(), ""));
        self.faults.push(fault);
    }

    fn release(&mut self, name: &str) -> usize {
        let release = self.index.publish(name);
        self.tell(format!("{name} {} is released", version(release)));
        release
    }

    fn release_with_risk(&mut self, name: &str) {
        let release = self.release(name);
        self.maybe_plant(Condition::Package(name.into(), Wheels::Releases(release..FOREVER)));
    }

    fn release_several(&mut self) {
        let name = self.some_package();
        let count = self.pick(&[1, 1, 2, 4]);
        let risky = self.below(count);
        for at in 0..count {
            if at == risky {
                self.release_with_risk(name);
            } else {
                self.release(name);
            }
        }
    }

    fn release_a_fix(&mut self) {
        let open = self.faults.iter_mut().find_map(|fault| match &mut fault.conditions[0] {
            Condition::Package(name, Wheels::Releases(range)) if range.end == FOREVER => Some((name, range)),
            _ => None,
        });
        let Some((name, range)) = open else { return self.release_several() };
        range.end = self.index.releases(name).len();
        let name = name.clone();
        self.release(&name);
        self.tell("  it fixes that package's oldest fault");
    }

    fn rebuild(&mut self) {
        let name = self.some_package();
        let listed = self.index.listed(name);
        let release = self.pick(&[listed[0], listed[listed.len() - 1], listed[listed.len() - 1]]);
        let rebuilt = self.index.release_mut(name, release);
        rebuilt.build += 1;
        let wheel = Wheel { release, build: rebuilt.build };
        self.tell(format!("{name} {} is rebuilt", version(release)));
        self.maybe_plant(Condition::Package(name.into(), Wheels::Build(wheel)));
    }

    fn yank(&mut self) {
        let name = self.some_package();
        if let [_, .., newest] = self.index.listed(name)[..] {
            self.index.release_mut(name, newest).is_yanked = true;
            self.tell(format!("{name} {} is yanked", version(newest)));
        }
    }

    fn new_package(&mut self) -> String {
        let name = self.new_name("plugin");
        self.release_with_risk(&name);
        name
    }

    fn change_dependencies(&mut self) {
        let release = self.release(APP);
        let (name, pin) = match self.below(3) {
            0 => (LIB.to_owned(), self.index.listed(LIB).pop()),
            _ => (self.new_package(), None),
        };
        self.tell(format!("  {APP} now requires {name} {}", pin.map(version).unwrap_or_default()));
        self.index.release_mut(APP, release).requires.insert(name, pin);
    }

    fn change_requirements(&mut self) {
        if self.project.requirements.first().is_some_and(|first| first == TOOL) && self.one_in(2) {
            self.project.requirements.remove(0);
            self.tell(format!("the matrix no longer requires {TOOL}"));
            self.maybe_plant(Condition::Package(TOOL.into(), Wheels::Missing));
        } else {
            let name = self.new_package();
            self.tell(format!("the matrix now requires {name}"));
            self.project.requirements.push(name);
        }
    }

    fn edit_probe(&mut self) {
        self.project.probe += 1;
        self.tell("the probe is edited");
        self.maybe_plant(Condition::Probe(self.project.probe..FOREVER));
    }

    fn move_image(&mut self) {
        self.project.image += 1;
        self.tell("the image's tag moves");
        self.maybe_plant(Condition::Image(self.project.image..FOREVER));
    }

    fn edit_settings(&mut self) {
        if self.one_in(2) {
            let step = self.new_name("touch step");
            self.tell(format!("the set-up step `{step}` is added"));
            self.project.steps.push(step.clone());
            self.maybe_plant(Condition::Step(step));
        } else {
            let (name, value) = (self.pick(&["TUNE", "CACHE"]), self.new_name("v"));
            self.tell(format!("every cell now has {name}={value}"));
            self.project.variables.insert(name.into(), value.clone());
            self.maybe_plant(Condition::Variable(name.into(), value));
        }
    }

    fn edit_axes(&mut self) {
        match self.below(3) {
            0 if self.project.variable_axes.remove(MODE).is_some() => {
                self.tell(format!("the axis {MODE} is removed"));
            }
            1 => {
                let newest = version(self.index.releases(APP).len() - 1);
                let values = self.project.package_axes.entry(APP.into()).or_default();
                if !values.contains(&newest) {
                    values.insert(values.len() - 1, newest.clone());
                    self.tell(format!("the axis {APP} gains {newest}"));
                }
            }
            _ if self.project.variable_axes.len() < 2 => {
                let name = self.new_name("FLAG");
                self.tell(format!("the axis {name} is added"));
                self.project.variable_axes.insert(name.clone(), strings(&["off", "on"]));
                self.maybe_plant(Condition::Variable(name, "on".into()));
            }
            _ => {}
        }
    }
}
