//! `AMDGPU.versioninfo()`, in its table and list forms, and Julia's `versioninfo()`.

use super::claims::{Claims, Subject, Trust};
use super::paste::Paste;

pub fn read(paste: &Paste, claims: &mut Claims) {
    for line in paste.statements() {
        let text = line.text.as_str();
        claims.capture(
            Subject::Context("julia"),
            regex!(r"\bJulia (?:Version |v)?(1\.\d+(?:\.\d+)?)"),
            Trust::Printed,
            line,
        );
        let hip = regex!(r"^(?:[│|] *\+ *[│|] *HIP *[│|] *|\[\+\] HIP Runtime v)(\d+(?:\.\d+)+)");
        claims.capture(Subject::Context("hip"), hip, Trust::Printed, line);
        let folder = regex!(r"^(?:[│|] *\+ *[│|].*|@ )/opt/rocm-(\d+\.\d+\.\d+)/lib/libamdhip64");
        claims.capture(Subject::Rocm, folder, Trust::Implied, line);
        if regex!(r"^[│|] *\d+ *[│|].*[│|] *gfx\w+|HIPDevice\(|^- GPU: .*\(gfx\w+\)$").is_match(text) {
            claims.gpus(&text.replace('=', " "), Trust::Printed, line);
        }
    }
}
