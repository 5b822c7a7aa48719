//! Seeded mutations of well-formed files. `GFXMATRIX_FUZZ_CASES` sets how many each test tries.

use std::cell::Cell;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::samples::*;
use super::*;

#[derive(Clone, Debug)]
enum Mutation {
    Byte(Index, u8),
    Number { at: Index, value: u64, width: usize },
    Cut(Index),
    Repeat(Index, Index),
}

impl Mutation {
    fn any() -> impl Strategy<Value = Mutation> {
        let edges = select(vec![0, 1, 0xffff, 1 << 31, u64::from(u32::MAX), 1 << 63, u64::MAX - 7, u64::MAX]);
        let number = (any::<Index>(), prop_oneof![edges, 0..600u64], select(vec![2, 4, 8]));
        prop_oneof![
            4 => (any::<Index>(), any::<u8>()).prop_map(|(at, byte)| Mutation::Byte(at, byte)),
            4 => number.prop_map(|(at, value, width)| Mutation::Number { at, value, width }),
            1 => any::<Index>().prop_map(Mutation::Cut),
            1 => any::<(Index, Index)>().prop_map(|(from, to)| Mutation::Repeat(from, to)),
        ]
    }

    fn apply(&self, bytes: &mut Vec<u8>) {
        let length = bytes.len();
        match self {
            Mutation::Byte(at, byte) => bytes[at.index(length)] = *byte,
            Mutation::Number { at, value, width } => {
                let field = bytes[at.index(length)..].iter_mut().take(*width);
                field.zip(value.to_le_bytes()).for_each(|(old, new)| *old = new);
            }
            Mutation::Cut(at) => bytes.truncate(at.index(length) + 1),
            Mutation::Repeat(from, to) => {
                let (piece, to) = (bytes[from.index(length)..].to_vec(), to.index(length));
                bytes.splice(to..to, piece);
            }
        }
    }
}

fn binaries() -> Vec<Vec<u8>> {
    let plain = bundle(&["gfx90a:sramecc+:xnack-", "gfx11-generic"]);
    let bundles =
        [compressed(1, ZLIB, &plain), compressed(2, ZSTD, &plain), compressed(3, ZSTD, &plain), plain];
    let others = [fat_library(&bundles), code_object(0xe3f), kpack("gfx942", "a.so"), kpack_library("a.so")];
    [bundles, others].concat()
}

/// `read` must never panic, and must both accept and refuse a fair share, or the mutations reach nothing.
fn fuzz(seeds: &[Vec<u8>], read: impl Fn(&[u8]) -> bool) {
    let cases = std::env::var("GFXMATRIX_FUZZ_CASES").map_or(2000, |cases| cases.parse().unwrap());
    let config =
        Config { cases, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() };
    let accepted = Cell::new(0);
    let check = |(seed, mutations): (usize, Vec<Mutation>)| {
        let mut bytes = seeds[seed].clone();
        mutations.iter().for_each(|mutation| mutation.apply(&mut bytes));
        accepted.set(accepted.get() + u32::from(read(&bytes)));
        Ok(())
    };
    TestRunner::new(config).run(&(0..seeds.len(), vec(Mutation::any(), 1..5)), check).unwrap();
    assert!((cases / 50..cases - cases / 50).contains(&accepted.get()), "{} of {cases}", accepted.get());
}

fn reads(collector: &Collector, mut bytes: &[u8]) -> bool {
    let size = bytes.len() as u64;
    let Ok(Some(contents)) = collector.read(&mut bytes, size) else { return false };
    for id in &contents.library.targets {
        assert_eq!(TargetId::parse(&id.to_string()).as_ref(), Some(id));
    }
    true
}

#[test]
fn mutated_binaries() {
    let table = Targets::builtin();
    let collector = Collector::new(&table);
    fuzz(&binaries(), |bytes| reads(&collector, bytes));
}

#[test]
fn mutated_bundles_inside_sound_compression() {
    let table = Targets::builtin();
    let collector = Collector::new(&table);
    let seeds = [bundle(&["gfx90a:xnack-", "gfx10-3-generic"])];
    fuzz(&seeds, |bytes| reads(&collector, &fat_library(&[compressed(3, ZSTD, bytes)])));
}

#[test]
fn mutated_archives() {
    let table = Targets::builtin();
    let files = [
        ("a.so", fat_library(&[bundle(&["gfx942"])])),
        ("library/Kernels.so-000-gfx90a-xnack+.hsaco", vec![1]),
    ];
    let file = tempfile::NamedTempFile::new().unwrap();
    let seeds = [tar(&files), zstd::encode_all(tar(&files).as_slice(), 1).unwrap(), wheel(&files)];
    fuzz(&seeds, |bytes| {
        std::os::unix::fs::FileExt::write_all_at(file.as_file(), bytes, 0).unwrap();
        file.as_file().set_len(bytes.len() as u64).unwrap();
        archive::read_path(file.path(), &mut Collector::new(&table)).is_ok()
    });
}

#[test]
fn mutated_names() {
    let seeds = [
        "rocblas/library/gfx942-xnack+/Kernels.so-000-gfx9-4-generic-sramecc+-xnack-.hsaco",
        "db/gfx1030_36.db.txt",
        "oclc_isa_version_10-3-generic.bc",
    ];
    fuzz(&seeds.map(Vec::from), |bytes| file_names::recognize(&String::from_utf8_lossy(bytes)).is_some());
}
