//! The order of apt's versions, by section 5.6.12 of the Debian Policy Manual.

/// Sorts as dpkg does: by epoch, then by upstream version, then by revision.
pub fn version_order(version: &str) -> impl Ord + use<> {
    let (epoch, rest) = version.split_once(':').unwrap_or(("0", version));
    let (upstream, revision) = rest.rsplit_once('-').unwrap_or((rest, ""));
    [epoch, upstream, revision].map(runs)
}

/// A text's turns of other characters and of digits. A number is its length, then its digits.
fn runs(mut text: &str) -> Vec<(Vec<i32>, usize, String)> {
    const END: i32 = 0;
    let weight = |c: char| match c {
        '~' => -1,
        c if c.is_ascii_alphabetic() => c as i32,
        c => c as i32 + 256,
    };
    let mut runs = Vec::new();
    loop {
        let (other, rest) = text.split_at(text.find(|c: char| c.is_ascii_digit()).unwrap_or(text.len()));
        let (digits, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
        let digits = digits.trim_start_matches('0');
        runs.push((other.chars().map(weight).chain([END]).collect(), digits.len(), digits.to_owned()));
        text = rest;
        if text.is_empty() {
            // The end of the text sorts after a tilde, and before all else.
            runs.push((vec![END], 0, String::new()));
            return runs;
        }
    }
}

pub fn is_version(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-.:~".contains(c))
}

/// The name in `lld-19` or `lld-19=1:19.1.7`.
pub fn package_name(written: &str) -> &str {
    written.split('=').next().unwrap_or(written)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn versions_sort_as_the_policy_says() {
        let oldest_first = [
            "1.0~~",
            "1.0~~a",
            "1.0~",
            "1.0",
            "1.0-1~deb12u1",
            "1.0-1",
            "1.0-1+deb12u2",
            "1.0-1+deb12u10",
            "1.0-2",
            "1.0a",
            "1.0+b",
            "1.0.1",
            "6.4.0.60400-47~24.04",
            "10.0",
            "1:0.1",
        ];
        assert!(oldest_first.map(version_order).is_sorted_by(|a, b| a < b));
        assert!(version_order("0:1.01-0") == version_order("1.1"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(3), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_tilde_makes_any_version_older_and_a_plus_newer(version in "[0-9][0-9a.+~]{0,30}", any in r"\PC{0,20}") {
            let [older, newer] = ["~1", "+1"].map(|end| version_order(&format!("{version}{end}")));
            prop_assert!(older < version_order(&version) && version_order(&version) < newer);
            prop_assert!(version_order(&any) == version_order(&any));
        }
    }
}
