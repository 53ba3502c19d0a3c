//! The wire over MPI.

use anyhow::{Result, bail, ensure};
use serde::de::DeserializeOwned;

use super::wire::{Message, Wire};
use super::{Launcher, Reply};
use crate::comm::{self, Requests, Tag};
use crate::units::Rank;

/// Starts MPI, and makes sure that it has found the ranks that the launcher started.
pub fn connect(launcher: &Launcher) -> Result<Box<dyn Wire>> {
    let library = comm::library();
    ensure!(launcher.can_start(&library), launcher.mismatch(1, &library));
    let (_, size) = comm::start();
    if size != launcher.size {
        comm::finish();
        bail!(launcher.mismatch(size, &library));
    }
    Ok(Box::new(MpiWire { size, unsent: Vec::new() }))
}

struct MpiWire {
    size: usize,
    unsent: Vec<(Requests, Vec<u8>)>,
}

impl MpiWire {
    fn post(&mut self, to: Rank, tag: Tag, value: &impl serde::Serialize) {
        let bytes = serde_json::to_vec(value).expect("messages have only string and integer keys");
        let mut request = Requests::default();
        // SAFETY: the bytes are kept with the request until it is done.
        unsafe { request.send(to, tag, bytes.as_ptr(), bytes.len()) };
        self.unsent.push((request, bytes));
    }

    fn poll<T: DeserializeOwned>(&mut self, tag: Tag) -> Option<(Rank, T)> {
        self.unsent.retain_mut(|(request, _)| !request.done());
        let (from, bytes) = comm::try_receive(tag)?;
        Some((from, serde_json::from_slice(&bytes).expect("every rank runs the same version of collbench")))
    }
}

impl Wire for MpiWire {
    fn size(&self) -> usize {
        self.size
    }

    fn tell(&mut self, rank: Rank, message: &Message) {
        self.post(rank, Tag::Order, message);
    }

    fn next_message(&mut self) -> Option<Message> {
        self.poll(Tag::Order).map(|(_, message)| message)
    }

    fn reply(&mut self, reply: &Reply) {
        self.post(0, Tag::Reply, reply);
    }

    fn next_reply(&mut self) -> Option<(Rank, Reply)> {
        self.poll(Tag::Reply)
    }

    fn close(&mut self) {
        while !self.unsent.iter_mut().all(|(request, _)| request.done()) {
            std::thread::yield_now();
        }
        comm::finish();
    }
}
