//! Which of the environment a run records.

use std::collections::BTreeMap;

use super::RANKS_PER_GPU;

const RECORDED_PREFIXES: [&str; 9] = ["NCCL", "RCCL", "HSA", "HIP", "HIPBLASLT", "CUDA", "ROCR", "ROC", "GPU"];
const SECRET_WORDS: [&str; 7] = ["TOKEN", "SECRET", "PASSWORD", "PASSWD", "KEY", "CREDENTIAL", "CREDENTIALS"];

/// The environment variables that steer the vendors' libraries.
pub fn variables() -> BTreeMap<String, String> {
    crate::os::environment().filter(|(name, _)| is_recorded(name)).collect()
}

fn is_recorded(name: &str) -> bool {
    let steers = name.split_once('_').is_some_and(|(prefix, _)| RECORDED_PREFIXES.contains(&prefix));
    (steers || name == RANKS_PER_GPU) && !name.split('_').any(|word| SECRET_WORDS.contains(&word))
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
