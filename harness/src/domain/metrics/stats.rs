//! The error of a difference between two sets of numbers.

use statrs::distribution::{ContinuousCDF, StudentsT};

/// The fewest changes from which their common scatter is estimated.
const FEWEST_CHANGES: usize = 40;
/// The width of the middle quarter of a normal distribution, in standard deviations.
const QUARTER_WIDTH: f64 = 0.637;

/// A level is a trimmed mean or a median, whose variance is about this much larger than a mean's.
const TRIMMING_LOSS: f64 = 1.3;

/// A standard error, with its degrees of freedom.
#[derive(Clone, Copy, Debug)]
pub struct Error {
    pub size: f64,
    pub freedom: f64,
}

impl Error {
    /// The chance that luck alone carries an estimate more than `distance` in one given direction.
    pub fn chance_of(self, distance: f64) -> f64 {
        let ratio = distance / self.size;
        match StudentsT::new(0.0, 1.0, self.freedom) {
            _ if self.size == 0.0 => f64::from(u8::from(distance < 0.0)),
            Ok(distribution) if ratio.is_finite() => distribution.sf(ratio),
            _ => 1.0,
        }
    }
}

pub fn sorted(values: &[f64]) -> Vec<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted
}

/// Summed as distances from the first, so that equal values give exactly that value.
fn mean(values: &[f64]) -> f64 {
    let first = values.first().copied().unwrap_or(f64::NAN);
    first + values.iter().map(|value| (value - first) / values.len() as f64).sum::<f64>()
}

/// Without the lowest and the highest fifth.
pub fn trimmed_mean(values: &[f64]) -> f64 {
    let cut = values.len() / 5;
    mean(&sorted(values)[cut..values.len() - cut])
}

/// The variance of a mean without `cut` values at each end, and how many values are left (Yuen, 1974).
fn variance_of_mean(values: &[f64], cut: usize) -> (f64, f64) {
    let sorted = sorted(values);
    let (low, high) = (sorted[cut], sorted[sorted.len() - 1 - cut]);
    let pulled_in: Vec<f64> = sorted.iter().map(|value| value.max(low).min(high)).collect();
    let (centre, kept) = (mean(&pulled_in), (sorted.len() - 2 * cut) as f64);
    let squares: f64 = pulled_in.iter().map(|value| (value - centre).powi(2)).sum();
    (squares / (kept * (kept - 1.0)), kept)
}

/// Welch's error of the difference; or Yuen's, where a few outliers make up most of the scatter. A lone value is
/// taken to scatter as the other side's do. Null if neither side has two.
pub fn error_of_difference(one: &[f64], other: &[f64]) -> Option<Error> {
    let of_side = |values: &[f64]| {
        let (plain, trimmed) = (variance_of_mean(values, 0), variance_of_mean(values, values.len() / 5));
        let loss = if values.len() >= 5 { TRIMMING_LOSS } else { 1.0 };
        let (variance, count) = if plain.0 > 8.0 * trimmed.0 { trimmed } else { plain };
        (variance * loss, count)
    };
    match (one.len(), other.len()) {
        (0, _) | (_, 0) | (1, 1) => None,
        (1, _) | (_, 1) => {
            let several = if one.len() == 1 { other } else { one };
            let (variance, count) = variance_of_mean(several, 0);
            Some(Error { size: (variance * (count + 1.0)).sqrt(), freedom: count - 1.0 })
        }
        _ => {
            let ((a, a_count), (b, b_count)) = (of_side(one), of_side(other));
            let share = if a + b > 0.0 { a / (a + b) } else { 0.5 };
            let freedom = 1.0 / (share.powi(2) / (a_count - 1.0) + (1.0 - share).powi(2) / (b_count - 1.0));
            Some(Error { size: (a + b).sqrt(), freedom })
        }
    }
}

/// How much a report's relative changes scatter by chance. It is read from their densest quarter, so neither a
/// shift of them all nor a real change in most of them counts as noise.
pub fn common_scatter(changes: &[f64]) -> Option<Error> {
    let sorted = sorted(changes);
    let span = Some(sorted.len() / 4).filter(|_| sorted.len() >= FEWEST_CHANGES)?;
    let width = sorted.iter().zip(&sorted[span..]).map(|(low, high)| high - low).reduce(f64::min)?;
    Some(Error { size: width / QUARTER_WIDTH, freedom: span as f64 / 4.0 })
}
