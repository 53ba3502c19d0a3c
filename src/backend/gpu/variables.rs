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

/// What RCCL's or NCCL's own files set, and the environment does not overrule.
pub fn variables_in_files(vendor: Vendor) -> BTreeMap<String, String> {
    let file = vendor.pick("rccl.conf", "nccl.conf");
    let chosen = std::env::var_os("NCCL_CONF_FILE").filter(|path| !path.is_empty()).map(PathBuf::from);
    let own = chosen.or_else(|| Some(std::env::home_dir()?.join(format!(".{file}"))));
    let mut variables = BTreeMap::new();
    for bytes in own.into_iter().chain([PathBuf::from("/etc").join(file)]).filter_map(|path| std::fs::read(path).ok()) {
        // As the library reads them: the first line for a name counts, and nothing around the name is trimmed.
        for (name, value) in String::from_utf8_lossy(&bytes).lines().filter_map(|line| line.split_once('=')) {
            if is_recorded(name) && std::env::var_os(name).is_none() {
                variables.entry(name.to_owned()).or_insert(value.to_owned());
            }
        }
    }
    variables
}

/// Whether one of RCCL's or NCCL's variables is set, in the environment or in the library's own files. The environment
/// overrules those files, so a variable of ours would overrule a user's line there.
pub fn is_set_by_user(name: &str, vendor: Vendor) -> bool {
    std::env::var_os(name).is_some() || variables_in_files(vendor).contains_key(name)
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
