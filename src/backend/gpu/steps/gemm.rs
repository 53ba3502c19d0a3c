//! GEMMs on the vendor's library. While the step connects, the cards of one model and host search together and settle
//! on one solution, so that their figures differ only by the cards.

mod choice;
mod product;
mod ranking;
mod search;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::{Group, Offer, Offers, Step, all};
use crate::backend::gpu::api::DeviceBuffer;
use crate::backend::gpu::rig::Rig;
use crate::backend::{Failure, Lap};
use crate::record::Status;
use crate::units::{Bytes, Rank};
use crate::work::{GemmSpec, Work};
pub use choice::Settled;
use search::{Search, Stage};

/// Generous, because solutions that need more are not listed.
const WORKSPACE: Bytes = Bytes::mib(128);

/// What a card tells the others of one search.
#[derive(Serialize, Deserialize)]
pub struct Report {
    family: Family,
    spec: GemmSpec,
    stage: Stage,
}

/// What cards share if they have the same solutions, at the same speeds.
#[derive(PartialEq, Serialize, Deserialize)]
struct Family {
    host: String,
    model: Option<String>,
    architecture: Option<String>,
    multiprocessors: Option<u32>,
}

impl Family {
    fn of(rig: &Rig) -> Self {
        let details = rig.device.details.clone();
        Self {
            host: rig.seat.devices[rig.seat.rank].host.clone(),
            model: details.model,
            architecture: details.architecture,
            multiprocessors: details.multiprocessors,
        }
    }
}

pub struct Gemms {
    works: Vec<(Vec<Rank>, GemmSpec)>,
    /// A card alone and among the others runs the same solution.
    searches: BTreeMap<GemmSpec, Result<Search, Failure>>,
    settled: Rc<RefCell<Settled>>,
    _workspace: DeviceBuffer,
}

/// A timeout ends the step. Any other failure is kept for the works that it concerns, once the device is idle.
fn contain(rig: &Rig, search: Result<Search, Failure>) -> Result<Result<Search, Failure>, Failure> {
    let is_timeout = |failure: &Failure| failure.status == Status::Timeout;
    match search {
        Ok(search) => Ok(Ok(search)),
        Err(failure) if is_timeout(&failure) => Err(failure),
        Err(failure) => rig.drain().err().filter(is_timeout).map_or(Ok(Err(failure)), Err),
    }
}

impl Gemms {
    pub fn open(
        rig: &mut Rig,
        settled: Rc<RefCell<Settled>>,
        works: &[Work],
        offer: &mut Offer,
    ) -> Result<Self, Failure> {
        let works = all(works, |work| match work {
            Work::Gemm { ranks, spec } => Some((ranks.clone(), spec.clone())),
            _ => None,
        })?;
        rig.free_buffers();
        rig.blas()?;
        let (workspace, mut searches) = (DeviceBuffer::new(&rig.device, WORKSPACE.as_usize())?, BTreeMap::new());
        for (ranks, spec) in &works {
            if !ranks.contains(&rig.seat.rank) || searches.contains_key(spec) {
                continue;
            }
            let search = Search::start(rig, spec, workspace.span(), settled.borrow().get(spec).cloned());
            if let Ok(search) = &search {
                offer.searches.push(Report {
                    family: Family::of(rig),
                    spec: spec.clone(),
                    stage: search.stage.clone(),
                });
            }
            searches.insert(spec.clone(), contain(rig, search)?);
        }
        Ok(Self { works, searches, settled, _workspace: workspace })
    }

    fn search(&self, index: usize) -> Result<&Search, Failure> {
        self.searches.get(&self.works[index].1).ok_or_else(super::unprepared)?.as_ref().map_err(Failure::clone)
    }

    fn method(&self, rig: &Rig, index: usize) -> Result<String, Failure> {
        let search = self.search(index)?;
        let choice = search.choice().ok_or_else(super::unprepared)?;
        Ok(format!("{} {}; {} rotating sets", rig.blas()?.name(), choice.in_words(), search.product.set_count()))
    }
}

impl Step for Gemms {
    /// Takes each unfinished search one stage further. A card that fails drops out, and the others go on.
    fn connect(&mut self, rig: &Rig, offers: &Offers) -> Result<Option<Offer>, Failure> {
        let (family, mut next) = (Family::of(rig), Offer::default());
        for (spec, mut search) in std::mem::take(&mut self.searches) {
            if let Ok(unfinished) = &mut search
                && unfinished.choice().is_none()
            {
                let mut cards = Vec::new();
                for (rank, offer) in offers {
                    let report = offer.searches.iter().find(|report| report.family == family && report.spec == spec);
                    cards.extend(report.map(|report| (*rank, &report.stage)));
                }
                if let Err(failure) = unfinished.advance(rig, &cards) {
                    search = contain(rig, Err(failure))?;
                }
            }
            match search.as_ref().map(|search| &search.stage) {
                Ok(Stage::Chosen(choice)) => drop(self.settled.borrow_mut().insert(spec.clone(), choice.clone())),
                Ok(stage) => {
                    next.searches.push(Report { family: Family::of(rig), spec: spec.clone(), stage: stage.clone() })
                }
                Err(_) => {}
            }
            self.searches.insert(spec, search);
        }
        Ok(if next.searches.is_empty() { None } else { Some(next) })
    }

    fn prepare(&mut self, rig: &mut Rig, _: &Group, index: usize) -> Result<String, Failure> {
        self.method(rig, index)
    }

    fn time(&mut self, rig: &Rig, _: &Group, index: usize, iterations: u32) -> Result<Vec<Lap>, Failure> {
        let search = self.search(index)?;
        let position = search.position_of(search.choice().ok_or_else(super::unprepared)?.candidate)?;
        let part = self.works[index].0.iter().position(|rank| *rank == rig.seat.rank).unwrap_or(0);
        let seconds = rig.stream().time(iterations, || search.product.queue(rig, position))?;
        Ok(vec![Lap { part, seconds, wall: None }])
    }

    fn prime(&mut self, rig: &Rig, index: usize) -> Result<(), Failure> {
        self.search(index)?.product.prime(rig)
    }

    fn check(&mut self, rig: &Rig, index: usize) -> Result<(), Failure> {
        let method = self.method(rig, index)?;
        let checked = self.search(index)?.product.check(rig);
        checked.map_err(|failure| Failure { message: format!("{failure} ({method})"), ..failure })
    }
}
