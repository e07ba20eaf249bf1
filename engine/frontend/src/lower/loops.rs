//! Loops: parallel, serial and unrolled.

use fieldnote_ir::{ArrayId, Block, Cause, Range, Ty};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyRange;

use super::arrays::Array;
use super::{Enclosing, Flow, Lowerer, Staged};
use crate::defaults;
use crate::limits::MAX_LOOP_NESTING;
use crate::math::{Binary, Mat, Num, Origin, Unary, promote};
use crate::sites::{Note, Piece};
use crate::syntax::{Expr, ExprKind, Span, Stmt};
use crate::value::Val;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Range,
    NdRange,
    /// The cells of a field, an ndarray or a node of a tree.
    Cells,
}

/// A box of indices.
#[derive(Clone)]
pub struct Space {
    pub kind: Kind,
    /// The begin, end and step of each axis.
    pub axes: Vec<[Num; 3]>,
    /// The axes from the outermost loop to the innermost.
    pub order: Vec<usize>,
    /// Whether the indices come as one vector.
    pub grouped: bool,
    /// In a sparse grid, the array that says which cells are visited.
    pub activity: Option<ArrayId>,
}

impl Space {
    fn new(kind: Kind, axes: Vec<[Num; 3]>) -> Space {
        Space { kind, order: (0..axes.len()).collect(), axes, grouped: false, activity: None }
    }

    pub fn is_static(&self) -> bool {
        self.kind != Kind::Cells && self.axes.iter().flatten().all(|bound| bound.is_static())
    }

    pub fn to_python<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        if self.kind == Kind::Range {
            return py
                .get_type::<PyRange>()
                .call1(Val::numbers(self.axes[0]).to_python(py)?.cast_into::<pyo3::types::PyTuple>()?);
        }
        let bounds =
            Val::Tuple(self.axes.iter().map(|axis| Val::numbers([axis[0], axis[1]])).collect()).to_python(py)?;
        let range = py.import("fieldnote")?.call_method1("ndrange", bounds.cast_into::<pyo3::types::PyTuple>()?)?;
        if self.grouped { range.call_method0("grouped") } else { Ok(range) }
    }

    /// What the loop's target gets for these indices.
    fn item<'py>(&self, indices: Vec<Num>) -> Val<'py> {
        match indices[..] {
            _ if self.grouped => Mat::vector(indices).into(),
            [only] => only.into(),
            _ => Val::numbers(indices),
        }
    }
}

impl<'py> Lowerer<'_, 'py> {
    pub(super) fn range(&mut self, args: &[Val<'py>]) -> PyResult<Val<'py>> {
        let mut bounds = Vec::new();
        for arg in args {
            let bound = self.concrete(arg)?;
            let bound = self.math.scalar(&bound)?;
            bounds.push(match bound {
                _ if self.math.ty(bound).is_float()
                    && let Num::Float(value, origin) = self.math.settle(bound) =>
                {
                    Num::Int(value as i128, origin)
                }
                _ if self.math.ty(bound).is_float() => self.math.cast(bound, defaults::int()),
                _ => bound,
            });
        }
        bounds.iter_mut().skip(2).for_each(|step| *step = self.math.settle(*step));
        let axis = match bounds[..] {
            [end] => [Num::int(0), end, Num::int(1)],
            [begin, end] => [begin, end, Num::int(1)],
            [_, _, step] if step.truth() == Some(false) => {
                fail!(TaichiSyntaxError, "the step of a range cannot be zero")
            }
            [begin, end, step] => [begin, end, step],
            _ => fail!(TaichiSyntaxError, "Range should have 1 to 3 arguments, found {}", args.len()),
        };
        Ok(Staged::Space(Space::new(Kind::Range, vec![axis])).into())
    }

    pub(super) fn ndrange(&mut self, args: &[Val<'py>]) -> PyResult<Val<'py>> {
        let mut axes = Vec::new();
        for arg in args {
            let mut bounds = Vec::new();
            if arg.staged().is_none() {
                self.concrete(arg)?.flatten(&mut bounds)?;
            }
            if bounds.iter().any(|&bound| self.math.ty(bound).is_float()) {
                fail!(
                    TaichiTypeError,
                    "Every argument of ndrange should be an integer scalar or a tuple/list of (int, int)"
                );
            }
            axes.push(match bounds[..] {
                [end] => [Num::int(0), end, Num::int(1)],
                [begin, end] => [begin, end, Num::int(1)],
                _ => fail!(
                    TaichiSyntaxError,
                    "Every argument of ndrange should be a scalar or a tuple/list like (begin, end)"
                ),
            });
        }
        Ok(Staged::Space(Space::new(Kind::NdRange, axes)).into())
    }

    fn cells(&mut self, array: &Array<'py>) -> PyResult<Space> {
        let axes = array.shape.iter().zip(&array.offset).map(|(&extent, &least)| {
            let end = if least == 0 { extent } else { self.math.binary(Binary::Add, extent, Num::int(least))? };
            Ok([Num::int(least), end, Num::int(1)])
        });
        Ok(Space {
            kind: Kind::Cells,
            axes: axes.collect::<PyResult<_>>()?,
            order: array.order.clone(),
            grouped: false,
            activity: self.activity_of_field(array)?,
        })
    }

    /// The indices that a run-time loop over this value visits, if it can have one.
    pub(super) fn space(&mut self, value: &Val<'py>) -> PyResult<Option<Space>> {
        Ok(match (value, value.staged()) {
            (_, Some(Staged::Space(space))) => Some(space.clone()),
            (_, Some(Staged::Array(array))) => Some(self.cells(array)?),
            // The package's own ndranges and tree nodes say: whether they are cells, whether grouped, and the axes.
            (Val::Object(object), _) if object.bound.hasattr(intern!(self.py, "_space"))? => {
                let mut numbers = Vec::new();
                self.python_attribute(object, intern!(self.py, "_space"))?.flatten(&mut numbers)?;
                let kind = if numbers[0].truth() == Some(true) { Kind::Cells } else { Kind::NdRange };
                let bounds = numbers[2..]
                    .iter()
                    .map(|&bound| self.math.settle(bound).with_origin(Origin::Literal))
                    .collect::<Vec<_>>();
                let space = Space::new(kind, bounds.as_chunks().0.to_vec());
                let activity = if kind == Kind::Cells { self.activity(object)? } else { None };
                Some(Space { grouped: numbers[1].truth() == Some(true), activity, ..space })
            }
            _ => None,
        })
    }

    /// The items of anything that can be iterated at compile time.
    pub(super) fn items(&mut self, value: &Val<'py>) -> PyResult<Vec<Val<'py>>> {
        let items = match (value, self.space(value)?) {
            (_, Some(space)) => return self.unrolled_items(&space),
            (Val::Object(object), _) => return self.python_items(object),
            (Val::Mat(mat), _) => mat.rows(),
            _ if let Some(Staged::Instance(instance)) = value.staged()
                && let Some(items) = instance.items() =>
            {
                items
            }
            (Val::Dict(entries), _) => entries.borrow().iter().map(|(key, _)| key.clone()).collect(),
            (Val::Struct(record), _) => record.members.iter().map(|(_, member)| member.clone()).collect(),
            (Val::Staged(_), _) if value.shape().is_some() => {
                return self.load(value.clone()).and_then(|value| self.items(&value));
            }
            _ => value.items().map_or_else(|| fail!(TaichiTypeError, "{} is not iterable", value.describe()), Ok)?,
        };
        self.unroll(items.len())?;
        Ok(items)
    }

    fn unrolled_items(&mut self, space: &Space) -> PyResult<Vec<Val<'py>>> {
        if space.kind == Kind::Cells {
            fail!(TaichiSyntaxError, "a loop over a field or an ndarray cannot be unrolled");
        }
        let mut points = vec![Vec::new()];
        for axis in &space.axes {
            let [Some(begin), Some(end), Some(step)] = axis.map(|bound| self.math.known_int(bound)) else {
                fail!(TaichiSyntaxError, "the bounds of a loop that is unrolled must be compile-time constants")
            };
            let count = usize::try_from((end - begin + step - step.signum()).checked_div(step).unwrap_or(0).max(0))
                .unwrap_or(usize::MAX);
            self.unroll(count.saturating_mul(points.len()))?;
            let extend =
                |head: &Vec<Num>, round: usize| [&head[..], &[Num::int(begin + round as i128 * step)]].concat();
            points = points.iter().flat_map(|head| (0..count).map(move |round| extend(head, round))).collect();
        }
        Ok(points.into_iter().map(|point| space.item(point)).collect())
    }

    /// Binds a loop's targets. `for i, in ndrange(n)` and `for i in ndrange(n)` mean the same.
    fn loop_targets<'e>(target: &'e Expr, item: &Val<'py>) -> &'e Expr {
        match (&target.kind, item) {
            (ExprKind::Tuple(targets), Val::Num(_)) if targets.len() == 1 => &targets[0],
            _ => target,
        }
    }

    pub(super) fn for_loop(&mut self, span: Span, target: &Expr, over: &Expr, body: &[Stmt]) -> PyResult<Flow<'py>> {
        let (value, is_static) = self.eval_maybe_static(over)?;
        self.at(over.span);
        let space = self.space(&value)?.filter(|space| !(is_static || (self.is_plain() && space.is_static())));
        let Some(space) = space else {
            let items = self.items(&value)?;
            return self.unrolled_loop(target, items, body);
        };
        self.at(span);
        if self.is_plain() {
            fail!(TaichiSyntaxError, "a plain Python function cannot have a run-time loop: decorate it with @ti.func");
        }
        self.require_new(target, "a loop cannot reuse the name of an outer variable")?;
        let names = match &target.kind {
            ExprKind::Tuple(targets) | ExprKind::List(targets) => &targets[..],
            _ => std::slice::from_ref(target),
        };
        match (space.kind, if space.grouped { 1 } else { space.axes.len() }) {
            (_, wanted) if wanted == names.len() => {}
            (Kind::NdRange, _) if !space.grouped => fail!(
                TaichiSyntaxError,
                "Ndrange for loop with number of the loop variables not equal to the dimension of the ndrange is not \
                 supported. Use ti.grouped to get all indices in one vector."
            ),
            (_, wanted) => fail!(TaichiSyntaxError, "this loop needs {wanted} loop variables, but has {}", names.len()),
        }
        self.run_time_loop(&space, span, |this, indices| {
            let values =
                if space.grouped { vec![space.item(indices)] } else { indices.into_iter().map(Val::Num).collect() };
            for (name, value) in names.iter().zip(values) {
                let ExprKind::Name(name) = &name.kind else {
                    fail!(TaichiSyntaxError, "a loop variable must be a name")
                };
                let variable = this.variable(name, &value)?;
                this.declare(name, variable);
            }
            this.block(body).map(drop)
        })?;
        Ok(Flow::Next)
    }

    fn unrolled_loop(&mut self, target: &Expr, items: Vec<Val<'py>>, body: &[Stmt]) -> PyResult<Flow<'py>> {
        let (depth, variables, mut flow) = (self.depth, self.frame().variables.len(), Flow::Next);
        self.frame().loops.push(Enclosing::Unrolled(depth));
        for item in items {
            self.unroll(0)?;
            let target = Self::loop_targets(target, &item);
            if self.is_plain() { self.assign(target, &item) } else { self.bind_static(target, item) }?;
            flow = self.block(body)?;
            if !self.is_plain() {
                self.frame().variables.truncate(variables);
            }
            if !matches!(flow, Flow::Next | Flow::Continue) {
                break;
            }
        }
        self.frame().loops.pop();
        Ok(if let Flow::Break | Flow::Continue = flow { Flow::Next } else { flow })
    }

    /// The IR's range for one axis, which counts rounds if the axis has a step.
    fn counted(&mut self, [begin, end, step]: [Num; 3]) -> PyResult<Range> {
        let wide = |math: &crate::math::Math, bound: Num| match bound {
            Num::Int(value, _) => i32::try_from(value).is_err(),
            _ => math.ty(bound).bits() > 32,
        };
        let ty = if [begin, end, step].into_iter().any(|bound| wide(&self.math, bound)) { Ty::I64 } else { Ty::I32 };
        let (mut first, mut last) = (begin, end);
        if step.as_int() != Some(1) {
            if !step.is_static() {
                let nonzero = self.math.value(step, Ty::U1);
                let note = Note::Message([Piece::Text("the step of a range cannot be zero".into())].into());
                let site = self.math.emitter().noted(note);
                self.math.emitter().at(site, |builder| builder.check(nonzero, Cause::Assertion, []));
            }
            let [begin, end, step] =
                [begin, end, step].map(|bound| if bound.is_static() { bound } else { self.math.cast(bound, ty) });
            let back = self.math.binary(Binary::Sub, begin, end)?;
            let rounds = self.math.binary(Binary::FloorDiv, back, step)?;
            (first, last) = (Num::int(0), self.math.unary(Unary::Neg, rounds)?);
        }
        let (first, last) = (self.math.value(first, ty), self.math.value(last, ty));
        Ok(self.math.builder().range(first, last))
    }

    /// Emits a loop nest over a space: a parallel one, unless it is nested or was asked to be serial.
    pub(super) fn run_time_loop(
        &mut self,
        space: &Space,
        span: Span,
        body: impl FnOnce(&mut Self, Vec<Num>) -> PyResult<()>,
    ) -> PyResult<()> {
        let parallel = !std::mem::take(&mut self.serialize_next) && self.nesting == 0;
        let ranges = space.axes.iter().map(|&axis| self.counted(axis)).collect::<PyResult<Vec<_>>>()?;
        self.enclose(
            parallel,
            span,
            |this| {
                let mut indices = Vec::new();
                for (range, &[begin, _, step]) in ranges.iter().zip(&space.axes) {
                    let mut index = Num::Ir(range.index);
                    let ty = this.math.ty(index);
                    if step.as_int() != Some(1) {
                        let moved = this.math.binary(Binary::Mul, index, step)?;
                        index = this.math.binary(Binary::Add, begin, moved)?;
                    }
                    indices.push(this.math.cast(index, promote(ty, Ty::I32)));
                }
                this.math.unify(&mut indices)?;
                body(this, indices)
            },
            |builder, block| {
                let block = super::sparse::where_active(builder, space.activity, &ranges, block);
                let mut ordered: Vec<Range> = space.order.iter().map(|&axis| ranges[axis]).collect();
                if ordered.is_empty() {
                    let (zero, one) = (builder.int(Ty::I32, 0), builder.int(Ty::I32, 1));
                    ordered.push(builder.range(zero, one));
                }
                if parallel {
                    return builder.parallel(ordered, block);
                }
                let nest = ordered.into_iter().rev().fold(block, |inner, range| {
                    builder.open();
                    builder.repeat(Some(range), inner);
                    builder.close(Vec::new())
                });
                builder.splice(nest);
            },
        )
    }

    /// Lowers a loop's body, and emits the loop with the scopes that its `break` and `continue` leave.
    fn enclose(
        &mut self,
        parallel: bool,
        span: Span,
        body: impl FnOnce(&mut Self) -> PyResult<()>,
        emit: impl FnOnce(&mut fieldnote_ir::Builder, Block),
    ) -> PyResult<()> {
        self.frame().loops.push(Enclosing::Loop { parallel, exits: [None; 2] });
        let outer = (self.open_loops, self.jumps);
        self.open_loops += 1;
        if self.open_loops > MAX_LOOP_NESTING {
            fail!(TaichiCompilationError, "loops are nested more than {MAX_LOOP_NESTING} deep");
        }
        let (mut block, ()) = self.nested(body)?;
        (self.open_loops, self.jumps) = outer;
        if self.nesting == 0 {
            self.block_dim = Val::None;
        }
        let Some(Enclosing::Loop { exits: [end, next], .. }) = self.frame().loops.pop() else {
            unreachable!("it was pushed")
        };
        self.at(span);
        let builder = self.math.builder();
        if let Some(label) = next {
            builder.open();
            builder.scope(label, block);
            block = builder.close(Vec::new());
        }
        builder.open();
        emit(builder, block);
        let whole = builder.close(Vec::new());
        match end {
            Some(label) => builder.scope(label, whole),
            None => drop(builder.splice(whole)),
        }
        Ok(())
    }

    pub(super) fn while_loop(&mut self, span: Span, test: &Expr, body: &[Stmt]) -> PyResult<Flow<'py>> {
        if self.is_plain() {
            return self.plain_while(test, body);
        }
        self.serialize_next = false;
        let round = |this: &mut Self| {
            let value = this.eval(test)?;
            let holds = this.truth(&value)?;
            let (holds, label) = (this.math.value(holds, Ty::U1), this.math.builder().label());
            if let Some(Enclosing::Loop { exits, .. }) = this.frame().loops.last_mut() {
                exits[0] = Some(label);
            }
            let builder = this.math.builder();
            let fails = builder.not(holds);
            builder.when(fails, &[], |builder| {
                builder.leave(label);
                Vec::new()
            });
            this.block(body).map(drop)
        };
        self.enclose(false, span, round, |builder, block| builder.repeat(None, block))?;
        Ok(Flow::Next)
    }

    fn plain_while(&mut self, test: &Expr, body: &[Stmt]) -> PyResult<Flow<'py>> {
        let depth = self.depth;
        self.frame().loops.push(Enclosing::Unrolled(depth));
        let flow = loop {
            self.unroll(1)?;
            let value = self.eval(test)?;
            match self.truth(&value)?.truth() {
                None => fail!(
                    TaichiSyntaxError,
                    "a plain Python function cannot have a run-time loop: decorate it with @ti.func"
                ),
                Some(false) => break Flow::Next,
                Some(true) => match self.block(body)? {
                    Flow::Next | Flow::Continue => {}
                    Flow::Break => break Flow::Next,
                    flow => break flow,
                },
            }
        };
        self.frame().loops.pop();
        Ok(flow)
    }
}
