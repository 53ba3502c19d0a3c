//! The `memory` and `memory-ladder` kernels.

use std::collections::BTreeMap;
use std::time::Duration;

use itertools::iproduct;

use super::{Group, Step, all};
use crate::backend::gpu::api::{DeviceBuffer, Grid, Kernel, Span};
use crate::backend::gpu::patterns;
use crate::backend::gpu::resources::DeviceResources;
use crate::backend::payload::MemoryData;
use crate::backend::{Failure, Timing};
use crate::compute::search;
use crate::work::{DataType, LadderStep, MemoryKernel, MemorySpec, Work};

/// How far each array is shifted against the one before in `offset-buffers`: an odd number of 256-byte channel stripes.
const STAGGER: usize = 17 * 256;
const SEARCH_BUDGET: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
enum Variant {
    Kernel(Kernel, Grid),
    /// The runtime's own copy.
    Runtime,
}

fn variants(spec: &MemorySpec) -> Result<Vec<Variant>, Failure> {
    use Kernel::*;
    let with_each_grid = |kernels: &'static [Kernel]| {
        iproduct!(kernels, [Grid::Covering, Grid::Resident]).map(|(kernel, grid)| Variant::Kernel(*kernel, grid))
    };
    let (kernel, grid) = match (spec.kernel, spec.step) {
        (MemoryKernel::Copy, None) => {
            return Ok(with_each_grid(&[CopyVectors, CopyBlocks, CopyBlocksBypass])
                .chain([Variant::Runtime])
                .collect());
        }
        (MemoryKernel::Copy, Some(_)) => return Err(Failure::unsupported("the ladder has only additions")),
        _ if spec.dtype != DataType::Fp16 => return Err(Failure::unsupported("a GPU adds only fp16")),
        (_, None) => return Ok(with_each_grid(&[AddVectors, AddBlocks, AddBlocksBypass, AddBufferedBypass]).collect()),
        (_, Some(LadderStep::Scalar)) => (AddScalars, Grid::One),
        (_, Some(LadderStep::Vector)) => (AddVectors, Grid::One),
        (_, Some(LadderStep::AllCores)) => (AddVectors, Grid::Resident),
        (_, Some(LadderStep::LargerBlocks)) => (AddBlocks, Grid::Resident),
        (_, Some(LadderStep::DoubleBuffering)) => (AddBuffered, Grid::Resident),
        (_, Some(LadderStep::CacheBypass | LadderStep::OffsetBuffers)) => (AddBufferedBypass, Grid::Resident),
    };
    Ok(vec![Variant::Kernel(kernel, grid)])
}

struct Arrays {
    _buffers: Vec<DeviceBuffer>,
    /// z, x and y.
    spans: [Span; 3],
    data: MemoryData,
}

impl Arrays {
    fn new(gpu: &DeviceResources, spec: &MemorySpec) -> Result<Self, Failure> {
        let data = MemoryData::new(spec, gpu.config.seed);
        let stagger = if spec.step == Some(LadderStep::OffsetBuffers) { STAGGER } else { 0 };
        let (mut buffers, mut spans) = (Vec::new(), [Span::EMPTY; 3]);
        for (place, pattern) in [&data.z, &data.x, &data.y].into_iter().enumerate().filter(|(_, p)| !p.is_empty()) {
            let buffer = DeviceBuffer::new(&gpu.device, place * stagger + pattern.len())?;
            spans[place] = buffer.span().slice(place * stagger, pattern.len());
            buffers.push(buffer);
        }
        Ok(Self { _buffers: buffers, spans, data })
    }

    fn time(&self, gpu: &DeviceResources, variant: Variant, iterations: u32) -> Result<f64, Failure> {
        let (stream, kernels) = (gpu.stream(), gpu.kernels()?);
        stream.time(iterations, || match variant {
            Variant::Kernel(kernel, grid) => kernels.launch(stream, kernel, grid, self.spans),
            Variant::Runtime => stream.copy(self.spans[0], self.spans[1]),
        })
    }
}

pub struct MemoryKernels {
    specs: Vec<MemorySpec>,
    arrays: BTreeMap<usize, Arrays>,
    chosen: BTreeMap<usize, Variant>,
}

impl MemoryKernels {
    pub fn open(gpu: &mut DeviceResources, works: &[Work]) -> Result<Self, Failure> {
        let specs = all(works, |work| if let Work::Memory { spec, .. } = work { Some(spec.clone()) } else { None })?;
        gpu.free_buffers();
        gpu.kernels()?;
        Ok(Self { specs, arrays: BTreeMap::new(), chosen: BTreeMap::new() })
    }

    fn prepared(&self, index: usize) -> Result<(&Arrays, Variant), Failure> {
        self.arrays.get(&index).zip(self.chosen.get(&index).copied()).ok_or_else(super::unprepared)
    }
}

impl Step for MemoryKernels {
    fn prepare(&mut self, gpu: &mut DeviceResources, _: &Group, index: usize) -> Result<String, Failure> {
        let variants = variants(&self.specs[index])?;
        self.arrays.insert(index, Arrays::new(gpu, &self.specs[index])?);
        let arrays = &self.arrays[&index];
        patterns::fill(gpu, arrays.spans[1], &arrays.data.x)?;
        patterns::fill(gpu, arrays.spans[2], &arrays.data.y)?;
        let time = |candidate: usize, iterations| arrays.time(gpu, variants[candidate], iterations).map(Some);
        let variant = variants[search(variants.len(), SEARCH_BUDGET, time)?.map_or(0, |winner| winner.candidate)];
        self.chosen.insert(index, variant);
        Ok(match variant {
            Variant::Kernel(kernel, grid) => format!("kernel {kernel}, {grid}"),
            Variant::Runtime => gpu.device.copy_call().to_owned(),
        })
    }

    fn time(
        &mut self,
        gpu: &DeviceResources,
        _: &Group,
        index: usize,
        iterations: u32,
    ) -> Result<Vec<Timing>, Failure> {
        let (arrays, variant) = self.prepared(index)?;
        Ok(vec![Timing { part: 0, seconds: arrays.time(gpu, variant, iterations)?, wall: None }])
    }

    fn prime(&mut self, gpu: &DeviceResources, index: usize) -> Result<(), Failure> {
        gpu.poison(self.prepared(index)?.0.spans[0])
    }

    fn check(&mut self, gpu: &DeviceResources, index: usize) -> Result<(), Failure> {
        let (arrays, _) = self.prepared(index)?;
        patterns::check(gpu, arrays.spans[0], &arrays.data.z)
    }
}
