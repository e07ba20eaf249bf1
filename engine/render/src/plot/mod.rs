//! Plots of fields. A [`Plot`] is a grid reduced to what its picture needs; the grid's shape decides the kind.

mod curve;
mod figure;
mod heat;
mod scale;
mod scatter;

pub(crate) use figure::fixed_colors;
pub use scale::Numbering;

use self::curve::Curve;
use self::figure::Phrase;
use self::heat::Heat;
use self::scatter::Scatter;
use crate::color::hex;
use crate::reduce::{Fault, Span, Statistics};
use crate::{ColorMap, Grid, MAX_SIDE, Picture, Result, Rgba, require};

/// The colour of curves and points.
const ACCENT: Rgba = hex(0x2f86e6);

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The phrases that open the caption, such as a name, the shape and the type.
    pub heading: Vec<String>,
    /// One for each axis of the grid.
    pub numbering: Vec<Numbering>,
    pub colors: Option<ColorMap>,
    /// The ends of the range of values. A missing one comes from the data.
    pub limits: [Option<f64>; 2],
    /// The longer side of a panel in pixels, or both sides.
    pub size: Option<Size>,
    /// Whether to choose a smaller size, for a picture that is one of many.
    pub compact: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Size {
    Longest(usize),
    Exactly([usize; 2]),
}

impl Options {
    fn check(&self, grid: &Grid) -> Result<()> {
        let shape = grid.shape();
        require!(!shape.is_empty() && !shape.contains(&0) && grid.components() > 0, "there are no cells to draw");
        require!(self.numbering.len() == shape.len(), "each of the {} axes needs a numbering", shape.len());
        let sides = match self.size {
            Some(Size::Longest(side)) => vec![side],
            Some(Size::Exactly(sides)) => sides.to_vec(),
            None => Vec::new(),
        };
        for side in sides {
            require!(
                (16..=MAX_SIDE / 2).contains(&side),
                "size must be between 16 and {} pixels, got {side}",
                MAX_SIDE / 2
            );
        }
        for limit in self.limits.into_iter().flatten() {
            require!(limit.is_finite(), "vmin and vmax must be finite, got {limit}");
        }
        if let [Some(min), Some(max)] = self.limits {
            require!(min < max, "vmin ({min}) must be less than vmax ({max})");
        }
        Ok(())
    }

    /// The size of a panel whose sides are in the ratio of `extent`, with `usual` as its longer side by default.
    fn panel_size(&self, extent: [f64; 2], usual: usize) -> [usize; 2] {
        let longest = match self.size {
            Some(Size::Exactly(sides)) => return sides,
            Some(Size::Longest(side)) => side,
            None => usual,
        };
        // A sliver is stretched until it can be read.
        extent.map(|side| ((side / extent[0].max(extent[1]) * longest as f64).round() as usize).max(longest.min(64)))
    }
}

enum Kind {
    Curve(Curve),
    Scatter(Scatter),
    Heat(Heat),
}

pub struct Plot {
    kind: Kind,
    pub(crate) statistics: Statistics,
    components: usize,
    integers: bool,
}

impl Plot {
    pub fn new(grid: &Grid, options: &Options) -> Result<Self> {
        options.check(grid)?;
        let (kind, statistics) = match (grid.axes.len(), grid.components()) {
            (1, 2 | 3) => Scatter::sample(grid),
            (1, _) => Curve::sample(grid, options),
            _ => Heat::sample(grid, options),
        }?;
        Ok(Self { kind, statistics, components: grid.components(), integers: grid.dtype.is_integer() })
    }

    pub fn draw(&self, options: &Options) -> Result<Picture> {
        self.draw_within(options, &self.statistics, None)
    }

    /// The caption, as plain text.
    pub fn caption(&self, options: &Options) -> String {
        self.describe(options, &self.statistics)
    }

    /// Draws with the ranges and caption of `statistics`, which may cover more than this plot.
    pub(crate) fn draw_within(
        &self,
        options: &Options,
        statistics: &Statistics,
        note: Option<String>,
    ) -> Result<Picture> {
        let mut caption = self.phrases(options, statistics);
        caption.extend(note.map(Phrase::from));
        Ok(match &self.kind {
            Kind::Curve(curve) => curve.draw(&caption, options, statistics.spans[0], self.is_whole()),
            Kind::Scatter(scatter) => scatter.draw(&caption, options, &statistics.spans, self.is_whole()),
            Kind::Heat(heat) => heat.draw(&caption, options, self.span(statistics), self.is_whole())?,
        })
    }

    pub(crate) fn describe(&self, options: &Options, statistics: &Statistics) -> String {
        self.phrases(options, statistics).into_iter().map(|phrase| phrase.text).collect::<Vec<_>>().join(", ")
    }

    /// Roughly the memory that this plot holds.
    pub(crate) fn bytes(&self) -> usize {
        match &self.kind {
            Kind::Curve(curve) => curve.bytes(),
            Kind::Scatter(scatter) => scatter.bytes(),
            Kind::Heat(heat) => heat.bytes(),
        }
    }

    /// Whether the picture is mostly gradual changes of palette index.
    pub(crate) fn is_smooth(&self) -> bool {
        matches!(&self.kind, Kind::Heat(heat) if heat.is_indexed())
    }

    /// Whether the picture shows the lengths of cells, and not their components.
    fn shows_lengths(&self) -> bool {
        match &self.kind {
            Kind::Scatter(_) => false,
            Kind::Heat(heat) if heat.is_image() => false,
            _ => self.components > 1,
        }
    }

    fn is_whole(&self) -> bool {
        self.integers && !self.shows_lengths()
    }

    fn span(&self, statistics: &Statistics) -> Span {
        let shown = if self.shows_lengths() { statistics.spans.len() - 1 } else { 0 };
        statistics.spans[shown..].iter().fold(Span::EMPTY, |all, &span| all.join(span))
    }

    fn phrases(&self, options: &Options, statistics: &Statistics) -> Vec<Phrase> {
        let mut phrases: Vec<_> = options.heading.iter().cloned().map(Phrase::from).collect();
        let span = self.span(statistics);
        if !span.is_empty() {
            let [min, max] = scale::ends(span, self.is_whole());
            let what = if self.shows_lengths() { "norm" } else { "range" };
            phrases.push(format!("{what} {min} to {max}").into());
        }
        for (count, name, fault) in
            [(statistics.nan, "NaN", Fault::Nan), (statistics.infinite, "infinite", Fault::Infinite)]
        {
            if count > 0 {
                phrases.push(Phrase { text: format!("{count} {name}"), swatch: Some(fault) });
            }
        }
        if statistics.nan + statistics.infinite == 0 && !self.integers {
            phrases.push("all finite".to_owned().into());
        }
        if let Kind::Scatter(scatter) = &self.kind {
            phrases.extend(scatter.note().map(Phrase::from));
        }
        phrases
    }
}
