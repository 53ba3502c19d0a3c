//! Loading a vendor's shared libraries.

use std::collections::BTreeMap;
use std::error::Error;
use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use itertools::Itertools;
use libloading::Library;

use super::search::{Place, Search};
use super::{Function, python};
use crate::backend::Failure;
use crate::backend::gpu::Vendor;

static LOADED: Mutex<Loaded> = Mutex::new(Loaded { libraries: BTreeMap::new(), rocm_folder: None });

/// What this process has loaded.
struct Loaded {
    /// By the file names that were asked for.
    libraries: BTreeMap<Vec<String>, &'static Library>,
    /// The folder of the first ROCm library, which is the HIP runtime. It decides where the others come from.
    rocm_folder: Option<PathBuf>,
}

/// One library's file names.
#[derive(Clone, Copy)]
pub struct Files {
    pub stem: &'static str,
    /// The major versions that the bindings fit, newest first.
    pub versions: &'static [u32],
    /// A variable that names a folder to try first, for a library that people build themselves.
    pub own_folder: Option<&'static str>,
}

impl Files {
    pub const fn new(stem: &'static str, versions: &'static [u32]) -> Self {
        Self { stem, versions, own_folder: None }
    }

    /// Whether the library comes with NVIDIA's driver, and so never from pip or conda.
    pub(super) fn is_driver(&self) -> bool {
        self.stem == "libcuda"
    }

    fn names(&self, newest: Option<u32>) -> Result<Vec<String>, Failure> {
        let newest = newest.unwrap_or(u32::MAX);
        let usable = self.versions.iter().filter(|version| **version <= newest);
        let names = usable.map(|version| format!("{}.so.{version}", self.stem)).collect_vec();
        if names.is_empty() {
            let (stem, needed) = (self.stem, self.versions.iter().join(" or "));
            return Err(Failure::error(format!("the driver is for version {newest}, and {stem} must be {needed}")));
        }
        Ok(names)
    }
}

/// Loads a library, or returns it if it is loaded. It stays for good, because these keep threads and exit handlers.
pub fn load(vendor: Vendor, files: &Files, newest: Option<u32>) -> Result<&'static Library, Failure> {
    load_first(vendor, files, files.names(newest)?)
}

/// Loads a library that another will ask the system's loader for, from wherever that other one may have come.
pub fn preload(vendor: Vendor, name: String) -> Result<(), Failure> {
    load_first(vendor, &Files::new("", &[]), vec![name]).map(drop)
}

fn load_first(vendor: Vendor, files: &Files, names: Vec<String>) -> Result<&'static Library, Failure> {
    let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(library) = loaded.libraries.get(&names) {
        return Ok(library);
    }
    let search = Search::new(vendor, files, loaded.rocm_folder.as_deref());
    let mut first_stub = None;
    for place in &search.places {
        let mut candidates = names.clone();
        // PyTorch's copies of the ROCm libraries have no version in their names, so its version of HIP stands in.
        if let (Vendor::Rocm, Place::Folder(folder)) = (vendor, place)
            && let Some(hip) = python::hip_version_of_torch(folder)
            && (loaded.rocm_folder.is_some() || files.versions.contains(&hip))
        {
            candidates.push(format!("{}.so", files.stem));
        }
        for name in &candidates {
            match open(place, name)? {
                Opened::Absent => {}
                Opened::Stub(path) => {
                    log::debug!("passing over {}, which is a stub", path.display());
                    first_stub.get_or_insert(path);
                }
                Opened::Library(library, path) => {
                    log::info!("loaded {}", path.canonicalize().as_ref().unwrap_or(&path).display());
                    if vendor == Vendor::Rocm && loaded.rocm_folder.is_none() && !matches!(place, Place::Override(_)) {
                        loaded.rocm_folder = path.parent().map(Path::to_owned);
                    }
                    let library = Box::leak(Box::new(library));
                    loaded.libraries.insert(names, library);
                    return Ok(library);
                }
            }
        }
    }
    let mut message = search.not_found(&names);
    if let Some(stub) = first_stub {
        message += &format!(" ({} is only a stub to link against)", stub.display());
    }
    Err(Failure::error(message))
}

/// The outcome of looking for one file in one place.
enum Opened {
    Absent,
    Stub(PathBuf),
    /// With the path under which it was found.
    Library(Library, PathBuf),
}

/// Fails if the file is there but does not load.
fn open(place: &Place, name: &str) -> Result<Opened, Failure> {
    let (path, expected) = match place {
        Place::Folder(folder) | Place::Override(folder) => {
            let path = folder.join(name);
            log::debug!("trying {}", path.display());
            if !path.exists() {
                return Ok(Opened::Absent);
            }
            (path.clone(), Some(path))
        }
        Place::System => {
            log::debug!("trying {name} on the system's library path");
            let listed = python::folders_in("LD_LIBRARY_PATH");
            (PathBuf::from(name), listed.iter().map(|folder| folder.join(name)).find(|path| path.exists()))
        }
    };
    if let Some(stub) = expected.filter(|path| is_stub(path)) {
        return Ok(Opened::Stub(stub));
    }
    // SAFETY: the vendor's initialisers ask nothing of the caller.
    match unsafe { Library::new(&path) } {
        Ok(library) => {
            let (library, found) = with_path(library);
            let found = found.unwrap_or(path);
            // The system's cache can lead to a stub too. Dropping it unloads it.
            Ok(if is_stub(&found) { Opened::Stub(found) } else { Opened::Library(library, found) })
        }
        Err(error) => {
            let reason = error.source().map_or_else(|| error.to_string(), ToString::to_string);
            if matches!(place, Place::System) && reason.starts_with(&format!("{name}: cannot open")) {
                return Ok(Opened::Absent);
            }
            Err(Failure::error(format!("{} is there but does not load: {reason}", path.display())))
        }
    }
}

/// Whether a file is, or links to, one of the libraries in NVIDIA's `stubs` folders, whose functions all fail.
fn is_stub(path: &Path) -> bool {
    let is_in_stubs = |path: &Path| path.parent().is_some_and(|folder| folder.ends_with("stubs"));
    path.canonicalize().is_ok_and(|real| is_in_stubs(&real))
}

/// The library, with the path from which the system's loader took it.
fn with_path(library: Library) -> (Library, Option<PathBuf>) {
    /// The start of `struct link_map` in link.h.
    #[repr(C)]
    struct LinkMap {
        _base: usize,
        name: *const c_char,
    }

    let handle = libloading::os::unix::Library::from(library).into_raw();
    let mut map: *const LinkMap = std::ptr::null();
    // SAFETY: the handle is dlopen's, and is given back to one owner. This request writes a pointer to the library's
    // link map, whose name is a C string; both live as long as the library.
    unsafe {
        let is_known = libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut map).cast()) == 0;
        let path = is_known.then(|| OsStr::from_bytes(CStr::from_ptr((*map).name).to_bytes()).into());
        (libloading::os::unix::Library::from_raw(handle).into(), path)
    }
}

/// # Safety
/// `F` is the type of the function called `name`.
pub unsafe fn find<F: Copy>(library: &'static Library, name: &'static str) -> Function<F> {
    // SAFETY: the caller's promise; the library is never unloaded, so the pointer stays good.
    Function { name, pointer: unsafe { library.get::<F>(name) }.ok().map(|symbol| *symbol) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_toolkit_newer_than_the_driver_is_passed_over() {
        let files = Files::new("libnvrtc", &[13, 12]);
        for newest in [None, Some(13), Some(14)] {
            assert_eq!(files.names(newest).unwrap(), ["libnvrtc.so.13", "libnvrtc.so.12"]);
        }
        assert_eq!(files.names(Some(12)).unwrap(), ["libnvrtc.so.12"]);
        assert!(files.names(Some(11)).unwrap_err().message.contains("the driver is for version 11"));
    }
}
