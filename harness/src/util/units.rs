//! Sizes as people write them.

use crate::util::error::BadInput;

/// Reads `8G`, `512 MiB` or `1.5gb`. As in Docker, every unit is a power of 1024.
pub fn bytes(text: &str) -> Result<u64, BadInput> {
    let lower = text.trim().to_ascii_lowercase();
    let (number, unit) = lower.split_at(lower.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(lower.len()));
    let power = ["", "k", "m", "g", "t"]
        .iter()
        .position(|prefix| unit.strip_prefix(prefix).is_some_and(|rest| ["", "b", "ib"].contains(&rest)));
    let size = power
        .zip(number.trim().parse::<f64>().ok())
        .map(|(power, number)| number * 1024f64.powi(power as i32));
    size.filter(|size| (0.0..1e18).contains(size)).map(|size| size as u64).ok_or_else(|| {
        BadInput::new(format!("`{text}` is not a size")).hint("write one such as \"8G\" or \"512M\"")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_in_any_usual_spelling() {
        for (text, size) in [("8G", 8 << 30), ("512 MiB", 512 << 20), ("1.5kb", 1536), ("0", 0)] {
            assert_eq!(bytes(text).unwrap(), size);
        }
        for text in ["", "G", "-1G", "8 gigs", "1e99"] {
            assert!(bytes(text).is_err(), "{text}");
        }
    }
}
