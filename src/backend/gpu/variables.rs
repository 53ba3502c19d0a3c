//! The variables that steer the vendors' libraries: which a run records, and which the user has set.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::{RANKS_PER_GPU, Vendor};

const RECORDED_PREFIXES: [&str; 9] = ["NCCL", "RCCL", "HSA", "HIP", "HIPBLASLT", "CUDA", "ROCR", "ROC", "GPU"];
const SECRET_WORDS: [&str; 7] = ["TOKEN", "SECRET", "PASSWORD", "PASSWD", "KEY", "CREDENTIAL", "CREDENTIALS"];

/// The environment variables that steer the vendors' libraries.
pub fn variables() -> BTreeMap<String, String> {
    crate::os::environment().filter(|(name, _)| is_recorded(name)).collect()
}

fn is_recorded(name: &str) -> bool {
    let steers = name.split_once('_').is_some_and(|(prefix, _)| RECORDED_PREFIXES.contains(&prefix));
    (steers || name == RANKS_PER_GPU) && !is_secret(name)
}

/// Whether a variable's name suggests that its value must never be written down.
pub fn is_secret(name: &str) -> bool {
    name.split('_').any(|word| SECRET_WORDS.contains(&word))
}

/// Whether one of RCCL's or NCCL's variables is set, in the environment or in the library's own files. The environment
/// overrules those files, so a variable of ours would overrule a user's line there.
pub fn is_set_by_user(name: &str, vendor: Vendor) -> bool {
    let file = vendor.pick("rccl.conf", "nccl.conf");
    let chosen = std::env::var_os("NCCL_CONF_FILE").filter(|path| !path.is_empty()).map(PathBuf::from);
    let own = chosen.or_else(|| Some(std::env::home_dir()?.join(format!(".{file}"))));
    let files = own.into_iter().chain([PathBuf::from("/etc").join(file)]);
    // As the library reads it: a line with a space or a byte order mark around the name sets nothing.
    let start = format!("{name}=");
    let sets_it = |file: Vec<u8>| file.split(|byte| *byte == b'\n').any(|line| line.starts_with(start.as_bytes()));
    std::env::var_os(name).is_some() || files.filter_map(|path| std::fs::read(path).ok()).any(sets_it)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_are_recorded_and_secrets_are_not() {
        assert!(["NCCL_PROTO", "NCCL_IB_PKEY", "HSA_ENABLE_SDMA", "GPU_MAX_HW_QUEUES"].into_iter().all(is_recorded));
        assert!(!["NCCL_AUTH_TOKEN", "CUDA_API_KEY", "HIPSTER_MODE", "HOME"].into_iter().any(is_recorded));
    }
}
