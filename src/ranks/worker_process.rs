//! `collbench worker`: the process in which a rank's GPU calls are made, with a thread for each card that it drives.
//!
//! Standard input is a socket to the rank, which carries one JSON message a line in each direction.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::Request;
use super::worker::Worker;
use crate::backend::{CallState, PUBLISHED_BYTES};
use crate::os;
use crate::units::Rank;

/// Vendor libraries expect a main thread's stack, and more when they compile kernels.
const STACK: usize = 32 << 20;
/// Rust's own status after a panic.
const PANICKED: u8 = 101;

/// From a rank to its worker.
#[derive(Serialize, Deserialize)]
pub enum Command {
    Handle(Rank, Request),
    /// Another member of the step has failed.
    Cancel(Rank),
}

#[derive(clap::Args)]
pub struct WorkerArgs {
    /// The process id of the rank
    parent: u32,
    /// The file in which to publish the call that each card is in
    calls: PathBuf,
}

impl WorkerArgs {
    /// Returns once the rank has closed the socket.
    pub fn serve(self) -> Result<()> {
        os::become_worker_of(self.parent)?;
        let report_panic = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report_panic(panic);
            os::exit_now(PANICKED)
        }));

        let file = File::options().read(true).write(true).open(&self.calls);
        let file = file.with_context(|| format!("cannot open {}", self.calls.display()))?;
        // SAFETY: the rank made the file for this worker, and only ever reads it.
        let shared = Box::leak(Box::new(unsafe { memmap2::MmapMut::map_mut(&file) }?));
        let mut published: BTreeMap<Rank, _> =
            shared.as_chunks_mut::<PUBLISHED_BYTES>().0.iter_mut().enumerate().collect();

        let socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
        let replies = Arc::new(Mutex::new(socket.try_clone()?));
        let mut cards: BTreeMap<Rank, (CallState, Sender<Request>)> = BTreeMap::new();
        for line in BufReader::new(socket).lines() {
            match serde_json::from_str(&line?)? {
                Command::Handle(rank, request) => {
                    if let Some(bytes) = published.remove(&rank) {
                        let call_state = CallState::publishing_to(bytes);
                        cards.insert(rank, (call_state.clone(), spawn_thread(rank, call_state, Arc::clone(&replies))?));
                    }
                    let (call_state, requests) = cards.get(&rank).context("the rank is out of range")?;
                    call_state.begin(None);
                    requests.send(request)?;
                }
                Command::Cancel(rank) => cards.get(&rank).iter().for_each(|(call_state, _)| call_state.cancel()),
            }
        }
        Ok(())
    }
}

fn spawn_thread(rank: Rank, call_state: CallState, replies: Arc<Mutex<UnixStream>>) -> Result<Sender<Request>> {
    let (sender, requests) = channel();
    std::thread::Builder::new().name(format!("rank {rank}")).stack_size(STACK).spawn(move || {
        let mut worker = Worker::new(rank, call_state);
        for request in requests {
            let line = line_of(&(rank, worker.handle(request)));
            // If the rank has gone, this process is about to.
            let _ = replies.lock().unwrap_or_else(PoisonError::into_inner).write_all(&line);
        }
    })?;
    Ok(sender)
}

/// A message as it goes over the socket.
pub fn line_of(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("messages have only string and integer keys");
    line.push(b'\n');
    line
}
