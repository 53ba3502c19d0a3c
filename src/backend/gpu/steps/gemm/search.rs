//! How the cards of one model and host find a GEMM's fastest solution between them.
//!
//! They go through the stages in step, and hear each other's after each one:
//!
//! 1. Each lists the solutions.
//! 2. Each times its share of the list, on tight matrices, and nominates the fastest few.
//! 3. One card times all the nominees, with and without padding, so that no difference between cards picks the winner.
//! 4. Each checks the winner's result. If it is wrong on all of them, the next candidate takes its place.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::choice::{Candidate, Choice, numbers};
use super::product::Product;
use super::ranking::{Share, rank_finalists, search_share};
use crate::backend::Failure;
use crate::backend::gpu::api::Span;
use crate::backend::gpu::resources::DeviceResources;
use crate::compute::SHARE_OF_BUDGET_FOR_THE_LIST;
use crate::record::{Measurement, Status};
use crate::units::{Rank, counted};
use crate::work::{GemmSpec, PADDINGS};

/// Three solutions in both paddings. If so many are wrong, the cards are the likelier cause.
const MAX_CHECKED: usize = 6;

/// How far a card has got.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Stage {
    Listed,
    Nominated(Share),
    /// Of the card that timed the finalists.
    Ranked(Shortlist),
    Checked {
        shortlist: Shortlist,
        place: usize,
        is_right: bool,
    },
    Chosen(Choice),
}

/// The fastest candidates, in order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shortlist {
    candidates: Vec<Candidate>,
    /// How far the search got, in words.
    how: String,
}

/// One card's part in the search for one GEMM, and then its winner.
pub struct Search {
    spec: GemmSpec,
    workspace: Span,
    pub product: Product,
    pub stage: Stage,
    /// Why a solution did not run on this card, or what was wrong with its result.
    trouble: Option<Failure>,
}

impl Search {
    /// With `settled`, the outcome of an earlier search, there is nothing left to do.
    pub fn start(
        gpu: &DeviceResources,
        spec: &GemmSpec,
        workspace: Span,
        settled: Option<Choice>,
    ) -> Result<Self, Failure> {
        let padding = settled.as_ref().map_or(0, |choice| choice.candidate.padding);
        let product = Product::new(gpu, spec, padding, workspace)?;
        let stage = match settled {
            Some(choice) => Stage::Chosen(choice),
            None if spec.search_ms == 0 => {
                let candidate = Candidate { solution: product.id_of(0), padding };
                Stage::Chosen(Choice { candidate, how: "its first choice".to_owned(), wrong: Vec::new() })
            }
            None => Stage::Listed,
        };
        Ok(Self { spec: spec.clone(), workspace, product, stage, trouble: None })
    }

    pub fn choice(&self) -> Option<&Choice> {
        if let Stage::Chosen(choice) = &self.stage { Some(choice) } else { None }
    }

    /// Takes the next stage. `cards` has the stages of all the cards that are still searching, this one included.
    pub fn advance(&mut self, gpu: &DeviceResources, cards: &[(Rank, &Stage)]) -> Result<(), Failure> {
        let furthest = cards.iter().map(|(_, stage)| *stage).max_by_key(|stage| stage.number());
        self.stage = match furthest.unwrap_or(&Stage::Listed) {
            Stage::Listed => self.nominate(gpu, cards)?,
            Stage::Nominated(_) => self.judge(gpu, cards)?,
            Stage::Ranked(shortlist) => self.check(gpu, shortlist, 0)?,
            Stage::Checked { shortlist, place, is_right: true } => self.accept(shortlist, *place)?,
            Stage::Checked { shortlist, place, is_right: false } => self.check(gpu, shortlist, place + 1)?,
            Stage::Chosen(choice) => {
                self.load(gpu, choice.candidate)?;
                Stage::Chosen(choice.clone())
            }
        };
        Ok(())
    }

    fn nominate(&mut self, gpu: &DeviceResources, cards: &[(Rank, &Stage)]) -> Result<Stage, Failure> {
        let place = cards.iter().position(|(rank, _)| *rank == gpu.config.rank).unwrap_or(0);
        let budget = self.spec.search_budget().mul_f64(SHARE_OF_BUDGET_FOR_THE_LIST);
        let share;
        (share, self.trouble) = search_share(gpu, &self.product, [place, cards.len().max(1)], budget)?;
        log::info!("{}: tried {} of {} solutions", self.spec, share.tried, self.product.solution_count());
        Ok(Stage::Nominated(share))
    }

    /// The card with the fastest nominee times the finalists, and the others wait.
    fn judge(&mut self, gpu: &DeviceResources, cards: &[(Rank, &Stage)]) -> Result<Stage, Failure> {
        let mut shares = Vec::new();
        for (rank, stage) in cards {
            if let Stage::Nominated(share) = stage {
                shares.push((*rank, share));
            }
        }
        let seconds = |share: &Share| share.seconds.unwrap_or(f64::INFINITY);
        shares.sort_by(|(_, a), (_, b)| seconds(a).total_cmp(&seconds(b)));
        if shares.first().is_some_and(|(judge, _)| *judge != gpu.config.rank) {
            return Ok(self.stage.clone());
        }
        let nominees = shares.iter().flat_map(|(_, share)| &share.nominees);
        let finalists = nominees.chain(shares.iter().flat_map(|(_, share)| &share.refused)).copied().collect_vec();

        let mut remarks = Vec::new();
        let padded = match self.padded_product(gpu) {
            Ok(product) => Some(product),
            Err(failure) => {
                remarks.push(format!("padding not tried: {failure}"));
                None
            }
        };
        let products = std::iter::once(&self.product).chain(&padded).collect_vec();
        let budget = self.spec.search_budget().mul_f64(1.0 - SHARE_OF_BUDGET_FOR_THE_LIST);
        let ranking = rank_finalists(gpu, &products, &finalists, budget)?;
        if ranking.fastest_first.is_empty() {
            return Err(ranking.refusal.or(self.trouble.take()).unwrap_or(Product::no_solution(gpu, &self.spec)));
        }

        let (tried, listed) =
            (shares.iter().map(|(_, share)| share.tried).sum::<usize>(), self.product.solution_count());
        let refused = ranking.refused.iter().map(|candidate| candidate.solution).unique().count();
        if refused > 0 {
            remarks.push(format!("{refused} refused"));
        }
        if tried < listed {
            remarks.push(Measurement::SEARCH_CUT_OFF.to_owned());
        }
        let remarks = remarks.iter().map(|remark| format!(" ({remark})")).join("");
        let how = format!("the fastest of {tried} tried of {listed} on {}{remarks}", counted(shares.len(), "card"));
        Ok(Stage::Ranked(Shortlist { candidates: ranking.fastest_first.into_iter().take(MAX_CHECKED).collect(), how }))
    }

    fn padded_product(&self, gpu: &DeviceResources) -> Result<Product, Failure> {
        if self.spec.memory_needed().0 >= gpu.device.free_memory()?.0 / 2 {
            return Err(Failure::unsupported("too little memory is free"));
        }
        Product::new(gpu, &self.spec, PADDINGS[1], self.workspace)
    }

    fn check(&mut self, gpu: &DeviceResources, shortlist: &Shortlist, place: usize) -> Result<Stage, Failure> {
        let Some(&candidate) = shortlist.candidates.get(place) else {
            return Err(Failure::wrong_data(format!(
                "{} (every {} solution that was checked is wrong: {})",
                self.trouble.take().map(|failure| failure.message).unwrap_or_default(),
                gpu.blas()?.name(),
                numbers(&shortlist.candidates)
            )));
        };
        let position = self.load(gpu, candidate)?;
        self.product.prime(gpu)?;
        gpu.stream().time(1, || self.product.queue(gpu, position))?;
        self.trouble = match self.product.check(gpu) {
            Err(failure) if failure.status != Status::WrongData => return Err(failure),
            result => result.err(),
        };
        Ok(Stage::Checked { shortlist: shortlist.clone(), place, is_right: self.trouble.is_none() })
    }

    /// The candidate is right on some card.
    fn accept(&mut self, shortlist: &Shortlist, place: usize) -> Result<Stage, Failure> {
        let candidate = shortlist.candidates[place];
        if let Some(mismatch) = self.trouble.take() {
            let number = candidate.solution;
            return Err(Failure::wrong_data(format!(
                "{mismatch} (solution {number} is wrong on this card and right on another)"
            )));
        }
        let choice = Choice { candidate, how: shortlist.how.clone(), wrong: shortlist.candidates[..place].to_vec() };
        log::info!("{}: {}", self.spec, choice.in_words());
        Ok(Stage::Chosen(choice))
    }

    /// Changes to the candidate's padding, and returns its solution's position in the product's list.
    fn load(&mut self, gpu: &DeviceResources, candidate: Candidate) -> Result<usize, Failure> {
        if self.product.padding != candidate.padding {
            self.product = Product::new(gpu, &self.spec, candidate.padding, self.workspace)?;
        }
        self.position_of(candidate)
    }

    pub fn position_of(&self, Candidate { solution, .. }: Candidate) -> Result<usize, Failure> {
        let unlisted = || Failure::error(format!("solution {solution} is not listed for this card"));
        self.product.position_of(solution).ok_or_else(unlisted)
    }
}

impl Stage {
    /// Later stages have higher numbers. A right result is further than a wrong one.
    const fn number(&self) -> u8 {
        match self {
            Self::Listed => 0,
            Self::Nominated(_) => 1,
            Self::Ranked(_) => 2,
            Self::Checked { is_right: false, .. } => 3,
            Self::Checked { is_right: true, .. } => 4,
            Self::Chosen(_) => 5,
        }
    }
}
