//! A grid with one axis, as a curve. Where cells share a column of pixels, it spans their least and greatest value.

use super::figure::{DATA, Figure, Panel, Phrase, Ramp};
use super::scale::Scale;
use super::{ACCENT, Kind, Options};
use crate::reduce::{Bins, Channels, Fault, Scanner, Span, Statistics, runs};
use crate::{ColorMap, Grid, Picture, Result, remote};

pub(super) struct Curve {
    size: [usize; 2],
    cells: usize,
    bins: Vec<(Span, Option<Fault>)>,
}

impl Curve {
    pub fn sample(grid: &Grid, options: &Options) -> Result<(Kind, Statistics)> {
        let size = options.panel_size([2.2, 1.0], if options.compact { 400 } else { 560 });
        let axis = grid.axes[0];
        let bins = Bins::new(axis.len, size[0]);
        if let Some(device) = grid.remote {
            let (bins, statistics) = remote::bins(device, grid, Channels::Value, &[bins.count], false)?;
            let bins = bins.iter().map(|bin| (bin.statistics.spans[0], bin.fault())).collect();
            return Ok((Kind::Curve(Self { size, cells: axis.len, bins }), statistics));
        }
        let mut scanner = Scanner::new(grid, Channels::Value);
        let summarise = |bin| {
            runs(bins.cells(bin)).fold((Span::EMPTY, None), |(span, worst): (Span, Option<Fault>), run| {
                scanner.read(axis.offset(run.start), axis.stride, run.len());
                (span.join(Span::of(&scanner.channels[0])), worst.max(scanner.faults.iter().map(|fault| fault.1).max()))
            })
        };
        let bins = (0..bins.count).map(summarise).collect();
        Ok((Kind::Curve(Self { size, cells: axis.len, bins }), scanner.statistics))
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.bins[..])
    }

    pub fn draw(&self, caption: &[Phrase], options: &Options, span: Span, whole: bool) -> Picture {
        let (x, y) =
            (Scale::cells(&options.numbering[0], self.cells), Scale::values(span, 0.06, options.limits, whole));
        let panels = [Panel { size: self.size, x, y, heading: None, gridlines: true }];
        let mut figure = Figure::new(caption, &panels, &ColorMap::fade(ACCENT), None);
        let rect = figure.rects[0];
        let pitch = rect.width as f32 / self.bins.len() as f32;
        let middle = |bin: usize| rect.left as f32 + (bin as f32 + 0.5) * pitch;
        let point = |bin, value| [middle(bin), panels[0].place(rect, 0.0, value)[1]];

        // Short strokes overlap many times, so each is a little transparent to keep the edge soft.
        let mut pen = figure.raster.pen(rect, Ramp { opacity: if pitch < 2.0 { 0.75 } else { 1.0 }, ..DATA });
        let finite = |bin: usize| self.bins.get(bin).map(|bin| bin.0).filter(|span| !span.is_empty());
        for (bin, span) in (0..self.bins.len()).filter_map(|bin| Some((bin, finite(bin)?))) {
            let before = bin.checked_sub(1).and_then(finite);
            if let Some(before) = before {
                let from = span.min.clamp(before.min, before.max);
                pen.line(point(bin - 1, from), point(bin, from.clamp(span.min, span.max)), 0.75);
            }
            if span.min < span.max {
                pen.line(point(bin, span.min), point(bin, span.max), 0.7);
            } else if pitch >= 8.0 || before.is_none() && finite(bin + 1).is_none() {
                pen.disc(point(bin, span.min), 2.6);
            }
        }
        for (bin, fault) in self.bins.iter().enumerate().filter_map(|(bin, &(_, fault))| Some((bin, fault?))) {
            let (top, bottom) = (rect.top as f32, rect.bottom() as f32);
            figure.raster.pen(rect, fault.color()).rect([middle(bin) - 1.0, top], [middle(bin) + 1.0, bottom]);
        }
        figure.finish()
    }
}
