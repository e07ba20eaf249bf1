//! The layout of a plot and everything around its data: caption, axes and colour bar.
//!
//! The background is transparent and the lettering a middle grey, so one picture suits light and dark notebooks.

use wide::f32x4;

use super::scale::Scale;
use crate::color::hex;
use crate::raster::{Brush, Pen, Point, Raster, Rect};
use crate::reduce::Fault;
use crate::{ColorMap, Picture, Rgba, text};

/// Consecutive palette entries. As a brush, it takes them to run from transparent to opaque.
#[derive(Clone, Copy)]
pub(super) struct Ramp {
    pub first: u8,
    /// The number of entries, less one.
    pub top: u8,
    pub opacity: f32,
}

impl Brush<u8> for Ramp {
    fn blend(self, pixels: &mut [u8; 4], coverage: f32x4) {
        for (pixel, coverage) in pixels.iter_mut().zip(coverage.to_array()).filter(|(_, coverage)| *coverage > 0.0) {
            let level = pixel.checked_sub(self.first).filter(|&level| level <= self.top).unwrap_or(0);
            let gain = (f32::from(self.top - level) * coverage * self.opacity + 0.5) as u8;
            if gain > 0 {
                *pixel = self.first + level + gain;
            }
        }
    }
}

/// One palette entry.
impl Brush<u8> for u8 {
    fn blend(self, pixels: &mut [u8; 4], coverage: f32x4) {
        for (pixel, _) in pixels.iter_mut().zip(coverage.to_array()).filter(|(_, coverage)| *coverage >= 0.5) {
            *pixel = self;
        }
    }
}

const INK: Ramp = Ramp { first: 0, top: 15, opacity: 1.0 };
pub(super) const NAN: u8 = 16;
pub(super) const INFINITE: u8 = 17;
pub(super) const WHITE: u8 = 18;
pub(super) const BLACK: u8 = 19;
pub(super) const DATA: Ramp = Ramp { first: 20, top: 235, opacity: 1.0 };

/// The palette's entries before [`DATA`].
pub(crate) fn fixed_colors() -> impl Iterator<Item = Rgba> {
    let ink: Vec<_> = ColorMap::fade(hex(0x777d86)).levels(INK.top as usize + 1).collect();
    ink.into_iter().chain([0xff1fd0, 0xff7a00, 0xffffff, 0x000000].map(hex))
}

impl Fault {
    pub(super) fn color(self) -> u8 {
        match self {
            Self::Nan => NAN,
            Self::Infinite => INFINITE,
        }
    }
}

const TICK_FONT: f32 = 11.0;
const CAPTION_FONT: f32 = 12.5;
const LINE: usize = 19;
const TICK: usize = 4;
const BAR: usize = 12;
const SWATCH: f32 = 14.0;

#[derive(Clone)]
pub(super) struct Panel {
    pub size: [usize; 2],
    pub x: Scale,
    pub y: Scale,
    pub heading: Option<String>,
    pub gridlines: bool,
}

impl Panel {
    /// Where a pair of values lies when the panel fills `rect`.
    pub fn place(&self, rect: Rect, x: f64, y: f64) -> Point {
        let far = |fraction: f32| fraction.clamp(-1e3, 1e3);
        [
            rect.left as f32 + far(self.x.fraction(x)) * rect.width as f32,
            rect.bottom() as f32 - far(self.y.fraction(y)) * rect.height as f32,
        ]
    }
}

/// One phrase of a caption, perhaps after a square of colour.
pub(super) struct Phrase {
    pub text: String,
    pub swatch: Option<Fault>,
}

impl From<String> for Phrase {
    fn from(text: String) -> Self {
        Self { text, swatch: None }
    }
}

pub(super) struct Figure {
    pub raster: Raster<u8>,
    pub palette: Box<[Rgba; 256]>,
    /// Where each panel's data goes.
    pub rects: Vec<Rect>,
}

type Ticks = Vec<(f32, String)>;

fn widest(ticks: &Ticks) -> usize {
    ticks.iter().map(|(_, label)| text::width(label, TICK_FONT).ceil() as usize).max().unwrap_or(0)
}

fn upright_ticks(scale: &Scale, height: usize) -> Ticks {
    scale.ticks((height / 45).max(6).min(height / 14))
}

/// As many ticks as leave room between their labels.
fn level_ticks(scale: &Scale, width: usize) -> Ticks {
    let fits = |ticks: &Ticks| ticks.len() * (widest(ticks) + 12) <= width;
    (2..=(width / 55).max(6)).rev().map(|most| scale.ticks(most)).find(fits).unwrap_or_else(|| scale.ticks(2))
}

impl Figure {
    /// Lays `panels` out in a row under `caption`, and draws all but their data.
    pub fn new(caption: &[Phrase], panels: &[Panel], colors: &ColorMap, bar: Option<&Scale>) -> Self {
        let tallest = panels.iter().map(|panel| panel.size[1]).max().unwrap_or(0);
        let ticks: Vec<_> = panels
            .iter()
            .map(|panel| [level_ticks(&panel.x, panel.size[0]), upright_ticks(&panel.y, panel.size[1])])
            .collect();
        let bar_ticks = bar.map(|scale| upright_ticks(scale, tallest));

        let mut rects = Vec::new();
        let mut right = 0;
        for (panel, [_, y_ticks]) in panels.iter().zip(&ticks) {
            let name = if panel.y.name.is_empty() { 0 } else { 14 };
            let left = right + if right == 0 { 2 } else { 18 } + name + widest(y_ticks) + TICK + 4;
            rects.push(Rect { left, top: tallest - panel.size[1], width: panel.size[0], height: panel.size[1] });
            right = left + panel.size[0];
        }
        let overhang = ticks.last().map_or(0, |[x_ticks, _]| widest(x_ticks) / 2 + 4);
        let width = right + bar_ticks.as_ref().map_or(overhang, |ticks| 14 + BAR + TICK + 6 + widest(ticks));

        let (phrases, caption_right) = flow(caption, rects[0].left as f32 - 1.0, width.max(440) as f32);
        let headings = if panels.iter().any(|panel| panel.heading.is_some()) { LINE } else { 0 };
        let top = phrases.last().map_or(0, |start| start[1] as usize) + 11 + headings;
        rects.iter_mut().for_each(|rect| rect.top += top);

        let palette: Vec<_> = fixed_colors().chain(colors.levels(DATA.top as usize + 1)).collect();
        let raster = Raster::new(width.max(caption_right as usize + 2), top + tallest + 37, INK.first);
        let mut figure = Self { raster, palette: palette.try_into().expect("256 colours"), rects };
        for (phrase, start) in caption.iter().zip(phrases) {
            figure.phrase(phrase, start);
        }
        for (index, (panel, ticks)) in panels.iter().zip(&ticks).enumerate() {
            figure.axes(figure.rects[index], panel, ticks);
        }
        if let Some(ticks) = bar_ticks {
            figure.bar(Rect { left: right + 14, top, width: BAR, height: tallest }, &ticks);
        }
        figure
    }

    pub fn finish(self) -> Picture {
        Picture::Indexed(self.raster, self.palette)
    }

    fn ink(&mut self, opacity: f32) -> Pen<'_, u8, Ramp> {
        self.raster.pen(self.raster.bounds(), Ramp { opacity, ..INK })
    }

    fn phrase(&mut self, phrase: &Phrase, [mut x, baseline]: Point) {
        if let Some(fault) = phrase.swatch {
            self.raster.pen(self.raster.bounds(), fault.color()).rect([x, baseline - 9.0], [x + 9.0, baseline]);
            x += SWATCH;
        }
        self.ink(1.0).text(&phrase.text.replace(" -", " −"), [x, baseline], CAPTION_FONT);
    }

    /// Draws a border just outside `rect`, and returns the edges of `rect`.
    fn border(&mut self, rect: Rect) -> [f32; 4] {
        let [left, top, right, bottom] = [rect.left, rect.top, rect.right(), rect.bottom()].map(|edge| edge as f32);
        let mut pen = self.ink(0.55);
        pen.rect([left - 1.0, top - 1.0], [right + 1.0, top]);
        pen.rect([left - 1.0, bottom], [right + 1.0, bottom + 1.0]);
        pen.rect([left - 1.0, top], [left, bottom]);
        pen.rect([right, top], [right + 1.0, bottom]);
        [left, top, right, bottom]
    }

    fn axes(&mut self, rect: Rect, panel: &Panel, [x_ticks, y_ticks]: &[Ticks; 2]) {
        let [left, top, right, bottom] = self.border(rect);
        let tick = TICK as f32;
        let centred = |text: &str, x: f32| x - text::width(text, TICK_FONT) / 2.0;
        let gridline = if panel.gridlines { 0.14 } else { 0.0 };
        for (fraction, label) in x_ticks {
            let x = (left + fraction * rect.width as f32).floor().min(right);
            self.ink(gridline).rect([x, top], [x + 1.0, bottom]);
            self.ink(0.8).rect([x, bottom + 1.0], [x + 1.0, bottom + 1.0 + tick]);
            self.ink(1.0).text(label, [centred(label, x + 0.5), bottom + tick + 13.0], TICK_FONT);
        }
        for (fraction, label) in y_ticks {
            let y = (bottom - fraction * rect.height as f32).ceil() - 1.0;
            self.ink(gridline).rect([left, y], [right, y + 1.0]);
            self.ink(0.8).rect([left - 1.0 - tick, y], [left - 1.0, y + 1.0]);
            self.ink(1.0).text(label, [left - tick - 4.0 - text::width(label, TICK_FONT), y + 4.5], TICK_FONT);
        }
        let mut pen = self.ink(1.0);
        pen.text(&panel.x.name, [centred(&panel.x.name, (left + right) / 2.0), bottom + 32.0], TICK_FONT);
        let name_x = left - tick - 4.0 - widest(y_ticks) as f32 - 9.0;
        pen.text(&panel.y.name, [centred(&panel.y.name, name_x), (top + bottom) / 2.0 + 4.0], TICK_FONT);
        if let Some(heading) = &panel.heading {
            pen.text(heading, [centred(heading, (left + right) / 2.0), top - 7.0], TICK_FONT);
        }
    }

    fn bar(&mut self, rect: Rect, ticks: &Ticks) {
        self.raster.stretch(rect, [1, DATA.top as usize + 1], |level| DATA.first + level as u8);
        let [_, _, right, bottom] = self.border(rect);
        for (fraction, label) in ticks {
            let y = (bottom - fraction * rect.height as f32).ceil() - 1.0;
            self.ink(0.8).rect([right + 1.0, y], [right + TICK as f32, y + 1.0]);
            self.ink(1.0).text(label, [right + TICK as f32 + 3.0, y + 4.5], TICK_FONT);
        }
    }
}

/// Breaks a caption into lines. Returns where each phrase's baseline starts, and how far right the longest line goes.
fn flow(caption: &[Phrase], left: f32, limit: f32) -> (Vec<Point>, f32) {
    let (mut x, mut baseline, mut right) = (left, 14.0, left);
    let mut starts = Vec::new();
    for phrase in caption {
        let width = text::width(&phrase.text.replace(" -", " −"), CAPTION_FONT) + phrase.swatch.map_or(0.0, |_| SWATCH);
        if x > left && x + width > limit {
            (x, baseline) = (left, baseline + LINE as f32);
        }
        starts.push([x, baseline]);
        right = right.max(x + width);
        x = (x + width + 18.0).round();
    }
    (starts, right.min(crate::MAX_SIDE as f32))
}
