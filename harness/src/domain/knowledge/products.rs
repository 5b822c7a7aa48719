//! Finds product names in free text.

use std::collections::BTreeMap;
use std::ops::Range;

/// Leading words that people leave out.
const BRANDS: [&str; 5] = ["radeon", "instinct", "ai", "pro", "rx"];
/// After one of these, a model number with no brand is someone else's: "GTX 780M", "Ryzen 5 5600XT".
const OTHER_BRANDS: [&str; 10] =
    ["nvidia", "geforce", "gtx", "gt", "rtx", "fx", "quadro", "hd", "ryzen", "intel"];
/// On a line with one of these, "780M" is a size.
const SIZE_WORDS: [&str; 9] =
    ["mem", "memory", "size", "used", "free", "total", "tmpfs", "parameters", "params"];
const GAPS: [&str; 12] = [" ", "\t", "\u{a0}", "-", "\u{2011}", "_", "+", "™", "®", "(TM)", "(tm)", "(R)"];
const MAX_GAP_BYTES: usize = 8;
const CONTEXT_BYTES: usize = 24;

/// Maps each spelling, in lower case and with no gaps, to its target.
#[derive(Clone, Debug, Default)]
pub struct ProductIndex(BTreeMap<String, String>);

impl ProductIndex {
    pub fn add(&mut self, product: &str, target: &str) {
        for spelling in spellings(&product.to_ascii_lowercase()) {
            if let Some((key, _)) = keys(&spelling).last() {
                self.0.insert(key, target.to_owned());
            }
        }
    }

    pub fn find(&self, text: &str) -> Vec<(&str, Range<usize>)> {
        let mut found: Vec<(&str, Range<usize>)> = Vec::new();
        let mut previous = ' ';
        for (start, character) in text.char_indices() {
            let starts_word = character.is_ascii_alphanumeric() && !previous.is_ascii_alphanumeric();
            previous = character;
            if starts_word && found.last().is_none_or(|(_, range)| range.end <= start) {
                found.extend(self.longest_at(text, start));
            }
        }
        found
    }

    fn longest_at(&self, text: &str, start: usize) -> Option<(&str, Range<usize>)> {
        keys(&text[start..])
            .take_while(|(key, _)| {
                self.0.range(key.clone()..).next().is_some_and(|(next, _)| next.starts_with(key))
            })
            .filter_map(|(key, length)| Some((self.0.get(&key)?.as_str(), start..start + length)))
            .filter(|(_, range)| is_product(text, range))
            .last()
    }
}

/// For each of the first words of `text`: the key of the words so far, and where they end.
fn keys(text: &str) -> impl Iterator<Item = (String, usize)> {
    let mut key = String::new();
    let mut end = 0;
    std::iter::from_fn(move || {
        let mut start = end;
        while let Some(gap) = GAPS.iter().find(|gap| text[start..].starts_with(**gap)) {
            start += gap.len();
            if start - end > MAX_GAP_BYTES {
                return None;
            }
        }
        let length = text[start..].bytes().take_while(u8::is_ascii_alphanumeric).count();
        let word = Some(&text[start..start + length]).filter(|word| !word.is_empty())?;
        // "RX 67 00" is no RX 6700.
        if key.ends_with(is_digit) && word.starts_with(is_digit) {
            key.push(' ');
        }
        key.push_str(&word.to_ascii_lowercase());
        end = start + length;
        Some((key.clone(), end))
    })
}

fn is_digit(character: char) -> bool {
    character.is_ascii_digit()
}

fn spellings(product: &str) -> Vec<String> {
    let words: Vec<&str> = product.split_whitespace().collect();
    let mut spellings = vec![words.join(" ")];
    if let ["ryzen", series @ .., model] = &words[..] {
        let without_tier: Vec<&str> = series.iter().copied().filter(|word| word.len() > 1).collect();
        for series in [series.join(" "), without_tier.join(" ")] {
            spellings.extend([format!("ryzen {series} {model}"), format!("ryzen {series} pro {model}")]);
            if series.starts_with("ai ") && model.starts_with(is_digit) {
                // People shuffle these long names: "395 AI MAX+", "Max+ 395", "HX370".
                spellings.extend([format!("{series} {model}"), format!("{series} pro {model}")]);
                if let Some(tier) = ["max", "hx"].into_iter().find(|tier| series.contains(tier)) {
                    spellings.extend([format!("{tier} {model}"), format!("{model} ai {tier}")]);
                    spellings.extend([format!("ryzen {model}"), format!("ryzen ai {model}")]);
                }
            }
        }
        if model.ends_with('u') || model.ends_with("hs") {
            spellings.push((*model).to_owned());
        }
    }
    if let ["radeon", "rx", model @ ..] = &words[..] {
        spellings.push(format!("radeon {}", model.join(" ")));
    }
    for dropped in 1..=words.iter().take_while(|word| BRANDS.contains(word)).count() {
        let rest = words[dropped..].join(" ");
        let stands_alone = if rest.starts_with(is_digit) {
            rest.contains(" xt") || rest.contains(" gre") || (dropped == 1 && !rest.ends_with(is_digit))
        } else {
            rest.contains(is_digit)
        };
        if stands_alone {
            spellings.push(rest);
        }
    }
    spellings
}

/// Whether the words around a match let it be a product, and not a size, a version or another maker's model.
fn is_product(text: &str, range: &Range<usize>) -> bool {
    let name = &text[range.clone()];
    let before = &text[text.ceil_char_boundary(range.start.saturating_sub(CONTEXT_BYTES))..range.start];
    let before = before.rsplit('\n').next().unwrap_or_default();
    let after = &text[range.end..text.floor_char_boundary(range.end + CONTEXT_BYTES)];
    let after = after.split('\n').next().unwrap_or_default();
    if name.ends_with(is_digit) && after.strip_prefix('.').is_some_and(|rest| rest.starts_with(is_digit)) {
        return false;
    }
    if name.get(..3).is_some_and(|start| start.eq_ignore_ascii_case("max")) {
        // Without its plus, "max 390" is a number.
        return name.contains('+');
    }
    if !name.starts_with(is_digit) {
        return true;
    }
    let brand = before.split([' ', '-']).rev().find(|word| word.len() > 1).unwrap_or_default();
    if is_one_of(brand, &OTHER_BRANDS)
        || before.strip_suffix('.').is_some_and(|rest| rest.ends_with(is_digit))
    {
        return false;
    }
    match name.trim_start_matches(is_digit) {
        "M" | "m" => ![before, after].into_iter().any(speaks_of_sizes),
        "s" => false,
        unit => unit.trim_start_matches([' ', '\t', '-', '_']).len() > 1 || unit.len() == 1,
    }
}

fn speaks_of_sizes(text: &str) -> bool {
    let is_size = |word: &str| {
        let unit = word.trim_start_matches(|character| is_digit(character) || character == '.');
        word.starts_with(is_digit)
            && (matches!(unit, "K" | "G" | "T" | "%") || (unit == "M" && word.contains('.')))
    };
    text.split([' ', '\t', '/', ':', '=', '-', ',']).any(|word| is_size(word) || is_one_of(word, &SIZE_WORDS))
}

fn is_one_of(word: &str, words: &[&str]) -> bool {
    words.iter().any(|known| known.eq_ignore_ascii_case(word))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed, TestRunner};

    use crate::domain::knowledge::targets::Targets;

    #[test]
    fn products_are_found_as_people_write_them() {
        let targets = Targets::builtin();
        for (text, name, matched) in [
            ("my rx6700xt hangs", "gfx1031", "rx6700xt"),
            ("AMD Radeon™ RX 7900 XTX.", "gfx1100", "Radeon™ RX 7900 XTX"),
            ("a 7900-xtx", "gfx1100", "7900-xtx"),
            ("RX 6800M", "gfx1031", "RX 6800M"),
            ("RX 6800 Series", "gfx1030", "RX 6800"),
            ("AMD Instinct MI325X VF", "gfx942", "Instinct MI325X"),
            ("the 780M", "gfx1103", "780M"),
            ("AMD Radeon(TM) 780M Graphics", "gfx1103", "Radeon(TM) 780M"),
            ("strix-halo", "gfx1151", "strix-halo"),
            ("Ryzen AI Max+ 395", "gfx1151", "Ryzen AI Max+ 395"),
            ("AMD RYZEN AI MAX+ PRO 395", "gfx1151", "RYZEN AI MAX+ PRO 395"),
            ("my AMD 395 AI MAX+ box", "gfx1151", "395 AI MAX"),
            ("a Max+ 395", "gfx1151", "Max+ 395"),
            ("an HX370 laptop", "gfx1150", "HX370"),
            ("2x MI350P", "gfx950", "MI350P"),
            ("Ryzen 5300U:", "gfx90c", "Ryzen 5300U"),
            ("显卡是RX 9070 XT显卡", "gfx1201", "RX 9070 XT"),
        ] {
            let found = targets.products_in(text);
            let found: Vec<_> =
                found.into_iter().map(|(target, range)| (&*target.name, &text[range])).collect();
            assert_eq!(found, [(name, matched)], "{text}");
        }
    }

    #[test]
    fn other_things_are_no_products() {
        let targets = Targets::builtin();
        for text in [
            "NVIDIA GeForce GTX 780M, GeForce 840M, RTX 5090, RTX A5500, V100",
            "AMD Ryzen 5 5600XT, Ryzen 5 7600, Ryzen 9 5950X, EPYC 9070",
            "7900 6800 780 395, max 390, Max_385",
            "tmpfs 780M 0 780M 0% /run",
            "680M/1.2G",
            "took 8060s for 1.780M rows and 780 m",
            "driver v520.61",
            "Radeon HD 6800, AMD Radeon Graphics, RX 67 00, RX 67000",
        ] {
            assert_eq!(targets.products_in(text), [], "{text}");
        }
    }

    #[test]
    fn matches_are_ordered_slices_of_any_text() {
        let targets = Targets::builtin();
        let config = Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
        let check = |text: String| {
            let mut end = 0;
            for (_, range) in targets.products_in(&text) {
                prop_assert!(end <= range.start && text.get(range.clone()).is_some());
                end = range.end;
            }
            Ok(())
        };
        TestRunner::new(config).run(&"(RX|6800|XT|780M|MI50|™|é| |-|\\.|\n){0,40}", check).unwrap();
    }
}
