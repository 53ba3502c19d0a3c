//! Changing one of the library's settings while it runs, through MPI's tool interface.

use std::collections::BTreeMap;
use std::ffi::{CString, c_int};
use std::sync::{LazyLock, Mutex, PoisonError};

use mpi::ffi;

/// Sets an integer control variable, and says whether it then has that value. `None` puts back the value that the
/// library's own configuration gave it, which need not be the library's built-in default.
pub fn set_control_variable(name: &'static str, value: Option<c_int>) -> bool {
    static CONFIGURED: Mutex<BTreeMap<&str, c_int>> = Mutex::new(BTreeMap::new());
    let mut configured = CONFIGURED.lock().unwrap_or_else(PoisonError::into_inner);
    let Some(value) = value.or(configured.get(name).copied()) else { return true };
    let Some(before) = replace(name, value) else { return false };
    configured.entry(name).or_insert(before);
    true
}

/// Sets an integer control variable, and returns the value that it had. `None` unless it then has the new one.
fn replace(name: &str, value: c_int) -> Option<c_int> {
    // SAFETY: the call writes only the thread level, to a local. 0 is success, and the single-thread level.
    static HAS_STARTED: LazyLock<bool> = LazyLock::new(|| unsafe { ffi::MPI_T_init_thread(0, &mut 0) } == 0);
    let name = CString::new(name).ok().filter(|_| *HAS_STARTED)?;
    let (mut index, mut count, mut handle, mut before, mut read_back) = (0, 0, std::ptr::null_mut(), -1, -1);
    // SAFETY: the pointers are to locals, and the variable holds one integer, which `count` confirms.
    unsafe {
        if ffi::MPI_T_cvar_get_index(name.as_ptr(), &mut index) != 0
            || ffi::MPI_T_cvar_handle_alloc(index, std::ptr::null_mut(), &mut handle, &mut count) != 0
        {
            return None;
        }
        let is_written = count == 1
            && ffi::MPI_T_cvar_read(handle, (&raw mut before).cast()) == 0
            && ffi::MPI_T_cvar_write(handle, (&raw const value).cast()) == 0;
        let is_read = is_written && ffi::MPI_T_cvar_read(handle, (&raw mut read_back).cast()) == 0;
        ffi::MPI_T_cvar_handle_free(&mut handle);
        (is_read && read_back == value).then_some(before)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "MPI changes the environment of its process, so `make test` runs this alone"]
    fn no_value_puts_back_the_configured_one() {
        // Open MPI's and MPICH's. Neither is 0 to begin with.
        let names = ["coll_tuned_allreduce_algorithm_tree_fanout", "MPIR_CVAR_ALLREDUCE_SHORT_MSG_SIZE"];
        let (name, configured) = names.into_iter().find_map(|name| Some((name, replace(name, 7)?))).unwrap();
        assert_ne!(configured, 0);
        replace(name, configured);

        assert!(set_control_variable(name, Some(9)) && set_control_variable(name, Some(11)));
        assert!(set_control_variable(name, None));
        assert_eq!(replace(name, configured), Some(configured));
        assert!(!set_control_variable("no_such_variable", Some(1)));
    }
}
