//! `rocminfo`, whole or through grep, with or without its indentation.

use super::claims::{Claims, Subject, Trust};
use super::paste::Paste;

pub fn read(paste: &Paste, claims: &mut Claims) {
    let mut agent_is_gpu = false;
    for line in paste.statements() {
        claims.capture(
            Subject::Driver,
            regex!(r"ROCk module version (\d+(?:\.\d+)+) is"),
            Trust::Printed,
            line,
        );
        if let Some(name) = regex!(r"^Name:\s+(.*)").captures(&line.text) {
            agent_is_gpu = regex!(r"^(?:amdgcn-amd-amdhsa--)?gfx").is_match(&name[1]);
            if agent_is_gpu {
                claims.gpus(&name[1], Trust::Printed, line);
            }
        } else if let Some(product) = line.text.strip_prefix("Marketing Name:").filter(|_| agent_is_gpu) {
            claims.gpus(product, Trust::Printed, line);
        }
    }
}
