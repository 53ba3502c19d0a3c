//! The folders in which pip and conda put GPU libraries, found without running Python.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::backend::gpu::Vendor;

/// The package of AMD's rocm-sdk wheels that holds the HIP runtime and hiprtc.
const ROCM_SDK_CORE: &str = "_rocm_sdk_core";
/// How the packages with the other libraries begin. A GPU family may follow, as in `_gfx120X_all`.
const ROCM_SDK_LIBRARIES: &str = "_rocm_sdk_libraries";
const TORCH_LIBRARIES: &str = "torch/lib";

/// A Python or conda environment.
pub struct Environment {
    /// Its prefix, or the entry of `PYTHONPATH`.
    pub root: PathBuf,
    is_conda: bool,
    /// Its `site-packages` and `dist-packages`.
    package_folders: Vec<PathBuf>,
}

impl Environment {
    fn at_prefix(root: PathBuf) -> Self {
        let mut package_folders = Vec::new();
        for lib in ["lib", "lib64"] {
            let pythons = subfolders(&root.join(lib), "python3");
            for python in pythons.into_iter().sorted_by_key(|python| Reverse(minor_version(python))) {
                package_folders.extend([python.join("site-packages"), python.join("dist-packages")]);
            }
        }
        Self { is_conda: root.join("conda-meta").is_dir(), root, package_folders }
    }

    /// Those of its folders that exist and may hold a vendor's libraries.
    pub fn library_folders(&self, vendor: Vendor) -> Vec<PathBuf> {
        let mut folders = Vec::new();
        if self.is_conda {
            folders.push(self.root.join("lib"));
            folders.extend(subfolders(&self.root.join("targets"), "").iter().map(|target| target.join("lib")));
        }
        for packages in &self.package_folders {
            match vendor {
                Vendor::Rocm => folders.push(packages.join(ROCM_SDK_CORE).join("lib")),
                // CUDA 12 has a folder for each library, and CUDA 13 has `cu13` for all but NCCL.
                Vendor::Cuda => {
                    folders.extend(subfolders(&packages.join("nvidia"), "").iter().map(|name| name.join("lib")))
                }
            }
            folders.push(packages.join(TORCH_LIBRARIES));
        }
        folders.retain(|folder| folder.is_dir());
        folders
    }
}

/// The environments to search, the ones that the user has activated first.
pub fn environments() -> Vec<Environment> {
    let mut found = Vec::new();
    found.extend(folder_in("VIRTUAL_ENV").map(Environment::at_prefix));
    if let Some(prefix) = folder_in("CONDA_PREFIX") {
        found.push(Environment { is_conda: true, ..Environment::at_prefix(prefix) });
    }
    for folder in folders_in("PYTHONPATH") {
        found.push(Environment { package_folders: vec![folder.clone()], root: folder, is_conda: false });
    }
    found.extend(prefixes_of_python().into_iter().map(Environment::at_prefix));
    found.extend(folder_in("HOME").map(|home| Environment::at_prefix(home.join(".local"))));
    found.extend(["/usr/local", "/usr"].map(|prefix| Environment::at_prefix(prefix.into())));
    found.into_iter().filter(|found| found.root.is_dir()).unique_by(|found| found.root.canonicalize().ok()).collect()
}

/// The prefix of the `python3` on `PATH`, which for a virtual environment is a link, and then that of its target.
fn prefixes_of_python() -> Vec<PathBuf> {
    let Some(python) = folders_in("PATH").iter().map(|bin| bin.join("python3")).find(|python| python.is_file()) else {
        return Vec::new();
    };
    if let Some(prefix) = prefix_behind_pyenv(&python) {
        return vec![prefix];
    }
    let target = python.canonicalize().ok();
    // `/bin` is a link to `/usr/bin`, and so has the prefix `/usr`.
    let prefix = |python: PathBuf| Some(python.parent()?.canonicalize().ok()?.parent()?.to_owned());
    [python].into_iter().chain(target).filter_map(prefix).collect()
}

/// The prefix of the Python that pyenv has selected, if `python` is one of its shims.
fn prefix_behind_pyenv(python: &Path) -> Option<PathBuf> {
    let root = python.parent().filter(|folder| folder.ends_with("shims"))?.parent()?;
    let selected = std::env::var("PYENV_VERSION").or_else(|_| std::fs::read_to_string(root.join("version"))).ok()?;
    Some(root.join("versions").join(selected.split([':', '\n']).next()?.trim()))
}

/// The further library folders of the installation, if `folder` is the core of AMD's rocm-sdk wheels.
pub fn rocm_sdk_libraries(folder: &Path) -> Vec<PathBuf> {
    let core = folder.parent().filter(|package| package.ends_with(ROCM_SDK_CORE));
    let Some(packages) = core.and_then(Path::parent) else { return Vec::new() };
    subfolders(packages, ROCM_SDK_LIBRARIES).iter().map(|package| package.join("lib")).collect()
}

/// The major version of HIP, if `folder` holds the libraries of a PyTorch for ROCm.
pub fn hip_version_of_torch(folder: &Path) -> Option<u32> {
    if !folder.ends_with(TORCH_LIBRARIES) {
        return None;
    }
    // The line is `hip = '6.4.43482'` or `hip: Optional[str] = '6.4.43482'`, and other builds have `None`.
    let text = std::fs::read_to_string(folder.with_file_name("version.py")).ok()?;
    let line = text.lines().find(|line| line.split([' ', ':', '=']).next() == Some("hip"))?;
    line.split(['\'', '"']).nth(1)?.split('.').next()?.parse().ok()
}

/// The folder that a variable names.
pub fn folder_in(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// The folders that a variable such as `PATH` lists. An empty entry is not taken for the current folder.
pub fn folders_in(variable: &str) -> Vec<PathBuf> {
    let list = std::env::var_os(variable).unwrap_or_default();
    std::env::split_paths(&list).filter(|folder| !folder.as_os_str().is_empty()).collect()
}

/// The entries of a folder whose names begin with `start`, sorted.
fn subfolders(folder: &Path, start: &str) -> Vec<PathBuf> {
    let Ok(entries) = std::fs::read_dir(folder) else { return Vec::new() };
    let matching = entries.flatten().filter(|entry| entry.file_name().to_string_lossy().starts_with(start));
    matching.map(|entry| entry.path()).sorted().collect()
}

/// 12 for `lib/python3.12`.
fn minor_version(python: &Path) -> Option<u32> {
    python.extension()?.to_str()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuda_libraries_are_in_condas_folders_and_in_each_wheels() {
        let root = tempfile::tempdir().unwrap();
        let site = "lib/python3.12/site-packages";
        let wheels = ["nvidia/cu13/lib", "nvidia/cublas/lib", "nvidia/cuda_nvrtc/lib", "nvidia/nccl/lib", "torch/lib"];
        let wheels = wheels.map(|folder| root.path().join(site).join(folder));
        let of_conda = ["lib", "targets/x86_64-linux/lib"].map(|folder| root.path().join(folder));
        let others = [of_conda[1].join("stubs"), root.path().join(site).join("nvidia/cuda_cccl/include")];
        for folder in wheels.iter().chain(&others) {
            std::fs::create_dir_all(folder).unwrap();
        }
        let folders = || Environment::at_prefix(root.path().into()).library_folders(Vendor::Cuda);
        assert_eq!(folders(), wheels);
        std::fs::create_dir(root.path().join("conda-meta")).unwrap();
        assert_eq!(folders(), [&of_conda[..], &wheels].concat());
    }
}
