//! Finding the fastest of many solutions in little time, by successive halving.

use std::time::{Duration, Instant};

/// The share of the budget that the first look at every candidate may take. The rest is for telling the best apart.
const FIRST_ROUND_SHARE: f64 = 0.75;
/// Runs double each round up to this many, beyond which a timing gets no steadier.
const MAX_ITERATIONS: u32 = 32;

/// The share of a GEMM's search budget in which the cards go through the library's list. The finalists get the rest.
pub const SHARE_OF_BUDGET_FOR_THE_LIST: f64 = 0.75;

/// How many solutions each of `cards` cards nominates. A few cards name more, since padding can change the order.
pub fn nominees_per_card(cards: usize) -> usize {
    (8 / cards.max(1)).max(2)
}

/// The runs that [`search`] makes after its first look at `count` candidates, each timing with an untimed run before it.
pub fn runs_after_the_first_round(count: usize) -> u32 {
    let (mut field, mut iterations, mut runs) = (count.div_ceil(2) as u32, 1, 0);
    while field > 1 {
        iterations = MAX_ITERATIONS.min(2 * iterations);
        runs += field * (iterations + 1);
        field = field.div_ceil(2);
    }
    runs
}

/// The winner comes without its time: the best of many short timings is biased, so it must be timed afresh.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Winner {
    pub candidate: usize,
    /// The others that ran: those that lasted the most rounds first, and of those the fastest.
    pub runners_up: Vec<usize>,
    /// How many candidates were looked at before the budget ran out.
    pub tried: usize,
}

/// Times candidates `0..count` in order, then the faster half again with twice the runs, and so on down to one.
///
/// `time(candidate, iterations)` gives the seconds of one run, or `None` for a candidate that cannot run. It should
/// warm up a candidate that it has not seen. Put the library's own favourites first, since the budget may end the
/// first round; it does not end before one candidate has run. `None` means that none can.
pub fn search<E>(
    count: usize,
    budget: Duration,
    mut time: impl FnMut(usize, u32) -> Result<Option<f64>, E>,
) -> Result<Option<Winner>, E> {
    let start = Instant::now();
    let seconds_left = |share: f64| share * budget.as_secs_f64() - start.elapsed().as_secs_f64();
    let (mut field, mut tried) = (Vec::new(), 0);
    while tried < count && (field.is_empty() || seconds_left(FIRST_ROUND_SHARE) > 0.0) {
        field.extend(time(tried, 1)?.map(|seconds| (seconds, tried)));
        tried += 1;
    }
    // The slowest first.
    let (mut iterations, mut beaten) = (1, Vec::new());
    loop {
        field.sort_by(|a, b| a.0.total_cmp(&b.0));
        beaten.extend(field.drain(field.len().div_ceil(2)..).rev());
        if field.len() <= 1 || seconds_left(1.0) <= 0.0 {
            let mut ranking = field.into_iter().chain(beaten.into_iter().rev()).map(|(_, candidate)| candidate);
            return Ok(ranking.next().map(|candidate| Winner { candidate, runners_up: ranking.collect(), tried }));
        }
        iterations = MAX_ITERATIONS.min(2 * iterations);
        // Half of what is left goes to this round, fastest first, so that later rounds have time too.
        let reserve = seconds_left(1.0) / 2.0;
        let (mut next, mut skipped) = (Vec::new(), Vec::new());
        for (earlier, candidate) in field {
            if next.len() < 2 || seconds_left(1.0) > reserve {
                // Longer timings replace shorter ones, or one lucky reading would win.
                next.extend(time(candidate, iterations)?.map(|seconds| (seconds, candidate)));
            } else {
                skipped.push((earlier, candidate));
            }
        }
        beaten.extend(skipped.into_iter().rev());
        field = next;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AMPLE: Duration = Duration::from_secs(3600);

    #[test]
    fn the_fastest_wins_although_single_timings_mislead() {
        for seed in 0..50 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let fastest = rng.usize(..300);
            let mut runs = 0;
            let winner = search::<()>(300, AMPLE, |candidate, iterations| {
                runs += iterations;
                let seconds = if candidate == fastest { 1.0 } else { 1.05 + candidate as f64 / 100.0 };
                Ok(Some(seconds + 0.3 * rng.f64() / f64::from(iterations)))
            });
            let winner = winner.unwrap().unwrap();
            assert_eq!((winner.candidate, winner.tried), (fastest, 300));
            assert!(runs < 300 * MAX_ITERATIONS / 4, "{runs}");
        }
    }

    #[test]
    fn the_runs_of_a_search_are_known_beforehand() {
        for count in [1, 2, 3, 44, 700] {
            let mut runs = 0;
            let counted = search::<()>(count, AMPLE, |candidate, iterations| {
                runs += iterations + 1;
                Ok(Some(candidate as f64))
            });
            assert!(counted.is_ok());
            assert_eq!(runs, 2 * count as u32 + runs_after_the_first_round(count), "{count}");
        }
    }

    #[test]
    fn without_a_budget_the_first_that_runs_wins() {
        let winner = search::<()>(9, Duration::ZERO, |candidate, _| Ok((candidate >= 2).then_some(1.0)));
        assert_eq!(winner, Ok(Some(Winner { candidate: 2, runners_up: Vec::new(), tried: 3 })));
    }

    #[test]
    fn the_runners_up_come_fastest_first() {
        let winner = search::<()>(7, AMPLE, |candidate, _| Ok(Some([4.0, 2.0, 7.0, 1.0, 5.0, 3.0, 6.0][candidate])));
        assert_eq!(winner, Ok(Some(Winner { candidate: 3, runners_up: vec![1, 5, 0, 4, 6, 2], tried: 7 })));
    }

    #[test]
    fn no_candidate_and_errors_are_passed_on() {
        assert_eq!(search::<()>(9, AMPLE, |_, _| Ok(None)), Ok(None));
        assert_eq!(search(9, AMPLE, |_, _| Err("lost")), Err("lost"));
    }
}
