//! Building the test double of the ROCm and CUDA libraries, and running its self-test.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::support::Outcome;

/// The value of `ROCM_PATH` that loads the double. `tests/double/README.md` lists the variables that configure it.
pub static ROCM_PATH: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("double");
    make(&folder, "all");
    folder
});

/// The value of `CUDA_PATH` that loads the double's CUDA face.
pub static CUDA_PATH: LazyLock<PathBuf> = LazyLock::new(|| ROCM_PATH.join("cuda"));

fn make(folder: &Path, target: &str) -> Outcome {
    // Tests may be separate processes, and one build serves them all.
    let lock = File::create(folder.with_extension(format!("{target}.lock"))).unwrap();
    lock.lock().unwrap();
    let mut make = Command::new("make");
    make.args(["-j2", target]).arg(format!("OUT={}", folder.display()));
    Outcome::of(make.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/double"))).exits(0)
}

#[test]
fn each_rejection_and_fault_of_the_double_fires() {
    let report = make(&ROCM_PATH, "check").stdout;
    assert!(report.contains("ok     a leak\n"), "{report}");
}
