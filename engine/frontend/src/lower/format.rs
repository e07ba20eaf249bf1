//! `print`, f-strings, `str.format` and `%`. A line is text known now, around values that the kernel reports.

use fieldnote_ir::{Const, Ty, Value};
use pyo3::prelude::*;
use pyo3::types::PyString;

use super::{Lowerer, Staged};
use crate::library::{self, Keywords};
use crate::math::{Num, Shape};
use crate::sites::{Format, Note, Piece};
use crate::syntax::{Expr, ExprKind};
use crate::value::Val;

pub fn values(pieces: &[Piece]) -> Vec<Value> {
    pieces.iter().filter_map(|piece| if let Piece::Value(value, _) = piece { Some(*value) } else { None }).collect()
}

/// The format for a value of this type. A specification is C's, unless it has something that only Python's has.
fn format_for(spec: &str, ty: Ty) -> PyResult<Format> {
    if spec.contains(['<', '>', '^', '=', ',', '_', '%', 'b']) {
        return Ok(Format::Python(spec.into()));
    }
    let (options, letters) =
        spec.split_at(spec.find(|letter: char| letter.is_ascii_alphabetic()).unwrap_or(spec.len()));
    let allowed = match ty {
        _ if ty.is_float() => "fFeEgG",
        _ if ty.is_signed() || ty == Ty::U1 => "dixXo",
        _ => "uxXo",
    };
    let conversion = letters.trim_start_matches(['l', 'h', 'L']);
    if conversion.len() > 1 || !allowed.contains(conversion) {
        fail!(TaichiTypeError, "the format '{spec}' doesn't match '{}'.", ty.name());
    }
    let default = match ty {
        Ty::F64 if spec.is_empty() => ".12f",
        _ if ty.is_float() => "f",
        _ => "d",
    };
    Ok(Format::Printf(format!("%{options}{}", if conversion.is_empty() { default } else { conversion })))
}

impl<'py> Lowerer<'_, 'py> {
    fn text(&self, pieces: Vec<Piece>) -> Val<'py> {
        let parts = pieces.iter().map(|piece| if let Piece::Text(text) = piece { Some(&**text) } else { None });
        match parts.collect::<Option<String>>() {
            Some(text) => Val::constant(PyString::new(self.py, &text)),
            None => Staged::Text(pieces).into(),
        }
    }

    /// How a value is printed. With `as_python`, a Python number looks as it does in Python.
    pub(super) fn pieces(&mut self, value: &Val<'py>, spec: &str, as_python: bool) -> PyResult<Vec<Piece>> {
        let text = |text: &str| vec![Piece::Text(text.into())];
        let (brackets, parts): (_, Vec<(String, Val)>) = match (value, value.staged()) {
            (Val::Num(number), _) => return self.number_piece(*number, spec, as_python).map(|piece| vec![piece]),
            (_, Some(Staged::Text(pieces))) => return Ok(pieces.clone()),
            (Val::Mat(mat), _) if matches!(mat.shape, Shape::Matrix(_, 1)) => {
                (["[", "]"], mat.items.iter().map(|&it| (String::new(), it.into())).collect())
            }
            (Val::Mat(_) | Val::List(_), _) => {
                (["[", "]"], self.items(value)?.into_iter().map(|it| (String::new(), it)).collect())
            }
            (Val::Tuple(items), _) => (
                ["(", if items.len() == 1 { ",)" } else { ")" }],
                items.iter().map(|it| (String::new(), it.clone())).collect(),
            ),
            (Val::Struct(record), _) => {
                (["{", "}"], record.members.iter().map(|(name, it)| (format!("'{name}': "), it.clone())).collect())
            }
            (_, Some(staged)) => return Ok(text(&format!("<{}>", staged.describe()))),
            _ => {
                let format = Val::constant(self.py.import("builtins")?.getattr("format")?);
                let shown = self.python_call(
                    &format,
                    &[value.clone(), Val::constant(PyString::new(self.py, spec))],
                    &Vec::new(),
                )?;
                return Ok(text(shown.to_python(self.py)?.str()?.to_str()?));
            }
        };
        let mut pieces = text(brackets[0]);
        for (position, (label, part)) in parts.iter().enumerate() {
            pieces.extend(text(&format!("{}{label}", if position > 0 { ", " } else { "" })));
            pieces.extend(self.pieces(part, spec, as_python && !matches!(value, Val::Mat(_)))?);
        }
        pieces.extend(text(brackets[1]));
        Ok(pieces)
    }

    fn number_piece(&mut self, number: Num, spec: &str, as_python: bool) -> PyResult<Piece> {
        let number = self.math.settle(number);
        if let Num::Ir(value) = number {
            return Ok(Piece::Value(value, format_for(spec, self.math.ty(number))?));
        }
        if as_python && spec.is_empty() {
            return Ok(Piece::Text(number.to_python(self.py)?.str()?.extract()?));
        }
        let ty = match number.as_int() {
            Some(value) if !spec.ends_with(['f', 'F', 'e', 'E', 'g', 'G']) => {
                if i64::try_from(value).is_ok() {
                    Ty::I64
                } else {
                    Ty::U64
                }
            }
            _ => Ty::F64,
        };
        let constant: Const = number.to_const(ty);
        // A Python float keeps all its digits, and shows as many as the usual type does.
        Ok(Piece::Text(format_for(spec, if ty.is_float() { Ty::F32 } else { ty })?.apply(self.py, constant)?))
    }

    pub(super) fn print(&mut self, args: &[Val<'py>], keywords: Keywords<'py>) -> PyResult<Val<'py>> {
        let options = library::bind("print", &["sep?", "end?", "flush?"], Vec::new(), keywords)?;
        let option = |at: usize, default: &str| {
            Piece::Text(options[at].text().map_or(default.into(), |text| text.to_string_lossy().into()))
        };
        let mut pieces = Vec::new();
        for (position, arg) in args.iter().enumerate() {
            pieces.extend((position > 0).then(|| option(0, " ")));
            pieces.extend(self.pieces(arg, "", false)?);
        }
        pieces.push(option(1, "\n"));
        let (values, emitter) = (values(&pieces), self.math.emitter());
        let site = emitter.noted(Note::Message(pieces.into()));
        emitter.at(site, |builder| builder.print(values));
        Ok(Val::None)
    }

    pub(super) fn concatenate(&mut self, parts: [&Val<'py>; 2]) -> PyResult<Val<'py>> {
        let pieces = [self.pieces(parts[0], "", true)?, self.pieces(parts[1], "", true)?].concat();
        Ok(self.text(pieces))
    }

    /// An f-string, or one of its fields.
    pub(super) fn interpolate(&mut self, expr: &Expr) -> PyResult<Val<'py>> {
        let mut pieces = Vec::new();
        match &expr.kind {
            ExprKind::Interpolation(parts) => {
                for part in self.eval_all(parts, Self::eval)? {
                    pieces.extend(self.pieces(&part, "", true)?);
                }
            }
            ExprKind::Formatted { value, spec, repr } => {
                let mut value = self.eval(value)?;
                let spec = spec.as_ref().map(|spec| self.eval(spec)?.to_python(self.py)).transpose()?;
                if *repr && matches!(value, Val::Object(_)) {
                    value = self.python_call(
                        &Val::constant(self.py.import("builtins")?.getattr("repr")?),
                        &[value],
                        &Vec::new(),
                    )?;
                }
                pieces = self.pieces(
                    &value,
                    &spec.map(|spec| spec.extract::<String>()).transpose()?.unwrap_or_default(),
                    true,
                )?;
            }
            _ => unreachable!("the caller checked"),
        }
        Ok(self.text(pieces))
    }

    /// `template.format(*args, **keywords)`.
    pub(super) fn brace_format(
        &mut self,
        template: &Val<'py>,
        args: &[Val<'py>],
        keywords: &Keywords<'py>,
    ) -> PyResult<Val<'py>> {
        let fields = self.py.import("_string")?.call_method1("formatter_parser", (template.to_python(self.py)?,))?;
        let (mut pieces, mut next, mut needed, mut used) = (Vec::new(), 0, 0, vec![false; keywords.len()]);
        for field in fields.try_iter()? {
            let (text, name, spec, _): (String, Option<String>, Option<String>, Bound<PyAny>) = field?.extract()?;
            pieces.push(Piece::Text(text));
            let Some(name) = name else { continue };
            let value = if name.is_empty() || name.parse::<usize>().is_ok() {
                let position = name.parse().unwrap_or(next);
                next += usize::from(name.is_empty());
                needed = needed.max(position + 1);
                args.get(position)
            } else {
                let Some(position) = keywords.iter().position(|(key, _)| *key == *name) else {
                    fail!(TaichiSyntaxError, "Keyword '{name}' not found.")
                };
                used[position] = true;
                Some(&keywords[position].1)
            };
            pieces.extend(self.pieces(
                value.unwrap_or(&Val::None),
                &spec.filter(|_| value.is_some()).unwrap_or_default(),
                true,
            )?);
        }
        if needed != args.len() {
            fail!(TaichiSyntaxError, "Expected {needed} positional argument(s), but received {} instead.", args.len());
        }
        if let Some(position) = used.iter().position(|used| !used) {
            fail!(TaichiSyntaxError, "Keyword '{}' not used.", keywords[position].0);
        }
        Ok(self.text(pieces))
    }

    /// `template % values`.
    pub(super) fn percent_format(&mut self, template: &Val<'py>, values: &Val<'py>) -> PyResult<Val<'py>> {
        if !values.is_dynamic() {
            return self.python_operator("mod", &[template.clone(), values.clone()]);
        }
        let mut values = if let Val::Tuple(items) = values { items.to_vec() } else { vec![values.clone()] }.into_iter();
        let (template, mut pieces) = (template.to_python(self.py)?.extract::<String>()?, Vec::new());
        let mut rest = &*template;
        while let Some((text, after)) = rest.split_once('%') {
            let length =
                after.find(|letter: char| letter == '%' || (letter.is_ascii_alphabetic() && !"lhL".contains(letter)));
            let spec;
            (spec, rest) = after.split_at(length.map_or(after.len(), |at| at + 1));
            pieces.push(Piece::Text(text.into()));
            match (spec, (spec != "%").then(|| values.next()).flatten()) {
                ("%", _) => pieces.push(Piece::Text("%".into())),
                (_, Some(Val::Num(Num::Ir(value)))) if !spec.ends_with(['s', 'r']) => {
                    pieces.push(Piece::Value(value, Format::Printf(format!("%{spec}"))))
                }
                (_, Some(value)) => {
                    pieces.extend(self.pieces(&value, if spec.ends_with(['s', 'r']) { "" } else { spec }, true)?)
                }
                _ => fail!(TaichiSyntaxError, "not enough arguments for the format string"),
            }
        }
        pieces.push(Piece::Text(rest.into()));
        Ok(self.text(pieces))
    }
}
