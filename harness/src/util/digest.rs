//! Short, stable names for values.

/// The first `digits` hex digits of the SHA-256 of a value's JSON.
pub fn digest(value: &impl serde::Serialize, digits: usize) -> String {
    let json = serde_json::to_vec(value).expect("plain data serialises");
    let mut hex = sha256_hex(&json);
    hex.truncate(digits);
    hex
}

pub fn sha256_hex(bytes: &[u8]) -> String {
    use sha2::Digest;
    let nibbles = sha2::Sha256::digest(bytes).into_iter().flat_map(|byte| [byte >> 4, byte & 15]);
    nibbles.map(|nibble| char::from(b"0123456789abcdef"[usize::from(nibble)])).collect()
}

pub fn sha256_of_file(path: &std::path::Path) -> std::io::Result<String> {
    use sha2::Digest;
    use std::io::Read;
    let (mut file, mut hasher, mut buffer) =
        (std::fs::File::open(path)?, sha2::Sha256::new(), vec![0; 1 << 20]);
    while let count @ 1.. = file.read(&mut buffer)? {
        hasher.update(&buffer[..count]);
    }
    Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
}
