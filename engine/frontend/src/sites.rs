//! The table from an instruction's [`Site`] to the user's source, and to what a fault or a print there means.

use std::sync::Arc;

use fieldnote_ir::{Const, PrimaryMap, Site, Value};
use pyo3::prelude::*;

use crate::syntax::{Span, Syntax};

/// A function's text, and where it stands.
pub struct Source {
    pub syntax: Arc<Syntax>,
    pub file: String,
    pub name: String,
    /// The line number, in `file`, of the text's first line.
    pub first_line: u32,
    /// Whether this is one of the package's own routines, whose lines mean nothing to the user.
    pub is_library: bool,
}

/// One step of a chain of inlined calls.
#[derive(Clone)]
pub struct Location {
    pub source: Arc<Source>,
    pub span: Span,
}

impl Location {
    pub fn line(&self) -> u32 {
        self.source.first_line + self.span.line
    }

    pub fn excerpt(&self) -> &str {
        self.source.syntax.excerpt(self.span)
    }

    /// The file's name, or `cell 7`.
    pub fn label(&self, py: Python) -> PyResult<String> {
        py.import("fieldnote.cells")?.call_method1("label", (&self.source.file,))?.extract()
    }

    /// A heading, then the line with the span underlined. Long lines wrap, so that the marks stay under their text.
    pub fn describe(&self, py: Python) -> PyResult<String> {
        const WIDTH: usize = 80;
        let line = self.source.syntax.lines.get(self.span.line as usize).map_or("", |line| line.trim_end());
        let start = line.get(..self.span.column as usize).map_or(0, |before| before.chars().count());
        let marked = start..start + self.excerpt().chars().count();
        let mut cells: Vec<(char, char)> = Vec::new();
        for (at, letter) in line.chars().enumerate() {
            let (shown, count) = if letter == '\t' { (' ', 4 - cells.len() % 4) } else { (letter, 1) };
            cells.extend(std::iter::repeat_n((shown, if marked.contains(&at) { '^' } else { ' ' }), count));
        }
        let mut text = format!("File \"{}\", line {}, in {}:\n", self.label(py)?, self.line(), self.source.name);
        for row in cells.chunks(WIDTH) {
            let (letters, marks): (String, String) = row.iter().copied().unzip();
            text += &format!("{letters}\n{}\n", marks.trim_end());
        }
        Ok(text)
    }
}

/// Part of a printed line or of an assertion's message.
#[derive(Clone)]
pub enum Piece {
    Text(String),
    /// The next reported value, with its format.
    Value(Value, Format),
}

#[derive(Clone)]
pub enum Format {
    /// For the `%` operator, such as `%.3f`.
    Printf(String),
    /// For `format`, such as `>8,`.
    Python(String),
}

/// An array as a bounds error names it.
pub struct Subject {
    /// Where the array's memory comes in a launch, unless it is a variable.
    pub binding: Option<usize>,
    /// The least index on each axis, short of those of a vector or matrix.
    pub offset: Vec<i64>,
}

#[derive(Clone, Default)]
pub enum Note {
    #[default]
    None,
    Access(Arc<Subject>),
    /// What is printed, or the message of an assertion.
    Message(Arc<[Piece]>),
    /// A warning of debug mode about the named operation.
    Overflow(&'static str),
    /// The mark of `ti.stop_grad` on this array.
    StopGradient(fieldnote_ir::ArrayId),
    /// The mark of a factorisation, whose derivative has a rule of its own.
    Factors(fieldnote_passes::autodiff::Factors),
}

pub struct SiteInfo {
    pub call: usize,
    pub span: Span,
    pub note: Note,
}

/// One inlined copy of a function.
pub struct Call {
    pub source: Arc<Source>,
    pub from: Option<Site>,
}

#[derive(Default)]
pub struct Sites {
    pub sites: PrimaryMap<Site, SiteInfo>,
    pub calls: Vec<Call>,
}

impl Sites {
    /// The user's calls that lead to a site, outermost first.
    pub fn stack(&self, site: Site) -> Vec<Location> {
        let chain = std::iter::successors(self.sites.get(site), |info| Some(&self.sites[self.calls[info.call].from?]));
        let mut stack: Vec<Location> =
            chain.map(|info| Location { source: self.calls[info.call].source.clone(), span: info.span }).collect();
        stack.reverse();
        if stack.iter().any(|location| !location.source.is_library) {
            stack.retain(|location| !location.source.is_library);
        }
        stack
    }

    /// The calls that lead to a site, as the start of an error message. A runaway recursion shows its two ends.
    pub fn describe(&self, py: Python, site: Site) -> PyResult<String> {
        let mut stack = self.stack(site);
        if stack.len() > 12 {
            stack.drain(6..stack.len() - 6);
        }
        stack.iter().map(|location| location.describe(py)).collect()
    }

    /// The text of a print or of a failed assertion, given the values that it reported.
    pub fn message(&self, py: Python, site: Site, values: &[Const]) -> PyResult<String> {
        let pieces = match &self.sites[site].note {
            Note::Message(pieces) => pieces,
            Note::Overflow(what) => return Ok(format!("{what} overflow detected in {}", self.describe(py, site)?)),
            _ => return Ok(String::new()),
        };
        let (mut text, mut values) = (String::new(), values.iter());
        for piece in pieces.iter() {
            match piece {
                Piece::Text(part) => text += part,
                Piece::Value(_, format) => match values.next() {
                    Some(&value) => text += &format.apply(py, value)?,
                    None => text.push('?'),
                },
            }
        }
        Ok(text)
    }
}

impl Format {
    pub fn apply(&self, py: Python, value: Const) -> PyResult<String> {
        let number = || crate::math::Num::from(value).to_python(py);
        match self {
            Format::Printf(spec) if spec == "%f" && value.as_float().is_finite() => {
                Ok(format!("{:.6}", value.as_float()))
            }
            Format::Printf(spec) if spec == "%d" && value.ty().is_int() => Ok(value.as_int().to_string()),
            Format::Printf(spec) => spec.into_pyobject(py)?.rem((number()?,))?.extract(),
            Format::Python(spec) => number()?.call_method1("__format__", (spec,))?.extract(),
        }
    }
}
