//! A copy through host memory, which needs neither peer access nor IPC.
//!
//! The source fills a ring of pieces in shared memory while the destination empties it, so the two halves overlap.

use std::rc::Rc;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::backend::Failure;
use crate::backend::gpu::api::{Device, Event, Locator, SharedMemory, Span, Stream};
use crate::units::Bytes;

const SLOTS: usize = 4;
/// On ROCm the event after each piece stalls the copy engine, which smaller pieces would show. Larger ones would be
/// much of a 256 MiB message, whose first piece overlaps with nothing.
const LARGEST_PIECE: usize = 16 << 20;

/// Also the number of the counter in which that side says how many pieces it has done.
#[derive(Clone, Copy, PartialEq)]
enum Side {
    Source,
    Destination,
}

/// One rank's side of a ring.
pub struct Ring {
    memory: SharedMemory,
    side: Side,
    copied: Vec<Event>,
}

impl Ring {
    pub fn at_source(device: &Rc<Device>, message: Bytes) -> Result<Self, Failure> {
        let memory = SharedMemory::new(2, SLOTS * message.as_usize().clamp(1, LARGEST_PIECE))?;
        Self::new(device, memory, Side::Source)
    }

    pub fn at_destination(device: &Rc<Device>, locator: &Locator) -> Result<Self, Failure> {
        Self::new(device, SharedMemory::open(locator)?, Side::Destination)
    }

    fn new(device: &Rc<Device>, memory: SharedMemory, side: Side) -> Result<Self, Failure> {
        let copied = (0..SLOTS).map(|_| Event::new(device)).collect::<Result<_, _>>()?;
        Ok(Self { memory: memory.pinned(device)?, side, copied })
    }

    pub fn locator(&self) -> Locator {
        self.memory.locator.clone()
    }

    /// Or pieces left from an earlier run would pass for ones that the source failed to write.
    pub fn poison(&mut self, byte: u8) {
        if self.side == Side::Source {
            self.memory.fill(byte);
        }
    }

    /// Both sides must call this before either advances.
    pub fn pump(&self, buffer: Span) -> Pump<'_> {
        self.memory.counters()[self.side as usize].store(0, Release);
        let piece = self.memory.data().len / SLOTS;
        Pump { ring: self, buffer, piece, total: 0, queued: 0, done: 0 }
    }
}

/// Moves a device buffer through a ring, some number of times.
pub struct Pump<'a> {
    ring: &'a Ring,
    buffer: Span,
    piece: usize,
    total: usize,
    queued: usize,
    done: usize,
}

impl Pump<'_> {
    /// Adds one pass over the buffer.
    pub fn add_pass(&mut self) {
        self.total += self.buffer.len.div_ceil(self.piece);
    }

    pub fn is_done(&self) -> bool {
        self.done == self.total
    }

    /// Whether all that it waits for is its peer.
    pub fn is_starved(&self) -> bool {
        self.done == self.queued
    }

    /// Does what it can without waiting, and says whether that was anything.
    pub fn advance(&mut self, stream: &Stream) -> Result<bool, Failure> {
        let (side, counters) = (self.ring.side, self.ring.memory.counters());
        let allowed = match side {
            Side::Source => counters[Side::Destination as usize].load(Acquire) as usize + SLOTS,
            Side::Destination => counters[Side::Source as usize].load(Acquire) as usize,
        };
        if self.queued < allowed.min(self.total) {
            self.queue(stream)?;
        } else if self.done < self.queued && stream.has_reached(&self.ring.copied[self.done % SLOTS])? {
            self.done += 1;
            counters[side as usize].store(self.done as u64, Release);
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn queue(&mut self, stream: &Stream) -> Result<(), Failure> {
        let (slot, offset) = (self.queued % SLOTS, self.queued % self.buffer.len.div_ceil(self.piece) * self.piece);
        let on_device = self.buffer.slice(offset, self.piece.min(self.buffer.len - offset));
        let on_host = self.ring.memory.data().slice(slot * self.piece, on_device.len);
        match self.ring.side {
            Side::Source => stream.copy(on_host, on_device)?,
            Side::Destination => stream.copy(on_device, on_host)?,
        }
        self.queued += 1;
        stream.record(&self.ring.copied[slot])
    }
}
