//! End-to-end tests: each runs the built command as a user would.

mod acceptance;
mod browser;
mod compute;
mod doctor;
pub mod double;
mod gpu;
mod gpu_checks;
mod gpu_cuda;
mod gpu_faults;
mod gpu_gemm;
mod gpu_libraries;
mod gpu_recovery;
mod gpu_rocm_7_2;
mod import;
mod manual;
mod monitor;
mod recovery;
mod report;
mod roofline;
mod run;
mod stored;
pub mod support;
mod survival;
mod sweep;
pub mod sysroot;
mod topo;
mod topo_corpus;
