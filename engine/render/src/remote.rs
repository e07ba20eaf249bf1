//! Grids whose cells lie on a GPU. The device shrinks them to bins, and only those cross to the host.

use crate::reduce::{Channels, Fault, Plane, Span, Statistics};
use crate::{Axis, Grid, Result};

/// One thread of the device reads this many cells at most.
const CELLS_PER_THREAD: usize = 1024;

/// Asks for a grid's bins. Along an axis of `n` cells and `count` bins, bin `k` starts at `(k * n).div_ceil(count)`.
pub struct Request<'a> {
    /// Where each component of the first cell lies, in bytes.
    pub components: &'a [isize],
    pub axes: &'a [Axis],
    pub counts: &'a [usize],
    /// Whether the channels hold the components, and whether they then hold the length.
    pub channels: [bool; 2],
    /// Whether one cell of each bin, picked at random, stands in for its mean.
    pub samples: bool,
}

pub trait Remote: Sync {
    /// For each bin, last axis fastest: its numbers of cells, of NaN cells and of infinite cells, then the mean, the
    /// least and the greatest value of each channel. A faulty cell makes the mean NaN, and the other two pass it over.
    fn summarise(&self, request: &Request) -> Result<Vec<f64>>;
}

#[derive(Clone)]
pub(crate) struct Bin {
    cells: f64,
    pub means: Vec<f64>,
    pub statistics: Statistics,
}

impl Bin {
    pub fn fault(&self) -> Option<Fault> {
        (self.statistics.nan > 0).then_some(Fault::Nan).or((self.statistics.infinite > 0).then_some(Fault::Infinite))
    }

    fn add(&mut self, numbers: &[f64], samples: bool) {
        let share = numbers[0] / (self.cells + numbers[0]);
        for (channel, &[mean, min, max]) in numbers[3..].as_chunks().0.iter().enumerate() {
            if self.cells == 0.0 || !samples {
                self.means[channel] = self.means[channel] * (1.0 - share) + mean * share;
            }
            self.statistics.spans[channel] = self.statistics.spans[channel].join(Span { min, max });
        }
        self.cells += numbers[0];
        self.statistics.nan += numbers[1] as u64;
        self.statistics.infinite += numbers[2] as u64;
    }
}

/// Shrinks a grid to `counts` bins along its axes. Returns them, and the statistics of all.
pub(crate) fn bins(
    remote: &dyn Remote,
    grid: &Grid,
    kind: Channels,
    counts: &[usize],
    samples: bool,
) -> Result<(Vec<Bin>, Statistics)> {
    let kind = if grid.components() == 1 { Channels::Components } else { kind };
    let channels = [kind != Channels::Value, kind != Channels::Components];
    let width = usize::from(channels[0]) * grid.components() + usize::from(channels[1]);
    // Bins too large for a thread are cut along the densest axis first, so that threads read side by side.
    let mut fine = counts.to_vec();
    let length = |fine: &[usize], axis: usize| grid.axes[axis].len.div_ceil(fine[axis]);
    while (0..fine.len()).map(|axis| length(&fine, axis)).product::<usize>() > CELLS_PER_THREAD {
        let long = (0..fine.len()).filter(|&axis| length(&fine, axis) > 1);
        let densest = long.min_by_key(|&axis| grid.axes[axis].stride.unsigned_abs());
        fine[densest.expect("some axis is long")] *= 2;
    }
    let numbers = remote.summarise(&Request {
        components: &grid.components,
        axes: &grid.axes,
        counts: &fine,
        channels,
        samples,
    })?;

    let statistics = Statistics { spans: vec![Span::EMPTY; width], nan: 0, infinite: 0 };
    let mut whole = Bin { cells: 0.0, means: vec![0.0; width], statistics };
    let mut bins = vec![whole.clone(); counts.iter().product()];
    for (mut rest, part) in numbers.chunks(3 + 3 * width).enumerate().filter(|(_, part)| part[0] > 0.0) {
        let (mut bin, mut step) = (0, 1);
        for (&fine, &count) in fine.iter().zip(counts).rev() {
            bin += rest % fine / (fine / count) * step;
            (rest, step) = (rest / fine, step * count);
        }
        bins[bin].add(part, samples);
        whole.add(part, samples);
    }
    Ok((bins, whole.statistics))
}

/// As [`Plane::new`].
pub(crate) fn plane(remote: &dyn Remote, grid: &Grid, kind: Channels, most: [usize; 2]) -> Result<(Plane, Statistics)> {
    let shape = [0, 1].map(|axis| grid.axes[axis].len.min(most[axis]));
    let (bins, statistics) = bins(remote, grid, kind, &shape, false)?;
    let channels = (0..statistics.spans.len()).map(|channel| bins.iter().map(|bin| bin.means[channel]).collect());
    let faults = bins.iter().filter(|_| statistics.nan + statistics.infinite > 0).map(Bin::fault).collect();
    Ok((Plane { shape, channels: channels.collect(), faults }, statistics))
}
