//! The IR as text, for tests and for people.

use std::fmt::{self, Debug, Display, Formatter};

use crate::*;

impl Display for Ty {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Display for Const {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.ty() {
            Ty::U1 => write!(f, "{}", self.is_true()),
            Ty::F64 => write!(f, "{:?}", self.as_float()),
            Ty::F16 | Ty::F32 => write!(f, "{:?}", self.as_float() as f32),
            _ => write!(f, "{}", self.as_int()),
        }
    }
}

impl Debug for Const {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{self}{}", self.ty())
    }
}

impl Display for Program {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let printer = Printer(self);
        for array in self.globals() {
            writeln!(f, "global {}", printer.array(array))?;
        }
        for (id, function) in &self.functions {
            writeln!(f, "function {id}({}) {{", printer.definitions(&function.params))?;
            printer.block(f, &function.body, 1)?;
            writeln!(f, "}}")?;
        }
        printer.block(f, &self.body, 0)
    }
}

struct Printer<'a>(&'a Program);

fn join<T>(items: &[T], show: impl Fn(&T) -> String) -> String {
    items.iter().map(show).collect::<Vec<_>>().join(", ")
}

fn lowercase(name: impl Debug) -> String {
    format!("{name:?}").to_lowercase()
}

impl Printer<'_> {
    fn value(&self, value: Value) -> String {
        match self.0.leaf(value) {
            Some(Leaf::Const(constant)) => constant.to_string(),
            Some(Leaf::Param(param)) => param.to_string(),
            Some(Leaf::Slot(constant)) => format!("slot({constant})"),
            None => value.to_string(),
        }
    }

    fn values(&self, values: &[Value]) -> String {
        join(values, |&value| self.value(value))
    }

    fn definitions(&self, values: &[Value]) -> String {
        join(values, |&value| format!("{value}: {}", self.0.ty(value)))
    }

    fn array(&self, id: ArrayId) -> String {
        let array = &self.0.arrays[id];
        let axes = join(&array.axes, |axis| format!("{} by {}", self.value(axis.extent), self.value(axis.stride)));
        format!("{id}: {}[{axes}]", array.ty)
    }

    fn place(&self, place: &Place) -> String {
        format!("{}[{}]", place.array, self.values(&place.indices))
    }

    fn range(&self, range: &Range) -> String {
        format!("{} in {}..{}", range.index, self.value(range.begin), self.value(range.end))
    }

    fn head(&self, op: &Op) -> String {
        match op {
            Op::Pure(expr) => {
                let name = match expr {
                    Expr::Unary(op, _) => lowercase(op),
                    Expr::Binary(op, ..) => lowercase(op),
                    Expr::Compare(op, ..) => lowercase(op),
                    Expr::Select(..) => "select".into(),
                    Expr::Fma(..) => "fma".into(),
                    Expr::Cast(..) => "cast".into(),
                    Expr::Bitcast(..) => "bitcast".into(),
                };
                let mut operands = Vec::new();
                op.operands(|&value| operands.push(value));
                format!("{name} {}", self.values(&operands))
            }
            Op::Declare(array) => format!("declare {}", self.array(*array)),
            Op::Load(place) => format!("load {}", self.place(place)),
            Op::Store(place, value) => format!("store {}, {}", self.place(place), self.value(*value)),
            Op::Atomic(op, place, value) => {
                format!("atomic {} {}, {}", lowercase(op), self.place(place), self.value(*value))
            }
            Op::Random(_) => "random".into(),
            Op::Check { cond, cause, values } => {
                format!("check {} else {}({})", self.value(*cond), lowercase(cause), self.values(values))
            }
            Op::Assume(cond) => format!("assume {}", self.value(*cond)),
            Op::Print(values) => format!("print {}", self.values(values)),
            Op::If { cond, .. } => format!("if {}", self.value(*cond)),
            Op::Loop(l) => {
                let carried =
                    l.carried.iter().zip(&l.inits).map(|(name, &init)| format!("{name} = {}", self.value(init)));
                let parts: Vec<String> = l.range.iter().map(|range| self.range(range)).chain(carried).collect();
                format!("loop {}", parts.join(", "))
            }
            Op::Parallel(p) => {
                let reductions: String = p.reductions.iter().map(|op| format!(", reduce {}", lowercase(op))).collect();
                format!("parallel {}{reductions}", join(&p.ranges, |range| self.range(range)))
            }
            Op::Scope(label, _) => format!("scope {label}"),
            Op::Leave(label) => format!("leave {label}"),
            Op::Call(function, args) => format!("call {function}({})", self.values(args)),
            Op::Thread(ThreadOp::Poll(place)) => format!("poll {}", self.place(place)),
            Op::Thread(ThreadOp::CompareExchange(place, expected, new)) => {
                format!("compare_exchange {}, {}", self.place(place), self.values(&[*expected, *new]))
            }
            Op::Thread(ThreadOp::Group { size, op, args }) => format!("group of {size}: {op:?} {}", self.values(args)),
            Op::Thread(op) => lowercase(op),
        }
    }

    fn block(&self, f: &mut Formatter<'_>, block: &Block, depth: usize) -> fmt::Result {
        let indent = "  ".repeat(depth);
        for inst in &block.insts {
            f.write_str(&indent)?;
            if !inst.results.is_empty() {
                write!(f, "{} = ", self.definitions(&inst.results))?;
            }
            f.write_str(&self.head(&inst.op))?;
            for (position, inner) in inst.op.blocks().iter().enumerate() {
                if position == 0 || *inner != Block::default() {
                    writeln!(f, "{} {{", if position == 0 { "" } else { " else" })?;
                    self.block(f, inner, depth + 1)?;
                    write!(f, "{indent}}}")?;
                }
            }
            writeln!(f)?;
        }
        if block.yields.is_empty() { Ok(()) } else { writeln!(f, "{indent}yield {}", self.values(&block.yields)) }
    }
}
