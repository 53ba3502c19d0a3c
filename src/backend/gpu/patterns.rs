//! Filling a card's buffers with a pattern, and checking them against one.
//!
//! Kernels do both on the card, so only a tile goes up and two words come back. The host does the bytes beyond the last
//! whole word. It does everything where the kernels could not be compiled, and checks a pattern that has a tolerance.

use super::api::{Module, Span, WORD};
use super::resources::DeviceResources;
use crate::backend::Failure;
use crate::backend::payload::{Pattern, Segment};

/// Where the tile starts in the scratch buffer. The outcome of a check comes before it.
const TILE_OFFSET: usize = 256;
/// A word of poison, which both words of the outcome start as.
const UNTOUCHED: u64 = u64::MAX;

/// Writes the pattern at the start of `to`.
pub fn fill(gpu: &DeviceResources, to: Span, pattern: &Pattern) -> Result<(), Failure> {
    for segment in pattern.segments() {
        let mut done = 0;
        if let Ok(kernels) = gpu.kernels() {
            done = whole_words(segment);
            let tile = Tile::upload(gpu, pattern, segment)?;
            kernels.fill(gpu.stream(), to.slice(segment.offset, done), tile.on_card)?;
            gpu.stream().finish()?;
        }
        let start = segment.offset + done;
        gpu.upload(to.slice(start, segment.len - done), |offset, bytes| pattern.write(start + offset, bytes))?;
    }
    Ok(())
}

/// Compares the start of `found` with the pattern.
pub fn check(gpu: &DeviceResources, found: Span, pattern: &Pattern) -> Result<(), Failure> {
    for segment in pattern.segments() {
        let mut done = 0;
        if let Ok(kernels) = gpu.kernels()
            && pattern.is_exact()
            && segment.len >= WORD
        {
            done = whole_words(segment);
            check_on_card(gpu, &kernels, found, pattern, segment)?;
        }
        check_on_host(gpu, found, pattern, segment.offset + done, segment.len - done)?;
    }
    Ok(())
}

fn whole_words(segment: Segment) -> usize {
    segment.len - segment.len % WORD
}

fn check_on_host(
    gpu: &DeviceResources,
    found: Span,
    pattern: &Pattern,
    start: usize,
    len: usize,
) -> Result<(), Failure> {
    gpu.download(found.slice(start, len), |offset, bytes| pattern.check(start + offset, bytes))
}

/// Passes only if the card found no difference and also returns the sum of the right words, which the host works out
/// for itself. The sum includes a number that is new for each check, so an earlier outcome cannot stand in for it.
fn check_on_card(
    gpu: &DeviceResources,
    kernels: &Module,
    found: Span,
    pattern: &Pattern,
    segment: Segment,
) -> Result<(), Failure> {
    let (tile, body) = (Tile::upload(gpu, pattern, segment)?, found.slice(segment.offset, whole_words(segment)));
    let (outcome, nonce) = (gpu.scratch().first(2 * WORD), fastrand::u64(..));
    gpu.poison(outcome)?;
    kernels.check(gpu.stream(), body, tile.on_card, outcome, nonce)?;
    let [first_wrong, total] = gpu.download_words(outcome)?;

    if first_wrong < (body.len / WORD) as u64 {
        let start = segment.offset + first_wrong as usize * WORD;
        check_on_host(gpu, found, pattern, start, WORD)?;
        return Err(Failure::wrong_data(format!(
            "the card read bytes {start} to {} of {} wrongly, although the host then read them rightly",
            start + WORD - 1,
            pattern.len()
        )));
    }
    let right_total = UNTOUCHED.wrapping_add(nonce).wrapping_add(tile.sum(body.len / WORD));
    if [first_wrong, total] != [UNTOUCHED, right_total] {
        return Err(Failure::error("the check on the card did not read the whole buffer, so the data is unchecked"));
    }
    Ok(())
}

/// The first words of a segment: as many as it takes until they repeat.
struct Tile {
    words: Vec<u64>,
    on_card: Span,
}

impl Tile {
    fn upload(gpu: &DeviceResources, pattern: &Pattern, segment: Segment) -> Result<Self, Failure> {
        // Whatever the period in bytes, that many words are a whole number of periods.
        let mut words = vec![0u64; segment.period.min(segment.len / WORD)];
        pattern.write(segment.offset, bytemuck::cast_slice_mut(&mut words));
        let on_card = gpu.scratch().slice(TILE_OFFSET, words.len() * WORD);
        gpu.upload_bytes(on_card, bytemuck::cast_slice(&words))?;
        Ok(Self { words, on_card })
    }

    /// The wrapping sum of the first `count` words of the repeated tile.
    fn sum(&self, count: usize) -> u64 {
        let sum_of = |words: &[u64]| words.iter().fold(0u64, |sum, word| sum.wrapping_add(*word));
        let (repeats, rest) = (count / self.words.len(), count % self.words.len());
        sum_of(&self.words).wrapping_mul(repeats as u64).wrapping_add(sum_of(&self.words[..rest]))
    }
}
