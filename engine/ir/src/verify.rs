//! Checks that a program is well formed: every value is in scope, and every type fits.

use crate::*;

/// Returns the first fault found, in words.
pub fn verify(program: &Program) -> Result<(), String> {
    let mut verifier = Verifier {
        program,
        visible: EntitySet::new(),
        defined: EntitySet::new(),
        declared: EntitySet::new(),
        labels: Vec::new(),
    };
    for (id, array) in &program.arrays {
        for axis in &array.axes {
            let leaves = program.leaf(axis.extent).is_some() && program.leaf(axis.stride).is_some();
            let typed = matches!(program.ty(axis.extent), Ty::I32 | Ty::I64) && program.ty(axis.stride) == Ty::I64;
            require(leaves && typed, || format!("{id} has a malformed axis"))?;
        }
    }
    for (id, function) in &program.functions {
        verifier.block(&function.body, &function.params)?;
        require(verifier.types(&function.body.yields) == function.results, || format!("{id} yields the wrong types"))?;
    }
    verifier.block(&program.body, &[])
}

fn require(holds: bool, complaint: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(complaint()) }
}

struct Verifier<'a> {
    program: &'a Program,
    visible: EntitySet<Value>,
    defined: EntitySet<Value>,
    declared: EntitySet<ArrayId>,
    labels: Vec<Label>,
}

impl Verifier<'_> {
    fn types(&self, values: &[Value]) -> Vec<Ty> {
        values.iter().map(|&value| self.program.ty(value)).collect()
    }

    fn define(&mut self, values: &[Value]) -> Result<(), String> {
        values.iter().try_for_each(|&value| {
            self.visible.insert(value);
            require(self.defined.insert(value) && self.program.leaf(value).is_none(), || {
                format!("{value} is defined twice")
            })
        })
    }

    fn read(&self, values: &[Value]) -> Result<(), String> {
        values.iter().try_for_each(|&value| {
            let visible = self.visible.contains(value) || self.program.leaf(value).is_some();
            require(visible, || format!("{value} is used out of its scope"))
        })
    }

    fn block(&mut self, block: &Block, bound: &[Value]) -> Result<(), String> {
        self.define(bound)?;
        block.insts.iter().try_for_each(|inst| self.inst(inst))?;
        self.read(&block.yields)?;
        for &value in block.insts.iter().flat_map(|inst| &inst.results).chain(bound) {
            self.visible.remove(value);
        }
        for inst in &block.insts {
            if let Op::Declare(array) = inst.op {
                self.declared.remove(array);
            }
        }
        Ok(())
    }

    fn inst(&mut self, inst: &Inst) -> Result<(), String> {
        let (mut operands, mut bound) = (Vec::new(), Vec::new());
        inst.op.operands(|&value| operands.push(value));
        inst.op.bound(|&value| bound.push(value));
        self.read(&operands)?;
        match &inst.op {
            Op::Declare(array) => require(self.program.is_local(*array) && self.declared.insert(*array), || {
                format!("{array} cannot be declared here")
            })?,
            Op::Leave(label) => require(self.labels.contains(label), || format!("{label} cannot be left from here"))?,
            Op::Scope(label, body) => {
                self.labels.push(*label);
                self.block(body, &[])?;
                self.labels.pop();
            }
            Op::Parallel(parallel) => {
                let outer = std::mem::take(&mut self.labels);
                self.block(&parallel.body, &bound)?;
                self.labels = outer;
            }
            op => op.blocks().iter().try_for_each(|block| self.block(block, &bound))?,
        }
        if let Some(Place { array, indices }) = inst.op.place() {
            let exists = !self.program.is_local(*array) || self.declared.contains(*array);
            require(exists, || format!("{array} is used out of its scope"))?;
            let indexed = indices.len() == self.program.arrays[*array].axes.len();
            require(indexed && self.types(indices).iter().all(|ty| ty.is_int()), || format!("bad index of {array}"))?;
        }
        require(self.result_types(&inst.op) == Some(self.types(&inst.results)), || {
            let op = format!("{:?}", inst.op);
            format!("{op:.120} cannot take {:?} and give {:?}", self.types(&operands), self.types(&inst.results))
        })?;
        self.define(&inst.results)
    }

    /// The types that an operation gives, or `None` if its operands do not fit.
    fn result_types(&self, op: &Op) -> Option<Vec<Ty>> {
        let program = self.program;
        let ty = |value: &Value| program.ty(*value);
        let element = |place: &Place| program.arrays[place.array].ty;
        let counts = |r: &Range| ty(&r.index).is_int() && ty(&r.begin) == ty(&r.index) && ty(&r.end) == ty(&r.index);
        match op {
            Op::Pure(expr) => self.expr_type(*expr).map(|ty| vec![ty]),
            Op::Load(place) | Op::Thread(ThreadOp::Poll(place)) => Some(vec![element(place)]),
            Op::Thread(ThreadOp::CompareExchange(place, expected, new)) => {
                (ty(new).is_int() && [ty(expected), ty(new)] == [element(place); 2]).then(|| vec![ty(new)])
            }
            Op::Store(place, value) => (element(place) == ty(value)).then(Vec::new),
            Op::Atomic(op, place, value) => {
                let fits = op.is_reduction() && element(place) == ty(value) && takes(*op, ty(value));
                fits.then(|| vec![ty(value)])
            }
            Op::Random(ty) => Some(vec![*ty]),
            Op::Check { cond, .. } | Op::Assume(cond) => (ty(cond) == Ty::U1).then(Vec::new),
            Op::Thread(ThreadOp::Group { op, .. }) => Some(op.result().into_iter().collect()),
            Op::Declare(_) | Op::Print(_) | Op::Leave(_) | Op::Thread(_) => Some(Vec::new()),
            Op::Scope(_, body) => body.yields.is_empty().then(Vec::new),
            Op::If { cond, arms } => {
                let types = self.types(&arms[0].yields);
                (ty(cond) == Ty::U1 && types == self.types(&arms[1].yields)).then_some(types)
            }
            Op::Loop(l) => {
                let (types, (go, next)) = (self.types(&l.carried), l.body.yields.split_first()?);
                let carries = self.types(&l.inits) == types && self.types(next) == types;
                (carries && ty(go) == Ty::U1 && l.range.iter().all(counts)).then_some(types)
            }
            Op::Parallel(p) => {
                let reduces =
                    p.reductions.len() == p.body.yields.len() && p.reductions.iter().all(|op| op.is_reduction());
                (reduces && p.ranges.iter().all(counts)).then(|| self.types(&p.body.yields))
            }
            Op::Call(function, args) => {
                let function = &program.functions[*function];
                (self.types(args) == self.types(&function.params)).then(|| function.results.clone())
            }
        }
    }

    fn expr_type(&self, expr: Expr) -> Option<Ty> {
        let ty = |value| self.program.ty(value);
        match expr {
            Expr::Unary(UnOp::Neg | UnOp::Abs, a) => Some(ty(a)),
            Expr::Unary(UnOp::Not | UnOp::Popcount | UnOp::LeadingZeros, a) => ty(a).is_int().then(|| ty(a)),
            Expr::Unary(_, a) => ty(a).is_float().then(|| ty(a)),
            Expr::Binary(op, a, b) => (ty(a) == ty(b) && takes(op, ty(a))).then(|| ty(a)),
            Expr::Compare(_, a, b) => (ty(a) == ty(b)).then_some(Ty::U1),
            Expr::Select(cond, a, b) => (ty(cond) == Ty::U1 && ty(a) == ty(b)).then(|| ty(a)),
            Expr::Fma(a, b, c) => (ty(a).is_float() && ty(a) == ty(b) && ty(a) == ty(c)).then(|| ty(a)),
            Expr::Cast(to, _) => Some(to),
            Expr::Bitcast(to, a) => (to.bits() == ty(a).bits()).then_some(to),
        }
    }
}

fn takes(op: BinOp, ty: Ty) -> bool {
    match op {
        BinOp::And | BinOp::Or | BinOp::Xor | BinOp::Shl | BinOp::Shr => ty.is_int(),
        BinOp::Atan2 => ty.is_float(),
        _ => true,
    }
}
