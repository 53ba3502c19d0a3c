//! The transport over MPI.

use anyhow::{Result, bail, ensure};
use serde::de::DeserializeOwned;

use super::transport::{Message, Transport};
use super::{Launcher, Reply};
use crate::comm::{self, Requests, Tag};
use crate::units::Rank;

/// Starts MPI, and makes sure that it has found the ranks that the launcher started.
pub fn connect(launcher: &Launcher) -> Result<Box<dyn Transport>> {
    let library = comm::library();
    ensure!(launcher.can_start(&library), launcher.mismatch(1, &library));
    let (_, size) = comm::start();
    if size != launcher.size {
        comm::finish();
        bail!(launcher.mismatch(size, &library));
    }
    Ok(Box::new(MpiTransport { size, unsent: Vec::new() }))
}

struct MpiTransport {
    size: usize,
    unsent: Vec<(Requests, Vec<u8>)>,
}

impl MpiTransport {
    fn post(&mut self, to: Rank, tag: Tag, value: &impl serde::Serialize) {
        let bytes = serde_json::to_vec(value).expect("messages have only string and integer keys");
        let mut group = Requests::default();
        // SAFETY: the bytes are kept with the group until it is done.
        unsafe { group.send(to, tag, bytes.as_ptr(), bytes.len()) };
        self.unsent.push((group, bytes));
    }

    fn poll<T: DeserializeOwned>(&mut self, tag: Tag) -> Option<(Rank, T)> {
        self.unsent.retain_mut(|(group, _)| !group.done());
        let (from, bytes) = comm::try_receive(tag)?;
        Some((from, serde_json::from_slice(&bytes).expect("every rank runs the same version of collbench")))
    }
}

impl Transport for MpiTransport {
    fn size(&self) -> usize {
        self.size
    }

    fn tell(&mut self, rank: Rank, message: &Message) {
        self.post(rank, Tag::Request, message);
    }

    fn next_message(&mut self) -> Option<Message> {
        self.poll(Tag::Request).map(|(_, message)| message)
    }

    fn reply(&mut self, reply: &Reply) {
        self.post(0, Tag::Reply, reply);
    }

    fn next_reply(&mut self) -> Option<(Rank, Reply)> {
        self.poll(Tag::Reply)
    }

    fn close(&mut self) {
        while !self.unsent.iter_mut().all(|(group, _)| group.done()) {
            std::thread::yield_now();
        }
        comm::finish();
    }
}
