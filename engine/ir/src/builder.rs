//! Appends instructions to a program. Operations on constants are folded; all else is left to the passes.

use std::ops::{Deref, DerefMut};

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;

use crate::*;

/// Builds blocks on a stack: [`open`](Self::open) one, emit into it, [`close`](Self::close) it, and hand it to
/// [`branch`](Self::branch), [`repeat`](Self::repeat), [`parallel`](Self::parallel) or [`scope`](Self::scope).
pub struct Builder {
    program: Program,
    open: Vec<Vec<Inst>>,
    constants: FxHashMap<Const, Value>,
    labels: usize,
    /// The site of the instructions emitted from now on.
    pub site: Site,
}

impl Deref for Builder {
    type Target = Program;

    fn deref(&self) -> &Program {
        &self.program
    }
}

impl DerefMut for Builder {
    fn deref_mut(&mut self) -> &mut Program {
        &mut self.program
    }
}

impl Default for Builder {
    fn default() -> Builder {
        Builder::resume(Program::default())
    }
}

macro_rules! binary_shorthands {
    ($($name:ident => $op:ident),*) => {
        $(pub fn $name(&mut self, a: Value, b: Value) -> Value {
            self.binary(BinOp::$op, a, b)
        })*
    };
}

macro_rules! compare_shorthands {
    ($($name:ident => $op:ident),*) => {
        $(pub fn $name(&mut self, a: Value, b: Value) -> Value {
            self.compare(CmpOp::$op, a, b)
        })*
    };
}

impl Builder {
    /// Continues with the arenas of an existing program, and one empty open block.
    pub fn resume(program: Program) -> Builder {
        let mut constants = FxHashMap::default();
        for value in program.values.keys() {
            if let Some(constant) = program.as_const(value) {
                constants.entry(constant).or_insert(value);
            }
        }
        Builder { program, open: vec![Vec::new()], constants, labels: 0, site: Site::default() }
    }

    /// Makes the outermost block the program's body.
    pub fn finish(mut self, results: Vec<Value>) -> Program {
        self.program.body = self.close(results);
        assert!(self.open.is_empty(), "a block is still open");
        self.program
    }

    /// Gives the program back with the body that it has now.
    pub fn into_program(self) -> Program {
        self.program
    }

    // Leaves and arrays.

    /// A value for a loop index, a carried value or a function's parameter.
    pub fn fresh(&mut self, ty: Ty) -> Value {
        self.program.values.push(ValueInfo { ty, leaf: None })
    }

    pub fn constant(&mut self, constant: Const) -> Value {
        let values = &mut self.program.values;
        let leaf = Some(Leaf::Const(constant));
        *self.constants.entry(constant).or_insert_with(|| values.push(ValueInfo { ty: constant.ty(), leaf }))
    }

    pub fn int(&mut self, ty: Ty, value: i128) -> Value {
        self.constant(Const::int(ty, value))
    }

    pub fn float(&mut self, ty: Ty, value: f64) -> Value {
        self.constant(Const::float(ty, value))
    }

    pub fn bool(&mut self, value: bool) -> Value {
        self.constant(Const::bool(value))
    }

    /// See [`Leaf::Slot`]. Each call makes a slot of its own.
    pub fn slot(&mut self, value: Const) -> Value {
        self.program.values.push(ValueInfo { ty: value.ty(), leaf: Some(Leaf::Slot(value)) })
    }

    /// Adds the next parameter.
    pub fn param(&mut self, ty: Ty) -> Value {
        self.add_param(Param { ty, is_extent: false })
    }

    /// Adds the next parameter, which is never negative.
    pub fn extent_param(&mut self, ty: Ty) -> Value {
        self.add_param(Param { ty, is_extent: true })
    }

    fn add_param(&mut self, param: Param) -> Value {
        let id = self.program.params.push(param);
        self.program.values.push(ValueInfo { ty: param.ty, leaf: Some(Leaf::Param(id)) })
    }

    /// An axis of known extent and stride.
    pub fn axis(&mut self, extent: u64, stride: i64) -> Axis {
        // The margin lets back ends step a little past the last index without wrapping.
        let ty = if extent < (1 << 31) - (1 << 23) { Ty::I32 } else { Ty::I64 };
        Axis { extent: self.int(ty, extent.into()), stride: self.int(Ty::I64, stride.into()) }
    }

    /// Adds a global array. See [`Array`] and [`Storage::Global`].
    pub fn global(&mut self, ty: Ty, axes: Vec<Axis>, group: u32, compact: bool) -> ArrayId {
        self.program.arrays.push(Array { ty, axes, storage: Storage::Global { group }, compact, padded: false })
    }

    /// Declares a variable of this shape, filled with zeros, that lives to the end of the open block.
    pub fn local(&mut self, ty: Ty, shape: &[usize]) -> ArrayId {
        let stride = |axis: usize| shape[axis + 1..].iter().product::<usize>() as i64;
        let axes = (0..shape.len()).map(|axis| self.axis(shape[axis] as u64, stride(axis))).collect();
        let array = self.program.arrays.push(Array { ty, axes, storage: Storage::Local, compact: true, padded: false });
        self.emit(Op::Declare(array), []);
        array
    }

    // Instructions.

    /// Appends an instruction whose results exist already.
    pub fn push(&mut self, inst: Inst) {
        self.open.last_mut().expect("a block is open").push(inst);
    }

    pub fn emit(&mut self, op: Op, results: impl IntoIterator<Item = Ty>) -> Values {
        let results: Values = results.into_iter().map(|ty| self.fresh(ty)).collect();
        self.push(Inst { op, results: results.clone(), site: self.site });
        results
    }

    /// Defines a value that is already in use as a copy of another.
    pub fn define(&mut self, name: Value, value: Value) {
        let op = Op::Pure(Expr::Bitcast(self.ty(value), value));
        self.push(Inst { op, results: [name].into_iter().collect(), site: self.site });
    }

    /// The type of an expression's result.
    pub fn type_of(&self, expr: Expr) -> Ty {
        match expr {
            Expr::Unary(_, a) | Expr::Binary(_, a, _) | Expr::Select(_, a, _) | Expr::Fma(a, ..) => self.ty(a),
            Expr::Compare(..) => Ty::U1,
            Expr::Cast(ty, _) | Expr::Bitcast(ty, _) => ty,
        }
    }

    pub fn pure(&mut self, expr: Expr) -> Value {
        // These fault, and it is a later pass that says so.
        let faults = matches!(expr, Expr::Binary(op, _, b)
            if self.as_int(b).is_some_and(|b| (op.is_division() && b == 0) || (op == BinOp::Pow && b < 0)));
        match eval::expr(expr, |value| self.as_const(value)) {
            Some(constant) if !faults => self.constant(constant),
            _ => self.emit(Op::Pure(expr), [self.type_of(expr)])[0],
        }
    }

    pub fn unary(&mut self, op: UnOp, a: Value) -> Value {
        self.pure(Expr::Unary(op, a))
    }

    pub fn binary(&mut self, op: BinOp, a: Value, b: Value) -> Value {
        self.pure(Expr::Binary(op, a, b))
    }

    pub fn compare(&mut self, op: CmpOp, a: Value, b: Value) -> Value {
        self.pure(Expr::Compare(op, a, b))
    }

    binary_shorthands!(add => Add, sub => Sub, mul => Mul, div => Div, min => Min, max => Max);
    binary_shorthands!(and => And, or => Or, xor => Xor, shl => Shl, shr => Shr);
    compare_shorthands!(eq => Eq, ne => Ne, lt => Lt, le => Le);

    pub fn not(&mut self, a: Value) -> Value {
        self.unary(UnOp::Not, a)
    }

    /// `a op b`, for a constant `b` of `a`'s type.
    pub fn with_int(&mut self, op: BinOp, a: Value, b: i128) -> Value {
        let b = self.int(self.ty(a), b);
        self.binary(op, a, b)
    }

    pub fn select(&mut self, cond: Value, a: Value, b: Value) -> Value {
        match self.as_const(cond) {
            Some(known) if known.is_true() => a,
            Some(_) => b,
            None => self.pure(Expr::Select(cond, a, b)),
        }
    }

    pub fn fma(&mut self, a: Value, b: Value, c: Value) -> Value {
        self.pure(Expr::Fma(a, b, c))
    }

    pub fn cast(&mut self, ty: Ty, a: Value) -> Value {
        if self.ty(a) == ty { a } else { self.pure(Expr::Cast(ty, a)) }
    }

    pub fn bitcast(&mut self, ty: Ty, a: Value) -> Value {
        if self.ty(a) == ty { a } else { self.pure(Expr::Bitcast(ty, a)) }
    }

    pub fn load(&mut self, place: Place) -> Value {
        let ty = self.arrays[place.array].ty;
        self.emit(Op::Load(place), [ty])[0]
    }

    pub fn store(&mut self, place: Place, value: Value) {
        self.emit(Op::Store(place, value), []);
    }

    /// `op` is one for which [`BinOp::is_reduction`] holds; to subtract, add the negation.
    pub fn atomic(&mut self, op: BinOp, place: Place, value: Value) -> Value {
        self.emit(Op::Atomic(op, place, value), [self.ty(value)])[0]
    }

    pub fn random(&mut self, ty: Ty) -> Value {
        self.emit(Op::Random(ty), [ty])[0]
    }

    pub fn check(&mut self, cond: Value, cause: Cause, values: impl IntoIterator<Item = Value>) {
        if !self.as_const(cond).is_some_and(Const::is_true) {
            self.emit(Op::Check { cond, cause, values: values.into_iter().collect() }, []);
        }
    }

    pub fn assume(&mut self, cond: Value) {
        self.emit(Op::Assume(cond), []);
    }

    pub fn print(&mut self, values: impl IntoIterator<Item = Value>) {
        self.emit(Op::Print(values.into_iter().collect()), []);
    }

    /// Adds a function, whose `body` the caller sets later, so that the body can call it.
    pub fn function(&mut self, params: &[Ty], results: Vec<Ty>) -> FuncId {
        let params = params.iter().map(|&ty| self.fresh(ty)).collect();
        self.program.functions.push(Function { params, results, body: Block::default() })
    }

    pub fn call(&mut self, function: FuncId, args: impl IntoIterator<Item = Value>) -> Values {
        self.emit(Op::Call(function, args.into_iter().collect()), self.functions[function].results.clone())
    }

    // Blocks.

    pub fn open(&mut self) {
        self.open.push(Vec::new());
    }

    /// Opens a closed block again, to append to it.
    pub fn reopen(&mut self, block: Block) {
        self.open.push(block.insts);
    }

    pub fn close(&mut self, yields: Vec<Value>) -> Block {
        Block { insts: self.open.pop().expect("a block is open"), yields }
    }

    /// Builds a block that yields what `fill` returns.
    pub fn block(&mut self, fill: impl FnOnce(&mut Builder) -> Vec<Value>) -> Block {
        self.open();
        let yields = fill(self);
        self.close(yields)
    }

    /// Appends a block's instructions to the open block, and returns its yields.
    pub fn splice(&mut self, block: Block) -> Vec<Value> {
        self.open.last_mut().expect("a block is open").extend(block.insts);
        block.yields
    }

    pub fn branch(&mut self, cond: Value, then: Block, otherwise: Block) -> Values {
        let types: Vec<Ty> = then.yields.iter().map(|&value| self.ty(value)).collect();
        self.emit(Op::If { cond, arms: Box::new([then, otherwise]) }, types)
    }

    /// Gives what `then` returns where `cond` holds, and `otherwise` elsewhere.
    pub fn when(&mut self, cond: Value, otherwise: &[Value], then: impl FnOnce(&mut Builder) -> Vec<Value>) -> Values {
        let then = self.block(then);
        self.branch(cond, then, Block { insts: Vec::new(), yields: otherwise.to_vec() })
    }

    /// A range with a fresh index.
    pub fn range(&mut self, begin: Value, end: Value) -> Range {
        Range { index: self.fresh(self.ty(begin)), begin, end }
    }

    /// A serial loop that carries nothing, around a body that yields nothing. With no range, only a `Leave` ends it.
    pub fn repeat(&mut self, range: Option<Range>, mut body: Block) {
        body.yields = vec![self.bool(true)];
        self.emit(Op::Loop(Box::new(Loop { range, carried: Vec::new(), inits: Vec::new(), body })), []);
    }

    /// A serial loop. `body` gets the carried values, and returns whether to go on, then their next values.
    pub fn fold(
        &mut self,
        range: Option<Range>,
        inits: &[Value],
        body: impl FnOnce(&mut Builder, &[Value]) -> Vec<Value>,
    ) -> Values {
        let types: Vec<Ty> = inits.iter().map(|&value| self.ty(value)).collect();
        let carried: Vec<Value> = types.iter().map(|&ty| self.fresh(ty)).collect();
        let body = self.block(|builder| body(builder, &carried));
        self.emit(Op::Loop(Box::new(Loop { range, carried, inits: inits.to_vec(), body })), types)
    }

    /// A parallel loop, around a body that yields nothing. The passes find its reductions.
    pub fn parallel(&mut self, ranges: Vec<Range>, body: Block) {
        self.emit(Op::Parallel(Box::new(Parallel { ranges, reductions: Vec::new(), body, lanes: None })), []);
    }

    pub fn label(&mut self) -> Label {
        self.labels += 1;
        Label::new(self.labels - 1)
    }

    /// Appends a block that yields nothing, and that [`leave`](Self::leave) can exit. Its values and variables end
    /// with it; a block that nothing leaves can be [spliced](Self::splice) instead.
    pub fn scope(&mut self, label: Label, body: Block) {
        self.emit(Op::Scope(label, Box::new(body)), []);
    }

    pub fn leave(&mut self, label: Label) {
        self.emit(Op::Leave(label), []);
    }
}
