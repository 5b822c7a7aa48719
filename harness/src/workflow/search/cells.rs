//! The cells that one search may run: some of the matrix's values, and others that it never listed.

use std::sync::Arc;

use super::mix::Build;
use crate::domain::blame::{self, Exclusion, Point, Space};
use crate::domain::difference::Setting;
use crate::domain::matrix::{self, Matrix};
use crate::domain::model::{Alteration, Axes, AxisKind, Environment, Image, UNSET};
use crate::domain::names::AxisName;
use crate::domain::spec::{CellSpec, ImageSpec};
use crate::util::digest::digest;
use crate::workflow::runner::Request;

/// What a value does to a cell.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// It is this value of the matrix's axis.
    Listed(usize),
    Nothing,
    /// It is this cell of the matrix.
    Cell(matrix::Point),
    /// The setting is as in this spec.
    Setting(Setting, Arc<CellSpec>),
    Variable(Option<String>),
    Build(Box<Build>),
    Image(Image),
    InitOrder(String),
    /// More set-up steps, after the matrix's own.
    Steps(Vec<String>),
    RocmSetup,
}

#[derive(Clone, Debug)]
pub struct Value {
    pub label: String,
    pub effect: Effect,
}

#[derive(Clone, Debug, Default)]
pub struct Axis {
    pub name: AxisName,
    pub values: Vec<Value>,
    pub ordered: usize,
    /// For a package that the matrix does not name.
    pub pulled_in_by: Vec<String>,
    pub alteration: Option<Alteration>,
    /// Whether its value says which of `Cells::sides` gives the Python, and the packages that have no axis.
    pub picks_side: bool,
    /// Packages that are part of its values.
    pub carries: Vec<String>,
}

pub struct Cells<'a> {
    matrix: &'a Matrix,
    /// The matrix's axes, in its order, and then the search's own.
    pub axes: Vec<Axis>,
    /// Cells of the matrix that may run even if a rule excludes them. The first is the failing one.
    ends: Vec<matrix::Point>,
    /// The passing and the failing environment, where the points are mixes of the two.
    pub sides: Option<[Environment; 2]>,
}

impl<'a> Cells<'a> {
    /// The values of the `ends`, and those of the product that `admits` takes, by axis and value.
    pub fn new(matrix: &'a Matrix, ends: &[&[usize]], admits: impl Fn(&matrix::Axis, usize) -> bool) -> Self {
        let axis = |(at, axis): (usize, &matrix::Axis)| {
            let is_kept = |&value: &usize| {
                ends.iter().any(|end| end[at] == value) || (value < axis.listed && admits(axis, value))
            };
            let kept: Vec<usize> = (0..axis.values.len()).filter(is_kept).collect();
            let value =
                |&at: &usize| Value { label: axis.values[at].label.clone(), effect: Effect::Listed(at) };
            Axis {
                name: axis.name.clone(),
                values: kept.iter().map(value).collect(),
                ordered: kept.iter().filter(|&&value| value < axis.ordered).count(),
                ..Default::default()
            }
        };
        let axes = matrix.axes.iter().enumerate().map(axis).collect();
        Cells { matrix, axes, ends: ends.iter().map(|end| end.to_vec()).collect(), sides: None }
    }

    /// Only the values of the `ends`.
    pub fn of_ends(matrix: &'a Matrix, ends: &[&[usize]]) -> Self {
        Cells::new(matrix, ends, |_, _| false)
    }

    pub fn space(&self) -> Space {
        let place = |(axis, values): (usize, Vec<usize>)| {
            (axis, values.iter().filter_map(|&value| self.position(axis, value)).collect())
        };
        let mut exclusions: Vec<Exclusion> =
            self.matrix.excluded.iter().map(|rule| rule.pairs().into_iter().map(place).collect()).collect();
        for end in self.ends.iter().filter(|end| self.matrix.is_excluded(end)) {
            let end = self.point(end);
            exclusions = exclusions.into_iter().flat_map(|rule| self.sparing(rule, &end)).collect();
        }
        let axis = |axis: &Axis| blame::Axis { values: axis.values.len(), ordered: axis.ordered };
        Space { axes: self.axes.iter().map(axis).collect(), exclusions }
    }

    /// Rules that drop what `rule` does, but for one `[[include]]` cell.
    fn sparing(&self, rule: Exclusion, cell: &[usize]) -> Vec<Exclusion> {
        if !rule.iter().all(|(axis, values)| values.contains(&cell[*axis])) {
            return vec![rule];
        }
        let differing_on = |axis: usize| {
            let is_other = |&value: &usize| value != cell[axis] && self.listed(axis, value).is_some();
            let others = (0..self.axes[axis].values.len()).filter(is_other).collect();
            rule.iter().cloned().chain([(axis, others)]).collect()
        };
        (0..self.matrix.axes.len()).map(differing_on).collect()
    }

    fn position(&self, axis: usize, listed: usize) -> Option<usize> {
        self.axes[axis].values.iter().position(|value| value.effect == Effect::Listed(listed))
    }

    fn listed(&self, axis: usize, value: usize) -> Option<usize> {
        match self.axes[axis].values[value].effect {
            Effect::Listed(listed) => Some(listed),
            _ => None,
        }
    }

    /// One of the ends, with the first value on each of the search's own axes.
    pub fn point(&self, end: &[usize]) -> Point {
        let value = |axis: usize| end.get(axis).and_then(|&listed| self.position(axis, listed)).unwrap_or(0);
        (0..self.axes.len()).map(value).collect()
    }

    /// The point of a stored result, if it is a cell of the matrix that this search may run.
    pub fn point_named(&self, labels: &Axes) -> Option<Point> {
        let mut named = 0;
        let mut point = vec![0; self.axes.len()];
        for (at, axis) in self.matrix.axes.iter().enumerate() {
            let label = labels.get(&axis.name).inspect(|_| named += 1).map(String::as_str);
            let label = label.or((axis.kind == AxisKind::Env).then_some(UNSET))?;
            point[at] = self.position(at, axis.position(label)?)?;
        }
        (named == labels.len()).then_some(point)
    }

    /// The cell of the matrix to which the point's other values are added.
    pub fn in_matrix(&self, point: &[usize]) -> matrix::Point {
        for (_, value) in self.additions(point) {
            if let Effect::Cell(cell) = &value.effect {
                return cell.clone();
            }
        }
        let value = |axis: usize| self.listed(axis, point[axis]).unwrap_or(self.ends[0][axis]);
        (0..self.matrix.axes.len()).map(value).collect()
    }

    pub fn label(&self, axis: usize, value: usize) -> String {
        self.axes[axis].values[value].label.clone()
    }

    pub fn labels(&self, point: &[usize]) -> Axes {
        self.request(point, 0).cell.axes.clone()
    }

    fn additions(&self, point: &[usize]) -> impl Iterator<Item = (&AxisName, &Value)> {
        let values = self.axes.iter().zip(point).map(|(axis, &value)| (&axis.name, &axis.values[value]));
        values.filter(|(_, value)| !matches!(value.effect, Effect::Listed(_) | Effect::Nothing))
    }

    /// Whether some axis runs through commits.
    pub fn has_commits(&self) -> bool {
        let is_commit = |(at, value): (usize, &Value)| match &value.effect {
            Effect::Build(build) => build.spec.build.is_some(),
            Effect::Listed(listed) => self.matrix.axes[at].values[*listed]
                .settings
                .packages
                .values()
                .any(|spec| spec.build.is_some()),
            _ => false,
        };
        let mut long = self.axes.iter().enumerate().filter(|(_, axis)| axis.ordered > 2);
        long.any(|(at, axis)| is_commit((at, &axis.values[1])))
    }

    pub fn is_in_matrix(&self, point: &[usize]) -> bool {
        self.additions(point).next().is_none()
    }

    /// Equal for points that share an environment.
    pub fn environment_key(&self, point: &[usize]) -> Vec<(usize, usize)> {
        let installs = |axis: usize| match &self.axes[axis].values[point[axis]].effect {
            Effect::Listed(_) => {
                !matches!(self.matrix.axes[axis].kind, AxisKind::Env | AxisKind::Probe | AxisKind::Gfx)
            }
            Effect::Setting(setting, _) => setting.installs(),
            Effect::Build(_) | Effect::Image(_) | Effect::Cell(_) | Effect::Steps(_) | Effect::RocmSetup => {
                true
            }
            _ => false,
        };
        (0..point.len()).filter(|&axis| installs(axis)).map(|axis| (axis, point[axis])).collect()
    }

    pub fn request(&self, point: &[usize], position: usize) -> Request {
        let mut request = Request::new(self.matrix, position, &self.in_matrix(point));
        request.locked = self.lock(point);
        let is_locked = request.locked.is_some();
        let cell = Arc::make_mut(&mut request.cell);
        for (name, Value { label, effect }) in self.additions(point) {
            match effect.clone() {
                Effect::Variable(value) => _ = cell.env.insert(name.to_string(), value),
                Effect::Setting(setting, from) => setting.copy(&from, cell),
                Effect::Build(build) => build.ask_in(&mut cell.environment, name, is_locked),
                Effect::Image(image) => cell.environment.image = ImageSpec::Named(image.pinned().into()),
                Effect::InitOrder(order) => Arc::make_mut(&mut cell.probe).init_order = Some(order),
                Effect::Steps(steps) => cell.environment.setup.extend(steps),
                Effect::RocmSetup => cell.environment.rocm_setup = true,
                Effect::Listed(_) | Effect::Nothing | Effect::Cell(_) => {}
            }
            cell.axes.insert(name.clone(), label.clone());
            cell.id = digest(&(&cell.id, name, label), cell.id.len()).into();
        }
        request
    }
}
