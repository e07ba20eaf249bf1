//! One pass over a grid that shrinks it to the size of a picture and gathers what the caption reports.

use std::ops::Range;

use crate::grid::{Grid, offsets};

/// Cells are converted this many at a time, so that each step finds them in the first-level cache.
const CHUNK: usize = 1024;

/// What is wrong with a cell. Where cells share a pixel, the greatest wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fault {
    Infinite,
    Nan,
}

/// The least and the greatest of some finite numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Span {
    pub min: f64,
    pub max: f64,
}

impl Span {
    pub const EMPTY: Self = Self { min: f64::INFINITY, max: f64::NEG_INFINITY };

    /// The span of `values`, passing over NaN.
    pub fn of(values: &[f64]) -> Self {
        let (mut min, mut max) = ([f64::INFINITY; 8], [f64::NEG_INFINITY; 8]);
        let (packets, rest) = values.as_chunks::<8>();
        for packet in packets {
            min = std::array::from_fn(|lane| if packet[lane] < min[lane] { packet[lane] } else { min[lane] });
            max = std::array::from_fn(|lane| if packet[lane] > max[lane] { packet[lane] } else { max[lane] });
        }
        Self {
            min: min.iter().chain(rest).fold(f64::INFINITY, |least, &value| least.min(value)),
            max: max.iter().chain(rest).fold(f64::NEG_INFINITY, |most, &value| most.max(value)),
        }
    }

    pub fn join(self, other: Self) -> Self {
        Self { min: self.min.min(other.min), max: self.max.max(other.max) }
    }

    pub fn is_empty(self) -> bool {
        self.min > self.max
    }
}

/// Which numbers are taken from each cell. Each is called a channel.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Channels {
    /// A scalar itself, or the length of a vector or matrix.
    Value,
    Components,
    /// The components, then the length.
    Both,
}

#[derive(Clone, Debug)]
pub(crate) struct Statistics {
    /// The span of each channel over the finite cells.
    pub spans: Vec<Span>,
    pub nan: u64,
    pub infinite: u64,
}

impl Statistics {
    /// Widens the spans to cover `other`, and keeps the greater counts.
    pub fn cover(&mut self, other: &Self) {
        self.spans.iter_mut().zip(&other.spans).for_each(|(span, &other)| *span = span.join(other));
        self.nan = self.nan.max(other.nan);
        self.infinite = self.infinite.max(other.infinite);
    }
}

/// Reads runs of cells as `f64` channels, and keeps statistics of all that it has read.
pub(crate) struct Scanner<'a> {
    grid: &'a Grid<'a>,
    kind: Channels,
    /// The last run. A faulty cell is NaN in every channel.
    pub channels: Vec<Vec<f64>>,
    /// The faulty cells of the last run, by their place in it.
    pub faults: Vec<(usize, Fault)>,
    pub statistics: Statistics,
    scratch: Vec<f64>,
}

impl<'a> Scanner<'a> {
    pub fn new(grid: &'a Grid<'a>, kind: Channels) -> Self {
        let kind = if grid.components() == 1 { Channels::Components } else { kind };
        let count = match kind {
            Channels::Value => 1,
            Channels::Components => grid.components(),
            Channels::Both => grid.components() + 1,
        };
        let statistics = Statistics { spans: vec![Span::EMPTY; count], nan: 0, infinite: 0 };
        Self { grid, kind, channels: vec![Vec::new(); count], faults: Vec::new(), statistics, scratch: Vec::new() }
    }

    pub fn read(&mut self, offset: isize, stride: isize, len: usize) {
        self.channels.iter_mut().for_each(|channel| channel.resize(len, 0.0));
        if self.kind != Channels::Value {
            for (component, channel) in self.channels[..self.grid.components()].iter_mut().enumerate() {
                self.grid.read(component, offset, stride, channel, f64::from);
            }
        }
        if self.kind != Channels::Components {
            self.read_lengths(offset, stride, len);
        }
        self.faults.clear();
        if !self.channels.iter().all(|channel| all_finite(channel)) {
            self.find_faults(offset, stride, len);
        }
        for (span, channel) in self.statistics.spans.iter_mut().zip(&self.channels) {
            *span = span.join(Span::of(channel));
        }
    }

    fn read_lengths(&mut self, offset: isize, stride: isize, len: usize) {
        let lengths = self.channels.last_mut().expect("a grid has a channel");
        lengths.fill(0.0);
        self.scratch.resize(len, 0.0);
        for component in 0..self.grid.components() {
            self.grid.read(component, offset, stride, &mut self.scratch, f64::from);
            lengths.iter_mut().zip(&self.scratch).for_each(|(sum, value)| *sum += value * value);
        }
        lengths.iter_mut().for_each(|sum| *sum = sum.sqrt());
    }

    fn find_faults(&mut self, offset: isize, stride: isize, len: usize) {
        for cell in 0..len {
            let fault = if self.channels.iter().any(|channel| channel[cell].is_nan()) {
                self.statistics.nan += 1;
                Fault::Nan
            } else if self.channels.iter().all(|channel| channel[cell].is_finite()) {
                continue;
            } else if let Some(length) = self.careful_length(offset + cell as isize * stride) {
                self.channels.last_mut().expect("a grid has a channel")[cell] = length;
                continue;
            } else {
                self.statistics.infinite += 1;
                Fault::Infinite
            };
            self.channels.iter_mut().for_each(|channel| channel[cell] = f64::NAN);
            self.faults.push((cell, fault));
        }
    }

    /// The length of a cell whose squares overflowed, or `None` if a component is itself infinite.
    fn careful_length(&self, offset: isize) -> Option<f64> {
        (0..self.grid.components()).try_fold(0.0, |length: f64, component| {
            let mut value = [0.0];
            self.grid.read(component, offset, 0, &mut value, f64::from);
            value[0].is_finite().then(|| length.hypot(value[0]).min(f64::MAX))
        })
    }
}

fn all_finite(values: &[f64]) -> bool {
    // Zero times a value is NaN unless the value is finite. Unlike a search, the sum runs in vector registers.
    let (packets, rest) = values.as_chunks::<8>();
    let sums =
        packets.iter().fold([0.0; 8], |sums, packet| std::array::from_fn(|lane| sums[lane] + 0.0 * packet[lane]));
    sums.iter().chain(rest).all(|value| value.is_finite())
}

/// Splits `cells` into the runs that a [`Scanner`] reads at a time.
pub(crate) fn runs(cells: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    cells.clone().step_by(CHUNK).map(move |start| start..cells.end.min(start + CHUNK))
}

/// Shares `cells` consecutive cells evenly among `count` bins.
#[derive(Clone, Copy)]
pub(crate) struct Bins {
    cells: usize,
    pub count: usize,
}

impl Bins {
    pub fn new(cells: usize, most: usize) -> Self {
        Self { cells, count: cells.min(most) }
    }

    pub fn cells(self, bin: usize) -> Range<usize> {
        (bin * self.cells).div_ceil(self.count)..((bin + 1) * self.cells).div_ceil(self.count)
    }

    fn of(self, cell: usize) -> usize {
        cell * self.count / self.cells
    }
}

/// The statistics of a grid with any number of axes.
pub(crate) fn survey(grid: &Grid, kind: Channels) -> Statistics {
    let mut outer = grid.axes.clone();
    let inner = outer.remove(grid.quickest_axis());
    outer.sort_by_key(|axis| std::cmp::Reverse(axis.stride.abs()));
    let mut scanner = Scanner::new(grid, kind);
    for line in offsets(&outer) {
        runs(0..inner.len).for_each(|run| scanner.read(line + inner.offset(run.start), inner.stride, run.len()));
    }
    scanner.statistics
}

/// A grid with two axes, shrunk by averaging. Bin `[i, j]` is at `i * shape[1] + j`.
pub(crate) struct Plane {
    pub shape: [usize; 2],
    pub channels: Vec<Vec<f64>>,
    /// Empty if every cell is finite.
    pub faults: Vec<Option<Fault>>,
}

impl Plane {
    /// Shrinks `grid` to at most `most` bins along each axis.
    pub fn new(grid: &Grid, kind: Channels, most: [usize; 2]) -> (Self, Statistics) {
        let along = grid.quickest_axis();
        let (outer, inner) = (grid.axes[1 - along], grid.axes[along]);
        let (lines, bins) = (Bins::new(outer.len, most[1 - along]), Bins::new(inner.len, most[along]));
        let size = lines.count * bins.count;
        let mut scanner = Scanner::new(grid, kind);
        let mut channels: Vec<_> = scanner.channels.iter().map(|_| Vec::with_capacity(size)).collect();
        let mut means = vec![Vec::new(); channels.len()];
        let mut faults = Vec::new();
        let edges: Vec<_> = (0..bins.count).map(|bin| bins.cells(bin)).collect();

        for line in 0..lines.count {
            let weight = 1.0 / lines.cells(line).len() as f64;
            for run in runs(0..inner.len) {
                means.iter_mut().for_each(Vec::clear);
                for row in lines.cells(line) {
                    scanner.read(outer.offset(row) + inner.offset(run.start), inner.stride, run.len());
                    for (mean, values) in means.iter_mut().zip(&scanner.channels) {
                        if mean.is_empty() {
                            mean.extend(values.iter().map(|value| value * weight));
                        } else {
                            mean.iter_mut().zip(values).for_each(|(mean, value)| *mean += value * weight);
                        }
                    }
                    for &(cell, fault) in &scanner.faults {
                        faults.resize(size, None);
                        let worst = &mut faults[line * bins.count + bins.of(run.start + cell)];
                        *worst = Some(fault).max(*worst);
                    }
                }
                for (channel, mean) in channels.iter_mut().zip(&means) {
                    if bins.count == inner.len {
                        channel.extend_from_slice(mean);
                        continue;
                    }
                    channel.resize((line + 1) * bins.count, 0.0);
                    for bin in bins.of(run.start)..=bins.of(run.end - 1) {
                        let cells = &edges[bin];
                        let part = &mean[cells.start.max(run.start) - run.start..cells.end.min(run.end) - run.start];
                        let weight = 1.0 / cells.len() as f64;
                        channel[line * bins.count + bin] += part.iter().map(|value| value * weight).sum::<f64>();
                    }
                }
            }
        }

        let mut shape = [lines.count, bins.count];
        if along == 0 {
            channels.iter_mut().for_each(|channel| *channel = transposed(channel, shape));
            faults = transposed(&faults, shape);
            shape.reverse();
        }
        (Self { shape, channels, faults }, scanner.statistics)
    }
}

fn transposed<T: Copy>(values: &[T], [rows, columns]: [usize; 2]) -> Vec<T> {
    (0..values.len()).map(|at| values[at % rows * columns + at / rows]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Axis, Dtype};

    fn bytes(values: impl Iterator<Item = f64>) -> Vec<u8> {
        values.flat_map(f64::to_ne_bytes).collect()
    }

    #[test]
    fn bins_average_their_cells_in_either_memory_order() {
        let (nx, ny) = (1500, 2100);
        let rows = bytes((0..nx * ny).map(|at| (at / ny * 10_000 + at % ny) as f64));
        let columns = bytes((0..nx * ny).map(|at| (at % nx * 10_000 + at / nx) as f64));
        for (data, strides) in [(&rows, [8 * ny, 8]), (&columns, [8, 8 * nx])] {
            let axes = [Axis { len: nx, stride: strides[0] as isize }, Axis { len: ny, stride: strides[1] as isize }];
            let (plane, statistics) =
                Plane::new(&Grid::new(data, Dtype::F64, &axes, 0).unwrap(), Channels::Value, [5, 7]);
            assert_eq!(statistics.spans, [Span { min: 0.0, max: 14_992_099.0 }]);
            for (at, mean) in plane.channels[0].iter().enumerate() {
                let expected = (at / 7 * 300) as f64 * 1e4 + 149.5e4 + (at % 7 * 300) as f64 + 149.5;
                assert!((mean - expected).abs() < 1e-4, "bin {at}: {mean} is not {expected}");
            }
        }
    }

    #[test]
    fn a_huge_vector_is_not_infinite() {
        let data = bytes([3e200, 4e200, f64::INFINITY, 0.0, f64::INFINITY, f64::NAN].into_iter());
        let axes = [Axis { len: 3, stride: 16 }, Axis { len: 2, stride: 8 }];
        let statistics = survey(&Grid::new(&data, Dtype::F64, &axes, 1).unwrap(), Channels::Value);
        assert!((statistics.spans[0].max / 5e200 - 1.0).abs() < 1e-12);
        assert_eq!((statistics.nan, statistics.infinite), (1, 1));
    }
}
