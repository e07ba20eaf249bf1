//! Axes: from values to positions, round ticks, and numbers as text.

use crate::reduce::Span;

/// How the cells along one axis of a grid are numbered.
#[derive(Clone, Debug)]
pub struct Numbering {
    pub name: String,
    pub start: i64,
    pub step: i64,
}

impl Numbering {
    pub(super) fn index(&self, cell: usize) -> i64 {
        self.start + self.step * cell as i64
    }
}

#[derive(Clone, Debug)]
pub(super) struct Scale {
    pub name: String,
    pub from: f64,
    pub to: f64,
    /// Whether only whole numbers make sense as ticks.
    pub whole: bool,
}

impl Scale {
    /// An axis from the near edge of the first of `len` cells to the far edge of the last.
    pub fn cells(numbering: &Numbering, len: usize) -> Self {
        let half = numbering.step as f64 / 2.0;
        let (from, to) = (numbering.index(0) as f64 - half, numbering.index(len) as f64 - half);
        Self { name: numbering.name.clone(), from, to, whole: true }
    }

    /// An axis over `span` and a `margin` of it to each side, unless `limits` say otherwise. It never has length 0.
    pub fn values(span: Span, margin: f64, limits: [Option<f64>; 2], whole: bool) -> Self {
        let Span { min, max } = if span.is_empty() { Span { min: 0.0, max: 1.0 } } else { span };
        let margin = max * margin - min * margin;
        let mut from = limits[0].unwrap_or((min - margin).max(f64::MIN));
        let mut to = limits[1].unwrap_or((max + margin).min(f64::MAX));
        if to / 2.0 - from / 2.0 < 1e-300 {
            let centre = limits[0].or(limits[1]).unwrap_or(from);
            let room = if whole || centre.abs() < 1e-290 { 1.0 } else { 0.0_f64 }.max(centre.abs() / 10.0);
            from = limits[0].unwrap_or((centre - room).max(f64::MIN));
            to = limits[1].unwrap_or((centre + room).min(f64::MAX));
        }
        Self { name: String::new(), from, to, whole }
    }

    /// Half the length, which cannot overflow.
    pub fn half(&self) -> f64 {
        self.to / 2.0 - self.from / 2.0
    }

    /// 0 at the start and 1 at the end.
    pub fn fraction(&self, value: f64) -> f32 {
        ((value / 2.0 - self.from / 2.0) / self.half()) as f32
    }

    /// Which of the levels `0..=top` each value is nearest to. NaN is level 0.
    pub fn levels(&self, values: &[f64], top: u8) -> Vec<u8> {
        // Adding 2^52 leaves the rounded integer in the low bits. Unlike a saturating cast, it vectorises.
        const ROUND: f64 = (1u64 << 52) as f64;
        let (start, top) = (self.from / 2.0, f64::from(top));
        let gain = top / self.half();
        let level = |value: &f64| {
            let level = (value * 0.5 - start) * gain;
            let level = if level > 0.0 { level } else { 0.0 };
            ((if level < top { level } else { top }) + ROUND).to_bits() as u8
        };
        values.iter().map(level).collect()
    }

    /// At most about `most` round values, as fractions with labels.
    pub fn ticks(&self, most: usize) -> Vec<(f32, String)> {
        let (low, high) = (self.from.min(self.to), self.from.max(self.to));
        let largest = low.abs().max(high.abs());
        let least = (self.half().abs() / most.max(2) as f64 * 1.8).max(largest * 1e-15);
        let least = if self.whole { least.max(1.0) } else { least };
        let mut exponent = least.log10().floor() as i32;
        let multiple = [1.0, 2.0, 5.0].into_iter().find(|multiple| multiple * 10f64.powi(exponent) >= least);
        exponent += i32::from(multiple.is_none());
        let step = multiple.unwrap_or(1.0) * 10f64.powi(exponent);
        let plain = (1e-3..1e6).contains(&largest) || self.whole && largest < 1e6;
        let label = |value: f64| match value {
            0.0 => "0".to_owned(),
            _ if plain => format!("{value:.*}", (-exponent).max(0) as usize),
            _ => trimmed(format!("{value:.*e}", (value.abs().log10().floor() as i32 - exponent).max(0) as usize)),
        };
        let counts = (low / step - 1e-9).ceil() as i64..=(high / step + 1e-9).floor() as i64;
        counts
            .map(|count| count as f64 * step)
            .map(|value| (self.fraction(value), label(value).replace('-', "−")))
            .collect()
    }
}

/// Drops the zeros that end a fraction.
fn trimmed(number: String) -> String {
    let (digits, exponent) = number.split_at(number.find('e').unwrap_or(number.len()));
    if digits.contains('.') { digits.trim_end_matches('0').trim_end_matches('.').to_owned() + exponent } else { number }
}

/// Both ends of `span` to four significant digits, or as many as tell them apart. Whole numbers are exact.
pub(super) fn ends(span: Span, whole: bool) -> [String; 2] {
    let text = |value: f64, digits: i32| match value.abs() {
        0.0 => "0".to_owned(),
        size if whole && size < 1e15 => format!("{value}"),
        size @ 1e-3..1e6 => trimmed(format!("{value:.*}", (digits - 1 - size.log10().floor() as i32).max(0) as usize)),
        _ => trimmed(format!("{value:.*e}", digits as usize - 1)),
    };
    let both = |digits| [text(span.min, digits), text(span.max, digits)];
    (4..=17).map(both).find(|[min, max]| min != max || span.min == span.max).unwrap_or_else(|| both(17))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(min: f64, max: f64, whole: bool) -> Vec<String> {
        let scale = Scale::values(Span { min, max }, 0.0, [None; 2], whole);
        scale.ticks(5).into_iter().map(|(_, label)| label).collect()
    }

    #[test]
    fn ticks_are_round_at_every_magnitude() {
        assert_eq!(labels(-0.97, 1.03, false), ["−0.5", "0", "0.5", "1.0"]);
        assert_eq!(labels(0.0, 2.0, true), ["0", "1", "2"]);
        assert_eq!(labels(0.0, 1.6e-7, false), ["0", "5e−8", "1e−7", "1.5e−7"]);
        assert_eq!(labels(f64::MIN, f64::MAX, false), ["−1e308", "0", "1e308"]);
        assert_eq!(labels(0.0, 0.0, false), ["−1.0", "−0.5", "0", "0.5", "1.0"]);
    }

    #[test]
    fn close_ends_get_more_digits() {
        assert_eq!(ends(Span { min: 0.123456, max: 2.5e9 }, false), ["0.1235", "2.5e9"]);
        assert_eq!(ends(Span { min: 1.0, max: 1.000001 }, false), ["1", "1.000001"]);
    }
}
