//! Copies and collectives between the ranks' memory, through MPI.

mod burn;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Instant;

use crate::backend::burn::count_all_reduce;
use crate::backend::payload::{CollectiveData, Pattern};
use crate::backend::{AfterStep, Backend, CallState, Failure, RankConfig, Timing, Token, wall_clock};
use crate::comm::{self, Communicator, Operands, Requests, Tag};
use crate::compute::{Buffer, POISON};
use crate::os;
use crate::record::burn::Tally;
use crate::units::Rank;
use crate::work::{
    Activity, BurnWork, Collective, CollectiveOp, Engine, MpiAlgorithms, Slice, Transfer, Variables, Work,
};

/// Messages in flight at once, as in osu_bw.
const WINDOW: u32 = 64;
const POLLS_BETWEEN_DEADLINE_CHECKS: u32 = 256;

pub struct Peers {
    rank: Rank,
    seed: u64,
    crowded: bool,
    half_writes: bool,
    call_state: CallState,
    cpus: Vec<usize>,
    works: Vec<Work>,
    /// The step has more ranks than there are cores, so no call may spin.
    must_yield: bool,
    communicator: Option<Communicator>,
    /// The buffers outlive every step, since a step that timed out leaves requests pointing into them.
    input: Arena,
    output: Arena,
    /// What the work prepared last must leave in which part of `output`.
    expected: Option<(usize, CollectiveData)>,
    /// The open step's work, if that is a burn with copies.
    burn: Option<BurnWork>,
    /// How many messages each flow of the open burn has carried.
    burn_messages: u64,
}

/// A buffer that grows to the largest message so far.
#[derive(Default)]
struct Arena(Option<Buffer>);

impl Arena {
    fn reserve(&mut self, len: usize) -> Result<(), Failure> {
        if self.bytes().len() < len {
            self.0 = None;
            let refusal = |error| Failure::error(format!("cannot allocate {len} bytes: {error}"));
            self.0 = Some(Buffer::zeroed(len).map_err(refusal)?);
        }
        Ok(())
    }

    fn bytes(&mut self) -> &mut [u8] {
        self.0.as_deref_mut().unwrap_or_default()
    }
}

impl Peers {
    pub fn new(config: &RankConfig, call_state: CallState, half_writes: bool) -> Self {
        Self {
            rank: config.rank,
            seed: config.seed,
            crowded: config.crowded,
            half_writes,
            call_state,
            cpus: os::allowed_cpus(),
            works: Vec::new(),
            must_yield: false,
            communicator: None,
            input: Arena::default(),
            output: Arena::default(),
            expected: None,
            burn: None,
            burn_messages: 0,
        }
    }

    fn member_of(&self, ranks: &[Rank]) -> usize {
        ranks.iter().position(|rank| *rank == self.rank).unwrap_or(0)
    }

    fn wait(&self, requests: &mut Requests) -> Result<(), Failure> {
        let mut polls = 0u32;
        while !requests.done() {
            polls = polls.wrapping_add(1);
            if self.must_yield {
                std::thread::yield_now();
            }
            if polls.is_multiple_of(POLLS_BETWEEN_DEADLINE_CHECKS) {
                self.call_state.keep_waiting()?;
            }
        }
        Ok(())
    }

    /// A barrier with a deadline. It goes before each blocking call, so that a rank that never arrives can be named.
    fn meet(&self, ranks: &[Rank]) -> Result<(), Failure> {
        let (member, mut requests) = (self.member_of(ranks), Requests::default());
        for distance in std::iter::successors(Some(1), |distance| Some(distance * 2)).take_while(|d| *d < ranks.len()) {
            requests.signal(ranks[(member + distance) % ranks.len()], Tag::Meet);
            requests.expect_signal(ranks[(member + ranks.len() - distance) % ranks.len()], Tag::Meet);
            self.wait(&mut requests)?;
        }
        Ok(())
    }

    /// Moves `count` messages on each of this rank's flows. The receiver starts its clock and only then asks for the
    /// data, so nothing that a socket had buffered counts as moved.
    fn stream(&mut self, transfer: &Transfer, count: u32) -> Result<Vec<Timing>, Failure> {
        let len = transfer.bytes.as_usize();
        let (input, output) = (self.input.bytes().as_ptr(), self.output.bytes().as_mut_ptr());
        let incoming = transfer.flows.iter().position(|flow| flow.to.rank() == self.rank);
        let source = incoming.map(|part| transfer.flows[part].from.rank());
        let outgoing = transfer.flows.iter().filter(|flow| flow.from.rank() == self.rank);
        let targets: Vec<Rank> = outgoing.map(|flow| flow.to.rank()).collect();

        let (mut sends, mut receives) = (Requests::default(), Requests::default());
        let (began, start) = (wall_clock(), Instant::now());
        source.iter().for_each(|source| sends.signal(*source, Tag::Go));
        targets.iter().for_each(|target| sends.expect_signal(*target, Tag::Go));
        let mut seconds = 0.0;
        for first in (0..count).step_by(WINDOW as usize) {
            self.wait(&mut sends)?;
            for _ in first..count.min(first + WINDOW) {
                // SAFETY: both buffers hold `len` bytes and outlive the requests. The receives overlap, as osu_bw's
                // do, but all carry the same bytes.
                unsafe {
                    source.iter().for_each(|source| receives.receive(*source, Tag::Data, output, len));
                    targets.iter().for_each(|target| sends.send(*target, Tag::Data, input, len));
                }
            }
            self.wait(&mut receives)?;
            seconds = start.elapsed().as_secs_f64();
        }
        self.wait(&mut sends)?;
        let wall = Some([began, began + seconds]);
        Ok(incoming.map(|part| Timing { part, seconds: seconds / f64::from(count), wall }).into_iter().collect())
    }

    fn ping_pong(&mut self, transfer: &Transfer, trips: u32) -> Result<Vec<Timing>, Failure> {
        let ([from, to], len) = (transfer.flows[0].ranks(), transfer.bytes.as_usize());
        let (serves, peer) = if self.rank == from { (true, to) } else { (false, from) };
        let mut requests = Requests::default();
        let start = Instant::now();
        for turn in 0..2 * u64::from(trips) {
            let sends = turn.is_multiple_of(2) == serves;
            let buffer = &mut if sends { &mut self.input } else { &mut self.output }.bytes()[..len];
            match (sends, self.must_yield) {
                (true, false) => comm::send(peer, Tag::Data, buffer),
                (false, false) => comm::receive(peer, Tag::Data, buffer),
                // SAFETY: the buffer outlives the request.
                (true, true) => unsafe { requests.send(peer, Tag::Data, buffer.as_ptr(), len) },
                // SAFETY: likewise.
                (false, true) => unsafe { requests.receive(peer, Tag::Data, buffer.as_mut_ptr(), len) },
            }
            if self.must_yield {
                self.wait(&mut requests)?;
            }
        }
        let seconds = start.elapsed().as_secs_f64() / (2.0 * f64::from(trips));
        Ok(serves.then_some(Timing { part: 0, seconds, wall: None }).into_iter().collect())
    }

    fn time_transfer(&mut self, transfer: &Transfer, iterations: u32) -> Result<Vec<Timing>, Failure> {
        let run = if transfer.engine == Engine::Latency { Self::ping_pong } else { Self::stream };
        self.call_state.await_peers("MPI point-to-point");
        self.meet(&transfer.ranks())?;
        // One untimed message warms the caches, and spends any burst that a shaped link has saved up.
        run(self, transfer, 1)?;
        if transfer.flows.len() > 1 {
            self.meet(&transfer.ranks())?;
        }
        run(self, transfer, iterations)
    }

    fn time_collective(
        &mut self,
        index: usize,
        collective: &Collective,
        iterations: u32,
    ) -> Result<Vec<Timing>, Failure> {
        let (spec, len) = (collective.spec, collective.bytes.as_usize());
        let data = self.data(index, collective);
        let (input_offset, output_offset) = (data.input_offset, data.output_offset);
        let (aside, output) = (self.input.bytes().as_mut_ptr(), self.output.bytes().as_mut_ptr());
        let copies_aside = spec.copies_input_aside();
        let input = if spec.in_place && !copies_aside { output.wrapping_add(input_offset) } else { aside };
        let operands = Operands { input, output: output.wrapping_add(output_offset), count: collective.count() };
        let communicator =
            self.communicator.as_ref().ok_or_else(|| Failure::error("the communicator was not created"))?;

        self.call_state.await_peers("an MPI collective");
        self.meet(&collective.ranks)?;
        // The first meeting wakes the ranks; the second lets them leave together.
        self.meet(&collective.ranks)?;
        let mut requests = Requests::default();
        let start = Instant::now();
        for _ in 0..iterations {
            // SAFETY: both buffers hold the collective's size, and outlive the requests.
            unsafe {
                if copies_aside {
                    aside.copy_from_nonoverlapping(output, len);
                }
                communicator.run(spec, operands, !self.must_yield, &mut requests);
            }
            self.wait(&mut requests)?;
        }
        let seconds = start.elapsed().as_secs_f64() / f64::from(iterations);
        Ok(vec![Timing { part: self.member_of(&collective.ranks), seconds, wall: None }])
    }

    fn data(&mut self, index: usize, collective: &Collective) -> &CollectiveData {
        let (member, seed) = (self.member_of(&collective.ranks), self.seed);
        self.expected.take_if(|(prepared, _)| *prepared != index);
        &self.expected.get_or_insert_with(|| (index, CollectiveData::new(collective, member, seed))).1
    }

    /// What this rank must have received, and where in `output`.
    fn result(&mut self, index: usize) -> Option<(Pattern, Range<usize>)> {
        let (pattern, offset) = match self.works[index].clone() {
            Work::Collective(collective) => {
                let data = self.data(index, &collective);
                let moved_to_start = collective.spec.op == CollectiveOp::ReduceScatter;
                (data.output.clone(), if moved_to_start { 0 } else { data.output_offset })
            }
            Work::Transfer(transfer) => {
                let flow = transfer.flows.iter().find(|flow| flow.to.rank() == self.rank)?;
                (Pattern::sent_by(flow.from.rank(), transfer.bytes, self.seed), 0)
            }
            _ => return None,
        };
        let range = offset..offset + pattern.len();
        Some((pattern, range))
    }
}

fn size_of_work(work: &Work) -> usize {
    match work {
        Work::Transfer(Transfer { bytes, .. }) | Work::Collective(Collective { bytes, .. }) => bytes.as_usize(),
        _ => 0,
    }
}

impl Backend for Peers {
    fn open(&mut self, works: &[Work]) -> Result<Token, Failure> {
        self.call_state.enter("allocating buffers");
        (self.expected, self.burn_messages) = (None, 0);
        self.burn = match works {
            [Work::Burn(burn)] if !burn.flows.is_empty() => Some(burn.clone()),
            _ => None,
        };
        // A burn's all-reduce is an ordinary work.
        let own = |work: &Work| {
            if let Work::Burn(burn) = work { burn.all_reduce().map(Work::Collective) } else { Some(work.clone()) }
        };
        self.works = works.iter().filter_map(own).collect();
        let largest = self.works.iter().map(size_of_work).max().unwrap_or(0);
        self.input.reserve(largest)?;
        self.output.reserve(largest)?;

        let ranks = works.first().map(Work::ranks).unwrap_or_default();
        self.must_yield = self.crowded && ranks.len() > self.cpus.len();
        // Left alone, the scheduler often wakes both ranks of a pair on one core.
        if self.crowded && !self.cpus.is_empty() {
            os::run_on(&[self.cpus[self.member_of(&ranks) % self.cpus.len()]]);
        }
        Ok(Token::new())
    }

    fn connect(&mut self, _: &BTreeMap<Rank, Token>) -> Result<Token, Failure> {
        if let Some(Work::Collective(Collective { ranks, .. })) = self.works.first() {
            self.call_state.await_peers("MPI_Comm_create_group");
            self.meet(ranks)?;
            self.communicator = Some(Communicator::new(ranks, self.member_of(ranks)));
        }
        Ok(Token::new())
    }

    fn prepare(&mut self, index: usize) -> Result<String, Failure> {
        match &self.works[index] {
            Work::Transfer(transfer) => {
                if transfer.flows.iter().any(|flow| flow.from.rank() == self.rank) {
                    let input = &mut self.input.bytes()[..transfer.bytes.as_usize()];
                    Pattern::sent_by(self.rank, transfer.bytes, self.seed).write(0, input);
                }
                let is_latency = transfer.engine == Engine::Latency;
                Ok(if is_latency { "MPI ping-pong, half a round trip" } else { "MPI messages, back to back" }
                    .to_owned())
            }
            _ => {
                self.prime(index)?;
                Ok(if self.must_yield { "non-blocking MPI collective" } else { "blocking MPI collective" }.to_owned())
            }
        }
    }

    fn time(&mut self, index: usize, iterations: u32) -> Result<Vec<Timing>, Failure> {
        let timings = match self.works[index].clone() {
            Work::Transfer(transfer) => self.time_transfer(&transfer, iterations)?,
            Work::Collective(collective) => self.time_collective(index, &collective, iterations)?,
            _ => return Err(Failure::unsupported("not a copy or a collective")),
        };
        if self.half_writes
            && let Some((_, range)) = self.result(index)
        {
            self.output.bytes()[range.start.midpoint(range.end)..range.end].fill(POISON);
        }
        Ok(timings)
    }

    fn prime(&mut self, index: usize) -> Result<(), Failure> {
        self.call_state.enter("filling buffers");
        let work = self.works[index].clone();
        self.output.bytes()[..size_of_work(&work)].fill(POISON);
        if let Work::Collective(collective) = &work {
            let data = self.data(index, collective).clone();
            let buffer = if collective.spec.in_place { &mut self.output } else { &mut self.input };
            data.input.write(0, &mut buffer.bytes()[data.input_offset..][..data.input.len()]);
        }
        Ok(())
    }

    fn check(&mut self, index: usize) -> Result<(), Failure> {
        self.call_state.enter("checking the result");
        self.result(index).map_or(Ok(()), |(pattern, range)| pattern.check(0, &self.output.bytes()[range]))
    }

    /// Its share of a slice: the all-reduce, or the copies.
    fn burn(&mut self, slice: Slice) -> Result<Tally, Failure> {
        let mut tally = Tally::default();
        if slice.activity == Activity::AllReduce {
            self.prime(0)?;
            self.time(0, 1)?;
            count_all_reduce(self.check(0), &mut tally)?;
        } else if let (Activity::Steady | Activity::Pulse, Some(work)) = (slice.activity, self.burn.clone()) {
            self.burn_copies(&work, &mut tally)?;
        }
        Ok(tally)
    }

    fn release(&mut self, _: AfterStep) -> Result<(), Failure> {
        self.call_state.await_peers("MPI_Comm_free");
        if let Some(communicator) = self.communicator.take() {
            communicator.free();
        }
        os::run_on(&self.cpus);
        Ok(())
    }

    fn configure(&mut self, variables: &Variables) -> Result<(), Failure> {
        let library = comm::library();
        let refusal = || Failure::error(format!("{library} does not let its all-reduce algorithm be chosen"));
        let algorithms = MpiAlgorithms::of(&library).ok_or_else(refusal)?;
        if algorithms.switch.is_some_and(|(name, _)| std::env::var_os(name).is_none()) {
            return Err(Failure::error("a search on the host backend goes on only with `collbench tune --resume`"));
        }
        let wanted = variables.get(algorithms.variable);
        let number = algorithms.names.iter().position(|name| wanted.is_some_and(|wanted| wanted == name));
        if !comm::set_control_variable(algorithms.control_variable, number.map(|number| number as i32)) {
            return Err(refusal());
        }
        Ok(())
    }

    fn versions(&self) -> BTreeMap<String, String> {
        BTreeMap::from([("mpi".to_owned(), comm::library())])
    }
}
