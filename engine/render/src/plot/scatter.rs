//! A list of 2-vectors as points, or of 3-vectors as points seen along each axis.

use super::figure::{DATA, Figure, Panel, Phrase, Ramp};
use super::scale::Scale;
use super::{ACCENT, Kind, Options};
use crate::reduce::{Channels, Scanner, Span, Statistics, runs};
use crate::{ColorMap, Grid, Picture, Result, remote};

/// More points than this only darken pixels that are already covered.
const MOST_POINTS: usize = 200_000;

pub(super) struct Scatter {
    /// One list for each coordinate. Faulty points are NaN, and are not drawn.
    coordinates: Vec<Vec<f64>>,
    /// One point of this many is kept.
    thinning: usize,
}

impl Scatter {
    pub fn sample(grid: &Grid) -> Result<(Kind, Statistics)> {
        let axis = grid.axes[0];
        let thinning = axis.len.div_ceil(MOST_POINTS);
        if let Some(device) = grid.remote {
            let (bins, statistics) =
                remote::bins(device, grid, Channels::Components, &[axis.len.div_ceil(thinning)], true)?;
            let coordinates = (0..grid.components()).map(|it| bins.iter().map(|bin| bin.means[it]).collect()).collect();
            return Ok((Kind::Scatter(Self { coordinates, thinning }), statistics));
        }
        let mut scanner = Scanner::new(grid, Channels::Components);
        let mut coordinates = vec![Vec::new(); grid.components()];
        // Points are often laid out as a lattice, of which every nth would show stripes. So the pick varies.
        let pick = |group: usize| {
            group * thinning + ((group as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % thinning
        };
        let mut picks = (0..).map(pick).peekable();
        for run in runs(0..axis.len) {
            scanner.read(axis.offset(run.start), axis.stride, run.len());
            while let Some(point) = picks.next_if(|&point| point < run.end) {
                coordinates.iter_mut().zip(&scanner.channels).for_each(|(kept, all)| kept.push(all[point - run.start]));
            }
        }
        Ok((Kind::Scatter(Self { coordinates, thinning }), scanner.statistics))
    }

    pub fn bytes(&self) -> usize {
        self.coordinates.iter().map(|list| size_of_val(&list[..])).sum()
    }

    pub fn note(&self) -> Option<String> {
        (self.thinning > 1).then(|| format!("1 point in {} drawn", self.thinning))
    }

    pub fn draw(&self, caption: &[Phrase], options: &Options, spans: &[Span], whole: bool) -> Picture {
        let (views, usual): (&[[usize; 2]], _) = match (spans.len(), options.compact) {
            (2, compact) => (&[[0, 1]], if compact { 340 } else { 440 }),
            (_, compact) => (&[[0, 1], [2, 1], [0, 2]], if compact { 200 } else { 240 }),
        };
        let scale = |axis: usize| Scale {
            name: ["x", "y", "z"][axis].to_owned(),
            ..Scale::values(spans[axis], 0.04, options.limits, whole)
        };
        let panel = |view: &[usize; 2]| {
            let [x, y] = view.map(scale);
            // Lengths look the same along both axes, unless they are so unlike that they must be different units.
            let ratio = x.half() / y.half();
            let size = options.panel_size([if (0.2..5.0).contains(&ratio) { ratio } else { 1.0 }, 1.0], usual);
            Panel { size, x, y, heading: None, gridlines: true }
        };
        let panels: Vec<_> = views.iter().map(panel).collect();
        let mut figure = Figure::new(caption, &panels, &ColorMap::fade(ACCENT), None);
        for ((panel, &[across, up]), &rect) in panels.iter().zip(views).zip(&figure.rects) {
            // Smaller and fainter as they grow many, so that density stays visible.
            let room = (rect.width * rect.height) as f32 / self.coordinates[0].len() as f32;
            let opacity = (0.35 * room.sqrt()).clamp(0.12, 0.9);
            let mut pen = figure.raster.pen(rect, Ramp { opacity, ..DATA });
            for (&x, &y) in self.coordinates[across].iter().zip(&self.coordinates[up]) {
                pen.disc(panel.place(rect, x, y), (0.2 * room.sqrt()).clamp(0.8, 3.2));
            }
        }
        figure.finish()
    }
}
