//! Timing solutions against each other on one card: first a share of the library's list, then the finalists.

use std::time::Duration;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::choice::{Candidate, SolutionId};
use super::product::Product;
use crate::backend::Failure;
use crate::backend::gpu::resources::DeviceResources;
use crate::compute::{nominees_per_card, search};
use crate::record::Status;

/// What one card found in its share of the list.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Share {
    /// Fastest first.
    pub nominees: Vec<SolutionId>,
    /// The library listed these and then refused to run them. The card may be the cause, so they get a second try.
    pub refused: Vec<SolutionId>,
    pub tried: usize,
    /// One run of the first nominee.
    pub seconds: Option<f64>,
}

/// The candidates that ran, fastest first, and those that did not.
pub struct Ranking {
    pub fastest_first: Vec<Candidate>,
    pub refused: Vec<Candidate>,
    /// The gravest reason for a refusal.
    pub refusal: Option<Failure>,
    tried: usize,
    seconds: Option<f64>,
}

/// Searches every `cards`-th solution, starting with number `place`. The list is dealt in the order of the solutions'
/// numbers, because the library's own order differs between processes.
pub fn search_share(
    gpu: &DeviceResources,
    product: &Product,
    [place, cards]: [usize; 2],
    budget: Duration,
) -> Result<(Share, Option<Failure>), Failure> {
    let by_number = (0..product.solution_count()).sorted_by_key(|position| product.id_of(*position));
    // The library's favourites come first, in case the budget ends.
    let own = by_number.skip(place).step_by(cards).sorted().map(|position| (product, position)).collect_vec();
    let ranking = rank(gpu, &own, budget)?;
    let ids = |candidates: &[Candidate]| candidates.iter().map(|candidate| candidate.solution).collect_vec();
    let mut nominees = ids(&ranking.fastest_first);
    nominees.truncate(nominees_per_card(cards));
    let share = Share { nominees, refused: ids(&ranking.refused), tried: ranking.tried, seconds: ranking.seconds };
    Ok((share, ranking.refusal))
}

/// Times the finalists on each of the products, which differ in their padding.
pub fn rank_finalists(
    gpu: &DeviceResources,
    products: &[&Product],
    finalists: &[SolutionId],
    budget: Duration,
) -> Result<Ranking, Failure> {
    let pairs = finalists.iter().cartesian_product(products);
    let entries = pairs.filter_map(|(solution, product)| Some((*product, product.position_of(*solution)?)));
    rank(gpu, &entries.collect_vec(), budget)
}

/// `entries` are positions in a product's list. One that the library refuses drops out, and a failure on the device
/// ends it all.
fn rank(gpu: &DeviceResources, entries: &[(&Product, usize)], budget: Duration) -> Result<Ranking, Failure> {
    let candidate = |entry: usize| Candidate {
        solution: entries[entry].0.id_of(entries[entry].1),
        padding: entries[entry].0.padding,
    };
    let (mut refusals, mut times) = (Vec::new(), vec![None; entries.len()]);
    let winner = search(entries.len(), budget, |entry, iterations| {
        let ((product, position), mut refusal) = (entries[entry], None);
        let queue = || product.queue(gpu, position).inspect_err(|failure| refusal = Some(failure.clone()));
        let seconds = gpu.stream().time(iterations, queue);
        times[entry] = match refusal {
            Some(failure) => {
                refusals.push((entry, failure));
                None
            }
            None => Some(seconds?),
        };
        Ok::<_, Failure>(times[entry])
    })?;
    let order = winner.iter().flat_map(|winner| std::iter::once(&winner.candidate).chain(&winner.runners_up));
    Ok(Ranking {
        fastest_first: order.map(|entry| candidate(*entry)).collect(),
        refused: refusals.iter().map(|(entry, _)| candidate(*entry)).collect(),
        refusal: refusals.into_iter().map(|(_, why)| why).max_by_key(|why| why.status != Status::Unsupported),
        tried: winner.as_ref().map_or(entries.len(), |winner| winner.tried),
        seconds: winner.and_then(|winner| times[winner.candidate]),
    })
}
