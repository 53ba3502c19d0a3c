//! Where a vendor's libraries are looked for, and in which order.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::loader::Files;
use super::python::{self, folder_in, folders_in};
use crate::backend::gpu::Vendor;

/// An error names this many Python environments at most.
const MAX_ENVIRONMENTS_NAMED: usize = 4;
/// Where distributions and WSL put NVIDIA's driver.
const DRIVER_FOLDERS: [&str; 5] =
    ["/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib64", "/usr/lib", "/usr/lib/wsl/lib"];

/// One place to look for a library.
pub enum Place {
    /// The folder that the user named for this one library.
    Override(PathBuf),
    Folder(PathBuf),
    /// Wherever the system's loader finds it.
    System,
}

/// The places to look for one library, in order.
pub struct Search {
    pub places: Vec<Place>,
    /// The places in words, with fewer paths.
    described: Vec<String>,
    /// What to do if it is in none of them.
    advice: String,
}

impl Search {
    /// `rocm_folder` is where this process's HIP runtime came from, once it has one.
    pub fn new(vendor: Vendor, files: &Files, rocm_folder: Option<&Path>) -> Self {
        let variable = vendor.path_variable();
        let advice = format!("set {variable} to the folder whose lib/ holds it");
        let mut search = Self { places: Vec::new(), described: Vec::new(), advice };
        if let Some(folder) = files.own_folder.and_then(folder_in) {
            search.described.push(folder.display().to_string());
            search.places.push(Place::Override(folder));
        }
        let root = folder_in(variable);
        if let Some(root) = &root {
            search.add_folders([root.join("lib"), root.join("lib64")]);
        }
        match (vendor, rocm_folder) {
            // Libraries of two ROCm installations would bring two runtimes into the process, so one stands alone.
            (Vendor::Rocm, _) if root.is_some() => {}
            (Vendor::Rocm, Some(folder)) => {
                search.add_folders([folder.to_owned()]);
                search.add_folders(python::rocm_sdk_libraries(folder));
                search.advice = format!(
                    "it must come from the same installation as the HIP runtime, so install it there or set {variable} \
                     to a complete one"
                );
            }
            (Vendor::Rocm, None) => {
                search.add_folders(["/opt/rocm/lib".into()]);
                search.add_system();
                search.add_environments(vendor);
            }
            // Packages have only a stub of the driver. The folders after the system's path matter where a stub hides it.
            (Vendor::Cuda, _) if files.is_driver() => {
                search.add_system();
                let folders = folders_in("LD_LIBRARY_PATH").into_iter().chain(DRIVER_FOLDERS.map(PathBuf::from));
                search.places.extend(folders.map(Place::Folder));
                search.advice = "it comes with NVIDIA's driver".to_owned();
            }
            // NCCL is installed apart from the toolkit, so the search goes on after `CUDA_PATH`.
            (Vendor::Cuda, _) => {
                search.add_system();
                if root.is_none() {
                    search.add_folders(["/usr/local/cuda/lib64".into()]);
                }
                search.add_environments(vendor);
            }
        }
        search
    }

    fn add_folders(&mut self, folders: impl IntoIterator<Item = PathBuf>) {
        for folder in folders {
            self.described.push(folder.display().to_string());
            self.places.push(Place::Folder(folder));
        }
    }

    fn add_system(&mut self) {
        self.described.push("the system's library path".to_owned());
        self.places.push(Place::System);
    }

    fn add_environments(&mut self, vendor: Vendor) {
        let environments = python::environments();
        for environment in &environments {
            log::debug!("searching the packages under {}", environment.root.display());
            self.places.extend(environment.library_folders(vendor).into_iter().map(Place::Folder));
        }
        let mut roots = environments.iter().take(MAX_ENVIRONMENTS_NAMED).map(|found| found.root.display()).join(", ");
        if environments.len() > MAX_ENVIRONMENTS_NAMED {
            roots += &format!(" and {} more", environments.len() - MAX_ENVIRONMENTS_NAMED);
        }
        self.described.push(format!("the pip and conda packages under {roots}"));
    }

    /// The message for a library that is in none of the places.
    pub fn not_found(&self, names: &[String]) -> String {
        format!("{} was not found in {}; {}", names.join(" or "), self.described.join(", or in "), self.advice)
    }
}
