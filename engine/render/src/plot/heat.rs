//! A grid with two axes as a heat map, an image or arrows, and one with more as slices through its middle.

use super::figure::{BLACK, DATA, Figure, Panel, Phrase, WHITE};
use super::scale::Scale;
use super::{Kind, Options};
use crate::raster::{Brush, Point, Raster, Rect};
use crate::reduce::{Bins, Channels, Plane, Span, Statistics, survey};
use crate::{ColorMap, Dtype, Grid, Picture, Result, Rgba, remote};

#[derive(Clone, Copy, PartialEq)]
enum Style {
    Values,
    /// Components are red, green and blue.
    Image,
    /// Lengths as colour, under arrows.
    Arrows,
}

struct Slice {
    plane: Plane,
    panel: Panel,
}

pub(super) struct Heat {
    style: Style,
    slices: Vec<Slice>,
}

/// A size near `usual` for an axis of `cells`, which gives every cell the same number of pixels if one is enough.
fn natural_size(cells: usize, usual: usize) -> usize {
    match usual * 4 / 3 / cells {
        0 => usual * 8 / 7,
        most => cells * ((usual + cells / 2) / cells).clamp(1, most),
    }
}

impl Heat {
    pub fn sample(grid: &Grid, options: &Options) -> Result<(Kind, Statistics)> {
        let shape = grid.shape();
        let (style, channels) = match (shape.len(), grid.components()) {
            (2, 2) => (Style::Arrows, Channels::Both),
            (2, 3) if options.colors.is_none() => (Style::Image, Channels::Components),
            (2, 4) if options.colors.is_none() && grid.dtype == Dtype::U8 => (Style::Image, Channels::Components),
            _ => (Style::Values, Channels::Value),
        };
        let (views, usual): (&[[usize; 2]], _) = match (shape.len(), options.compact) {
            (2, compact) => (&[[0, 1]], if compact { 300 } else { 448 }),
            (_, compact) => (&[[0, 1], [2, 1], [0, 2]], if compact { 160 } else { 208 }),
        };
        let longest = *shape.iter().take(3).max().expect("two axes or more");
        let pixels_per_cell = natural_size(longest, usual) as f64 / longest as f64;

        let mut statistics = match grid.remote {
            _ if shape.len() == 2 => None,
            Some(device) => Some(remote::bins(device, grid, channels, &vec![1; shape.len()], false)?.1),
            None => Some(survey(grid, channels)),
        };
        let slice = |view: &[usize; 2]| {
            let (mut slice, mut fixed) = (grid.clone(), Vec::new());
            for axis in (0..shape.len()).rev().filter(|axis| !view.contains(axis)) {
                let numbering = &options.numbering[axis];
                slice = slice.slice(axis, shape[axis] / 2);
                fixed.insert(0, format!("{} = {}", numbering.name, numbering.index(shape[axis] / 2)));
            }
            if view[0] > view[1] {
                slice.axes.reverse();
            }
            let extent = view.map(|axis| shape[axis] as f64);
            let size =
                options.panel_size(extent, ((extent[0].max(extent[1]) * pixels_per_cell).round() as usize).max(64));
            let (plane, found) = match grid.remote {
                Some(device) => remote::plane(device, &slice, channels, size)?,
                None => Plane::new(&slice, channels, size),
            };
            statistics.get_or_insert(found);
            let [x, y] = view.map(|axis| Scale::cells(&options.numbering[axis], shape[axis]));
            let heading = (!fixed.is_empty()).then(|| fixed.join(", "));
            Ok(Slice { plane, panel: Panel { size, x, y, heading, gridlines: false } })
        };
        let slices = views.iter().map(slice).collect::<Result<_>>()?;
        Ok((Kind::Heat(Self { style, slices }), statistics.expect("one view or more")))
    }

    pub fn is_image(&self) -> bool {
        self.style == Style::Image
    }

    pub fn is_indexed(&self) -> bool {
        self.style == Style::Values
    }

    pub fn bytes(&self) -> usize {
        self.slices.iter().flat_map(|slice| &slice.plane.channels).map(|channel| size_of_val(&channel[..])).sum()
    }

    pub fn draw(&self, caption: &[Phrase], options: &Options, span: Span, whole: bool) -> Result<Picture> {
        let (span, colors) = self.coloring(options, span, whole)?;
        let scale = Scale::values(span, 0.0, options.limits, whole);
        let panels: Vec<_> = self.slices.iter().map(|slice| slice.panel.clone()).collect();
        let mut figure = Figure::new(caption, &panels, &colors, (!self.is_image()).then_some(&scale));

        if !self.is_image() {
            for (Slice { plane, .. }, &rect) in self.slices.iter().zip(&figure.rects) {
                let levels = scale.levels(plane.channels.last().expect("a channel"), DATA.top);
                figure.raster.stretch(rect, plane.shape, |bin| DATA.first + levels[bin]);
                mark_faults(&mut figure.raster, rect, plane, |index| index);
            }
        }
        if self.is_indexed() {
            return Ok(figure.finish());
        }

        let (plane, rect, palette) = (&self.slices[0].plane, figure.rects[0], *figure.palette);
        let mut raster = figure.finish().into_full();
        if self.is_image() {
            let [red, green, blue] = [0, 1, 2].map(|channel| scale.levels(&plane.channels[channel], 255));
            raster.stretch(rect, plane.shape, |bin| [red[bin], green[bin], blue[bin], 255]);
        } else {
            let flips = [&panels[0].x, &panels[0].y].map(|axis| axis.half().signum());
            draw_arrows(&mut raster, rect, plane, flips);
        }
        mark_faults(&mut raster, rect, plane, |index| palette[index as usize]);
        Ok(Picture::Full(raster))
    }

    /// The range that colours cover where the options set none, and the colours.
    fn coloring(&self, options: &Options, span: Span, whole: bool) -> Result<(Span, ColorMap)> {
        if let Some(colors) = &options.colors {
            return Ok((span, colors.clone()));
        }
        let full = if whole { 255.0 } else { 1.0 };
        let reach = span.max.max(-span.min);
        if self.is_image() && span.min >= -0.01 * full && span.max <= 1.01 * full {
            Ok((Span { min: 0.0, max: full }, ColorMap::named("gray")?))
        } else if !self.is_image() && options.limits == [None; 2] && span.max.min(-span.min) > reach.abs() / 4.0 {
            // Values well to both sides of zero: the sign is what one looks for first.
            Ok((Span { min: -reach, max: reach }, ColorMap::named("RdBu_r")?))
        } else if !self.is_image() && matches!(options.limits, [Some(low), Some(high)] if low == -high) {
            Ok((span, ColorMap::named("RdBu_r")?))
        } else {
            Ok((span, ColorMap::named("viridis")?))
        }
    }
}

/// Paints faulty bins. A few small ones would be missed, so they are drawn larger, inside a ring.
fn mark_faults<P: Copy + Brush<P>>(raster: &mut Raster<P>, rect: Rect, plane: &Plane, color: impl Fn(u8) -> P) {
    let pitch = [rect.width as f32 / plane.shape[0] as f32, rect.height as f32 / plane.shape[1] as f32];
    let faults = plane.faults.iter().enumerate().filter_map(|(bin, &fault)| {
        let (i, j) = ((bin / plane.shape[1]) as f32 + 0.5, (bin % plane.shape[1]) as f32 + 0.5);
        Some(([rect.left as f32 + i * pitch[0], rect.bottom() as f32 - j * pitch[1]], fault?.color()))
    });
    let few = pitch[0].min(pitch[1]) < 6.0 && faults.clone().count() <= 200;
    let mut square = |[x, y]: Point, index: u8, least: f32| {
        let [across, up] = pitch.map(|pitch| (pitch / 2.0).max(least));
        raster.pen(rect, color(index)).rect([x - across, y - up], [x + across, y + up]);
    };
    if few {
        faults.clone().for_each(|(centre, _)| square(centre, BLACK, 5.5));
        faults.clone().for_each(|(centre, _)| square(centre, WHITE, 4.5));
    }
    faults.for_each(|(centre, index)| square(centre, index, if few { 3.5 } else { 0.0 }));
}

/// Draws the mean vector of each block of bins. `flips` is -1 for an axis that runs backwards.
fn draw_arrows(raster: &mut Raster<Rgba>, rect: Rect, plane: &Plane, flips: [f64; 2]) {
    const SPACING: usize = 22;
    let [across, up] = [
        Bins::new(plane.shape[0], rect.width.div_ceil(SPACING)),
        Bins::new(plane.shape[1], rect.height.div_ceil(SPACING)),
    ];
    let mut arrows = Vec::new();
    for (columns, rows) in (0..across.count).flat_map(|i| (0..up.count).map(move |j| (across.cells(i), up.cells(j)))) {
        let weight = 1.0 / (columns.len() * rows.len()) as f64;
        let mean = [0, 1].map(|channel| {
            let block = columns.clone().flat_map(|i| &plane.channels[channel][i * plane.shape[1]..][rows.clone()]);
            block.filter(|value| value.is_finite()).map(|value| value * weight).sum::<f64>() * flips[channel]
        });
        let x = rect.left as f32 + ((columns.start + columns.end) * rect.width) as f32 / (2 * plane.shape[0]) as f32;
        let y = rect.bottom() as f32 - ((rows.start + rows.end) * rect.height) as f32 / (2 * plane.shape[1]) as f32;
        arrows.push((x, y, mean));
    }
    let longest = arrows.iter().map(|(_, _, mean)| mean[0].hypot(mean[1])).fold(0.0, f64::max);
    let room = 0.88 * (rect.width / across.count).min(rect.height / up.count) as f32;
    // A dark edge keeps white arrows visible on the bright end of the colour map.
    for (color, radius) in [([0, 0, 0, 70], 1.4), ([255; 4], 0.6)] {
        let mut pen = raster.pen(rect, color);
        for &(x, y, [u, v]) in &arrows {
            // The square root keeps the direction of slow flow readable beside fast flow.
            let length = (u.hypot(v) / longest).sqrt() as f32 * room;
            let [dx, dy] = [u, -v].map(|part| (part / u.hypot(v)) as f32 * length / 2.0);
            if length >= 2.0 {
                pen.arrow([x - dx, y - dy], [x + dx, y + dy], (0.35 * length).min(8.0), radius);
            }
        }
    }
}
