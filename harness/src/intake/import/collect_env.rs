//! `python -m torch.utils.collect_env`, and vLLM's variant of it. Its package lines are a listing.

use super::claims::{Claims, Subject, Trust};
use super::paste::Paste;

pub fn read(paste: &Paste, claims: &mut Claims) {
    let mut in_gpu_list = false;
    for line in paste.statements() {
        let Some((key, value)) = line.text.split_once(':') else {
            if in_gpu_list {
                claims.gpus(&line.text, Trust::Printed, line);
            }
            in_gpu_list &= line.text.contains("gfx");
            continue;
        };
        let word = value.split_whitespace().next().unwrap_or_default();
        in_gpu_list =
            key.trim() == "GPU models and configuration" || (in_gpu_list && key.starts_with("GPU "));
        match key.trim() {
            _ if in_gpu_list => claims.gpus(value, Trust::Printed, line),
            "PyTorch version" => claims.package("torch", word, Trust::Printed, line),
            "Python version" => {
                claims.capture(Subject::Python, regex!(r": *(3\.\d+\.\d+) [(|]"), Trust::Printed, line)
            }
            "Python platform" => {
                claims.capture(
                    Subject::Context("kernel"),
                    regex!(r"Linux-(\S+?)-x86_64"),
                    Trust::Printed,
                    line,
                );
            }
            // The wheel's own ROCm, which says nothing of the one installed.
            "ROCM used to build PyTorch" | "HIP runtime version" => {
                claims.capture(Subject::Context("hip"), regex!(r": *(\d+(?:\.\d+)+)"), Trust::Printed, line);
            }
            _ => {}
        }
    }
}
