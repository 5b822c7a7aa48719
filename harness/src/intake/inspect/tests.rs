use super::samples::*;
use super::support::Status::{self, Absent, GenericOnly, Present, Unknown};
use super::*;

fn scan(files: &[(&str, Vec<u8>)]) -> Scan {
    scan_tar(tar(files).as_slice(), &Targets::builtin()).unwrap()
}

fn scan_file(content: &[u8]) -> Result<Scan, BadInput> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), content).unwrap();
    scan_path(file.path(), &Targets::builtin())
}

fn listed<'a>(targets: impl IntoIterator<Item = &'a TargetId>) -> String {
    targets.into_iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")
}

fn listing(scan: &Scan) -> Vec<String> {
    scan.libraries.iter().map(|library| format!("{}: {}", library.path, listed(&library.targets))).collect()
}

fn support(scan: &Scan, target: &str) -> Support {
    scan.support(&TargetId::parse(target).unwrap())
}

fn statuses(scan: &Scan, target: &str) -> Vec<Status> {
    support(scan, target).libraries.iter().map(|library| library.status).collect()
}

fn with(mut bytes: Vec<u8>, at: usize, number: u64) -> Vec<u8> {
    bytes[at..at + 8].copy_from_slice(&number.to_le_bytes());
    bytes
}

#[test]
fn every_bundle_of_every_format_is_read() {
    let bundles = [
        bundle(&["gfx90a:xnack-", "gfx1030"]),
        compressed(1, ZLIB, &bundle(&["gfx906"])),
        compressed(2, ZSTD, &bundle(&["gfx11-generic"])),
        compressed(3, ZSTD, &bundle(&["gfx1399", "amdgcnspirv"])),
    ];
    let scan = scan_file(&fat_library(&bundles)).unwrap();
    assert_eq!(listed(scan.targets()), "gfx906 gfx90a:xnack- gfx1030 gfx1399 amdgcnspirv gfx11-generic");
    assert_eq!(scan.libraries[0].formats.len(), 4);
    assert_eq!(scan.libraries[0].code_object_versions, [5].into());
    for bundle in bundles {
        assert!(!scan_file(&bundle).unwrap().targets().is_empty());
    }
}

#[test]
fn a_bundle_is_found_across_the_edge_of_a_chunk() {
    for padding in ((512 << 10) - 120..(512 << 10) - 80).step_by(7) {
        let file = library(&[(".text", &vec![1; padding]), (".hip_fatbin", &bundle(&["gfx942"]))]);
        assert_eq!(listed(scan_file(&file).unwrap().targets()), "gfx942");
    }
}

#[test]
fn a_compilers_constants_are_no_gpu_code() {
    let constants =
        b"__CLANG_OFFLOAD_BUNDLE__\0CCOB\0.hip_fatbin\0hipv4-amdgcn-amd-amdhsa--gfx900\0kernel_name\0";
    assert_eq!(scan_file(&library(&[(".rodata", constants)])).unwrap().libraries, []);
    let both = library(&[
        (".rodata", constants),
        (".data", &bundle(&["gfx900"])),
        (".hip_fatbin", &bundle(&["gfx942"])),
    ]);
    assert_eq!(listed(scan_file(&both).unwrap().targets()), "gfx942");
}

#[test]
fn a_code_object_names_its_target_and_features() {
    for (flags, id) in [
        (0x36, "gfx1030"),
        (0x53f, "gfx90a"),
        (0xe3f, "gfx90a:sramecc+:xnack-"),
        (0x100_0054, "gfx11-generic"),
    ] {
        assert_eq!(listed(scan_file(&code_object(flags)).unwrap().targets()), id);
    }
}

#[test]
fn file_names_tell_the_targets_of_kernel_folders() {
    let paths = [
        "lib/hipblaslt/library/gfx1151/TensileLibrary_Type_HH_fallback.dat",
        "lib/hipblaslt/library/extop_gfx942.co",
        "lib/rocblas/library/Kernels.so-000-gfx90a-xnack-.hsaco",
        "lib/rocblas/library/TensileLibrary_lazy_gfx90a.dat",
        "lib/rocblas/library/TensileLibrary_lazy_gfx1100.dat",
        "lib/rocblas/library/TensileLibrary_Type_SS_fallback.dat",
        "miopen/db/gfx942130.db.txt",
        "miopen/db/gfx90a6e.HIP.fdb.txt",
        "miopen/db/gfx1030_36.db.txt",
        "notes/gfx1200.txt",
        "runtime/oclc_isa_version_10-3-generic.bc",
        "runtime/oclc_isa_version_90c.bc",
    ];
    let scan = scan(&paths.map(|path| (path, vec![1])));
    let expected = [
        "lib/hipblaslt/library: gfx942 gfx1151",
        "lib/rocblas/library: gfx90a gfx90a:xnack- gfx1100",
        "miopen/db: gfx90a gfx942 gfx1030",
        "runtime: gfx90c gfx10-3-generic",
    ];
    assert_eq!(listing(&scan), expected);
    assert_eq!(statuses(&scan, "gfx1151"), [Present, Absent, Unknown, Absent]);
    assert_eq!(statuses(&scan, "gfx90a:xnack+")[1], Absent);
}

#[test]
fn an_emptied_library_takes_its_targets_from_the_kpack_archives() {
    let scan = scan(&[
        ("lib/libblas.so", kpack_library("stage/lib/libblas.so")),
        ("lib/libfft.so", kpack_library("stage/lib/libfft.so")),
        (".kpack/blas_gfx1151.kpack", kpack("gfx1151", "stage/lib/libblas.so")),
        (".kpack/blas_gfx942.kpack", kpack("gfx942", "stage/lib/libblas.so")),
    ]);
    let expected =
        [".kpack/blas_*.kpack: gfx942 gfx1151", "lib/libblas.so: gfx942 gfx1151", "lib/libfft.so: "];
    assert_eq!(listing(&scan), expected);
    assert_eq!(statuses(&scan, "gfx1151"), [Present, Present, Unknown]);
    assert_eq!(statuses(&scan, "gfx1030"), [Absent, Absent, Unknown]);
}

#[test]
fn a_stated_feature_must_match() {
    let scan = scan(&[(
        "a.so",
        fat_library(&[bundle(&["gfx90a:xnack-", "gfx942:xnack+", "gfx942:xnack-", "gfx908"])]),
    )]);
    for (target, status, note) in [
        ("gfx90a:sramecc+:xnack-", Present, None),
        ("gfx90a:xnack+", Absent, Some("only gfx90a:xnack-")),
        ("gfx90a", Present, Some("only as gfx90a:xnack-")),
        ("gfx942", Present, None),
        ("gfx908:xnack+", Present, None),
    ] {
        let library = &support(&scan, target).libraries[0];
        assert_eq!((library.status, library.note.as_deref()), (status, note), "{target}");
    }
}

#[test]
fn generic_code_and_partial_code_are_told_apart_from_the_rest() {
    let scan = scan(&[
        ("a.so", fat_library(&[bundle(&["gfx11-generic", "gfx9-generic"])])),
        ("b.so", fat_library(&[bundle(&["amdgcnspirv"])])),
        ("c.so", fat_library(&[bundle(&["gfx1151", "gfx942"]), bundle(&["gfx942"])])),
        ("d.so", library(&[(".hip_fatbin", &[0; 100])])),
    ]);
    assert_eq!(statuses(&scan, "gfx1151"), [GenericOnly, GenericOnly, Present, Unknown]);
    assert_eq!(support(&scan, "gfx1151").libraries[2].note.as_deref(), Some("only in 1 of 2 bundles"));
    assert_eq!(statuses(&scan, "gfx908"), [Absent, GenericOnly, Absent, Unknown]);
    assert_eq!(statuses(&scan, "gfx1159"), [Unknown, GenericOnly, Absent, Unknown]);
}

#[test]
fn an_override_must_suit_every_library() {
    let scan = scan(&[
        ("a.so", fat_library(&[bundle(&["gfx900:xnack-", "gfx1030", "gfx1100", "gfx1102"])])),
        ("b.so", fat_library(&[bundle(&["gfx900", "gfx1030", "gfx1102", "gfx1103"])])),
    ]);
    let summary = "gfx1031: 2 absent; HSA_OVERRIDE_GFX_VERSION=10.3.0 would find the missing code";
    assert_eq!(support(&scan, "gfx1031").to_string(), summary);
    assert_eq!(support(&scan, "gfx1103").libraries[0].overrides, ["11.0.0", "11.0.2"]);
    assert_eq!(support(&scan, "gfx1103").overrides, ["11.0.2"]);
    assert_eq!(support(&scan, "gfx90c:xnack-").overrides, ["9.0.0"]);
    for target in ["gfx90c:xnack+", "gfx1030", "gfx908", "gfx1201"] {
        assert!(support(&scan, target).overrides.is_empty(), "{target}");
    }
}

#[test]
fn a_damaged_file_is_an_error_alone_and_unknown_in_an_archive() {
    let plain = bundle(&["gfx942"]);
    let cut = |bytes: Vec<u8>| bytes[..bytes.len() - 9].to_vec();
    let bomb = compressed(3, ZSTD, &[plain.clone(), vec![0; 1 << 20]].concat());
    for (file, reason) in [
        (cut(fat_library(std::slice::from_ref(&plain))), "truncated: the ELF section table"),
        (with(library(&[(".text", &[])]), 64 + 6 + 64 + 32, 1 << 20), "truncated: an ELF section"),
        (cut(code_object(0x36)), "truncated: the ELF header"),
        (fat_library(&[cut(plain.clone())]), "truncated: a bundle"),
        (fat_library(&[plain.clone(), vec![7; 10_000]]), "are no bundle"),
        (cut(plain.clone()), "truncated: a bundle"),
        (cut(compressed(1, ZSTD, &plain)), "truncated"),
        (cut(compressed(1, ZLIB, &[plain.clone(), vec![0; 1 << 20]].concat())), "truncated"),
        (cut(compressed(2, ZSTD, &plain)), "truncated: a compressed bundle"),
        (cut(kpack("gfx942", "a.so")), "truncated or damaged"),
        (with(kpack("gfx942", "a.so"), 8, 1 << 40), "truncated: the kpack table"),
        (with(plain.clone(), 24, u64::MAX), "oversized: a bundle claims"),
        (with(bomb.clone(), 16, 1 << 40), "unpacks to 1.00 TiB, and the limit is 16.00 GiB"),
        (with(bomb, 16, 1000), "more than its stated 1000 bytes"),
        (compressed(4, ZSTD, &plain), "unknown version 4"),
        (code_object(0xfe), "mach = 0xfe"),
    ] {
        let error = scan_file(&file).unwrap_err().message;
        assert!(error.contains(reason), "{reason}: {error}");
        let files = [("bad.so", file), ("good.so", plain.clone())];
        for scan in [scan(&files), scan_file(&wheel(&files)).unwrap()] {
            assert_eq!(statuses(&scan, "gfx942"), [Unknown, Present], "{reason}");
            assert!(scan.libraries[0].unknown.as_ref().unwrap().contains(reason), "{reason}");
        }
    }
}

#[test]
fn a_wheel_member_that_outgrows_its_stated_size_is_unknown() {
    let mut wheel = wheel(&[("a.so", [code_object(0x36), vec![0; 1 << 20]].concat())]);
    let directory = memchr::memmem::rfind(&wheel, b"PK\x01\x02").unwrap();
    for size_field in [22, directory + 24] {
        wheel[size_field..size_field + 4].copy_from_slice(&200u32.to_le_bytes());
    }
    assert_eq!(statuses(&scan_file(&wheel).unwrap(), "gfx1030"), [Unknown]);
}

#[test]
fn a_tar_stream_that_ends_early_is_an_error() {
    let whole = tar(&[("a.so", bundle(&["gfx942"])), ("b.txt", vec![1; 600])]);
    let table = Targets::builtin();
    for length in [0, 100, 512, 600, 1024, 1700, 2560] {
        assert!(scan_tar(&whole[..length], &table).is_err(), "{length}");
    }
    let packed = zstd::encode_all(whole.as_slice(), 1).unwrap();
    assert_eq!(listing(&scan_tar(packed.as_slice(), &table).unwrap()), ["a.so: gfx942"]);
}

#[test]
fn endless_tar_entries_are_refused_unread() {
    let endless = |kind, size| {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_size(size);
        header.set_cksum();
        scan_tar(header.as_bytes().chain(io::repeat(b'a')), &Targets::builtin()).unwrap_err().to_string()
    };
    assert!(endless(tar::EntryType::GNULongName, 1 << 32).contains("oversized: a tar header"));
    assert!(endless(tar::EntryType::Regular, 1 << 50).contains("limit is 512.00 GiB"));
}

#[test]
fn a_saved_image_is_not_mistaken_for_one_with_no_code() {
    let saved = tar(&[("blobs/sha256/0123", tar(&[("a.so", bundle(&["gfx942"]))]))]);
    assert!(scan_file(&saved).unwrap_err().message.contains("docker export"));
}
