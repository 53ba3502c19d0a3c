//! The journal, shared between the measuring thread and the main thread, which takes over when that one is stuck.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::Result;

use crate::folder::{Entry, Journal};
use crate::units::Rank;

#[derive(Clone)]
pub struct SharedJournal {
    journal: Arc<Mutex<Journal>>,
    neighbours: Arc<OnceLock<Vec<(Rank, u32)>>>,
}

impl SharedJournal {
    pub fn new(journal: Journal) -> Self {
        Self { journal: Arc::new(Mutex::new(journal)), neighbours: Arc::default() }
    }

    /// Never held while waiting for a rank.
    pub fn lock(&self) -> MutexGuard<'_, Journal> {
        self.journal.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn try_lock(&self) -> Option<MutexGuard<'_, Journal>> {
        self.journal.try_lock().ok()
    }

    pub fn append(&self, entry: Entry) -> Result<()> {
        self.lock().append(entry)
    }

    /// The process ids of the ranks on this host, once they have said hello.
    pub fn neighbours(&self) -> Option<&[(Rank, u32)]> {
        self.neighbours.get().map(Vec::as_slice)
    }

    pub fn set_neighbours(&self, neighbours: Vec<(Rank, u32)>) {
        self.neighbours.get_or_init(|| neighbours);
    }
}
