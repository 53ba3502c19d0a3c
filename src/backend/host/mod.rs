//! Real measurements without a GPU: copies and collectives through MPI, and compute on the CPU.

mod local;
#[cfg(feature = "mpi")]
mod peers;

use std::collections::BTreeMap;

use self::local::Local;
use super::{AfterStep, Backend, CallState, Failure, Identity, RankConfig, Timing, Token};
use crate::record::DeviceDetails;
use crate::units::Rank;
use crate::work::Work;

/// `half_writes` is the drill in which this rank leaves half of each output unwritten.
pub fn open(config: &RankConfig, call_state: CallState, half_writes: bool) -> (Box<dyn Backend>, Identity) {
    let cpuinfo = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    let details = DeviceDetails {
        model: model.map(|(_, name)| name.trim().to_owned()),
        architecture: Some(std::env::consts::ARCH.to_owned()),
        ..DeviceDetails::default()
    };
    let local = Local::new(config, call_state.clone(), half_writes);
    let identity = Identity { details, ..Identity::default() };
    #[cfg(feature = "mpi")]
    if !config.one_process {
        let peers = peers::Peers::new(config, call_state, half_writes);
        return (Box::new(Host { local, peers: Some(Box::new(peers)), with_peers: false }), identity);
    }
    (Box::new(Host { local, peers: None, with_peers: false }), identity)
}

/// Hands each step to the side that can run it.
struct Host {
    local: Local,
    peers: Option<Box<dyn Backend>>,
    with_peers: bool,
}

impl Host {
    fn side(&mut self) -> &mut dyn Backend {
        match &mut self.peers {
            Some(peers) if self.with_peers => peers.as_mut(),
            _ => &mut self.local,
        }
    }
}

impl Backend for Host {
    fn open(&mut self, works: &[Work]) -> Result<Token, Failure> {
        self.with_peers = matches!(works.first(), Some(Work::Transfer(_) | Work::Collective(_)));
        self.side().open(works)
    }

    fn connect(&mut self, tokens: &BTreeMap<Rank, Token>) -> Result<Token, Failure> {
        self.side().connect(tokens)
    }

    fn prepare(&mut self, index: usize) -> Result<String, Failure> {
        self.side().prepare(index)
    }

    fn time(&mut self, index: usize, iterations: u32) -> Result<Vec<Timing>, Failure> {
        self.side().time(index, iterations)
    }

    fn prime(&mut self, index: usize) -> Result<(), Failure> {
        self.side().prime(index)
    }

    fn check(&mut self, index: usize) -> Result<(), Failure> {
        self.side().check(index)
    }

    fn release(&mut self, after: AfterStep) -> Result<(), Failure> {
        self.side().release(after)
    }

    fn versions(&self) -> BTreeMap<String, String> {
        self.peers.as_ref().map(|peers| peers.versions()).unwrap_or_default()
    }
}
