//! Running a rank on the CPUs next to its GPU, so that the memory it touches first is next to it too.

use crate::topology::BusId;

/// Best effort: the kernel keeps the thread inside its cpuset, and refuses if none of the CPUs is in it.
pub fn move_next_to(gpu: BusId) {
    let list = std::fs::read_to_string(format!("/sys/bus/pci/devices/{gpu}/local_cpulist")).unwrap_or_default();
    if let Some(cpus) = cpus_in(&list) {
        crate::os::run_on(&cpus);
    }
}

/// The CPUs of a list such as `0-15,64-79`.
fn cpus_in(list: &str) -> Option<Vec<usize>> {
    let mut cpus = Vec::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend((first.parse::<u16>().ok()?..=last.parse().ok()?).map(usize::from));
    }
    Some(cpus)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_gives_its_cpus() {
        assert_eq!(cpus_in("0-3,8,128-129\n"), Some(vec![0, 1, 2, 3, 8, 128, 129]));
        assert_eq!(cpus_in("\n"), None);
    }
}
