//! How each value varies across the lanes of a vector loop. Only the lanes that are active count.

use fieldnote_ir::*;

/// Larger strides could wrap between the first lane and the last.
const MAX_STRIDE: i128 = 1 << 16;
/// Most vectors lie within one tile if it has this many cells across.
const MIN_TILE: i128 = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Shape {
    /// The same in all lanes, and held as a scalar.
    #[default]
    Uniform,
    /// An integer that grows by this much from lane to lane, held as the first lane's scalar.
    Linear(i64),
    /// Held as a vector.
    Varying,
}

impl Shape {
    fn stride(self) -> Option<i128> {
        match self {
            Shape::Uniform => Some(0),
            Shape::Linear(stride) => Some(stride.into()),
            Shape::Varying => None,
        }
    }

    fn from_stride(stride: Option<i128>) -> Shape {
        match stride {
            Some(0) => Shape::Uniform,
            Some(stride) if stride.abs() <= MAX_STRIDE => Shape::Linear(stride as i64),
            _ => Shape::Varying,
        }
    }

    fn join(self, other: Shape) -> Shape {
        if self == other { self } else { Shape::Varying }
    }
}

pub(crate) type Shapes = SecondaryMap<Value, Shape>;

/// Which vectors an analysis speaks of.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Vectors {
    All,
    /// Those in which no clamp or wrap takes effect, and that lie within one tile of the grid.
    Most,
}

pub(crate) fn analyse(program: &Program, vectors: Vectors) -> Shapes {
    let mut shapes = Shapes::new();
    program.body.walk(&mut |inst| {
        if let Op::Parallel(parallel) = &inst.op
            && parallel.lanes.is_some_and(|lanes| lanes.width > 1)
        {
            analyse_loop(program, parallel, vectors, &mut shapes);
        }
    });
    shapes
}

/// Adds the shapes that a loop's values have if its iterations fill the lanes.
pub(crate) fn analyse_loop(program: &Program, parallel: &Parallel, vectors: Vectors, shapes: &mut Shapes) {
    let index = parallel.ranges[0].index;
    shapes[index] = if program.ty(index).bits() >= 32 { Shape::Linear(1) } else { Shape::Varying };
    let mut analysis = Analysis { program, shapes, index, vectors, is_settled: false };
    while !std::mem::replace(&mut analysis.is_settled, true) {
        analysis.block(&parallel.body);
    }
}

/// Whether lanes may leave a loop at different times.
pub(crate) fn diverges(shapes: &Shapes, l: &Loop) -> bool {
    let uneven = |range: &Range| shapes[range.begin] != Shape::Uniform || shapes[range.end] != Shape::Uniform;
    shapes[l.body.yields[0]] != Shape::Uniform || l.range.iter().any(uneven)
}

/// The next value of a carried one that a `while` loop keeps as it is in its last iteration. The lanes that stay need
/// no select for it.
pub(crate) fn if_staying(program: &Program, l: &Loop, position: usize) -> Option<Value> {
    let (go, next) = (l.body.yields[0], l.body.yields[position + 1]);
    let definition =
        l.body.insts.iter().rfind(|inst| inst.results[..] == [next]).filter(|_| program.leaf(go).is_none())?;
    match definition.op {
        Op::Pure(Expr::Select(cond, staying, leaving)) if cond == go && leaving == l.carried[position] => Some(staying),
        _ => None,
    }
}

struct Analysis<'a> {
    program: &'a Program,
    shapes: &'a mut Shapes,
    index: Value,
    vectors: Vectors,
    /// Cleared when a carried value turns out to vary, which may change what was derived from it.
    is_settled: bool,
}

impl Analysis<'_> {
    fn block(&mut self, block: &Block) {
        for inst in &block.insts {
            let mut is_uniform = true;
            inst.op.operands(|&value| is_uniform &= self.shapes[value] == Shape::Uniform);
            match &inst.op {
                Op::Pure(expr) if !is_uniform => self.shapes[inst.results[0]] = Shape::from_stride(self.stride(*expr)),
                Op::Load(place) if !is_uniform || self.program.is_local(place.array) => {
                    self.shapes[inst.results[0]] = Shape::Varying
                }
                Op::Atomic(..) | Op::Thread(ThreadOp::CompareExchange(..)) => {
                    self.shapes[inst.results[0]] = Shape::Varying
                }
                Op::Pure(_) | Op::Load(_) => self.shapes[inst.results[0]] = Shape::Uniform,
                Op::If { arms, .. } => {
                    arms.iter().for_each(|arm| self.block(arm));
                    for (position, &result) in inst.results.iter().enumerate() {
                        let [a, b] = [0, 1].map(|arm| self.shapes[arms[arm].yields[position]]);
                        self.shapes[result] = if is_uniform { a.join(b) } else { Shape::Varying };
                    }
                }
                Op::Loop(l) => self.serial(l, &inst.results),
                _ => {}
            }
        }
    }

    fn serial(&mut self, l: &Loop, results: &[Value]) {
        l.range.iter().for_each(|range| self.shapes[range.index] = self.shapes[range.begin]);
        for (&carried, &init) in l.carried.iter().zip(&l.inits) {
            if self.shapes[carried] != Shape::Varying {
                self.shapes[carried] = self.shapes[init];
            }
        }
        self.block(&l.body);
        let diverges = diverges(self.shapes, l);
        for (position, (&carried, &result)) in l.carried.iter().zip(results).enumerate() {
            let next =
                if_staying(self.program, l, position).filter(|_| diverges).unwrap_or(l.body.yields[position + 1]);
            let shape = self.shapes[carried].join(self.shapes[next]);
            self.is_settled &= std::mem::replace(&mut self.shapes[carried], shape) == shape;
            self.shapes[result] = if diverges { Shape::Varying } else { shape };
        }
    }

    fn stride(&self, expr: Expr) -> Option<i128> {
        let (program, of) = (self.program, |value: Value| self.shapes[value].stride());
        match expr {
            Expr::Unary(UnOp::Neg, a) => Some(-of(a)?),
            Expr::Binary(BinOp::Add, a, b) => Some(of(a)? + of(b)?),
            Expr::Binary(BinOp::Sub, a, b) => Some(of(a)? - of(b)?),
            Expr::Binary(BinOp::Mul, a, b) => Some(of(a)? * program.as_int(b)?),
            Expr::Binary(BinOp::Shl, a, b) => {
                Some(of(a)? << program.as_int(b).filter(|count| (0..32).contains(count))?)
            }
            // Widening is linear only if no lane has wrapped, which is known of the loop's own index.
            Expr::Cast(ty, a) | Expr::Bitcast(ty, a) if ty.is_int() && ty.bits() >= 32 => {
                of(a).filter(|_| ty.bits() <= program.ty(a).bits() || self.index == a || self.vectors == Vectors::Most)
            }
            _ if self.vectors == Vectors::Most => self.usual_stride(expr),
            _ => None,
        }
    }

    fn usual_stride(&self, expr: Expr) -> Option<i128> {
        use BinOp::*;
        let (constant, of) = (|value| self.program.as_int(value), |value: Value| self.shapes[value].stride());
        let within = |a, tile: i128| of(a).filter(|stride| stride.abs() * MIN_TILE <= tile);
        match expr {
            Expr::Binary(Min | Max, a, b) | Expr::Select(_, a, b) => match (of(a)?, of(b)?) {
                (0, 0) => None,
                (a, b) if a == b => Some(a),
                (stride, 0) | (0, stride) => Some(stride),
                _ => None,
            },
            Expr::Unary(UnOp::Abs, a) => of(a),
            Expr::Binary(Mod | Rem, a, period) if of(period)? == 0 => within(a, constant(period).unwrap_or(i128::MAX)),
            Expr::Binary(And, a, mask) => within(a, constant(mask)? + 1),
            Expr::Binary(Div | FloorDiv, a, tile) if of(tile)? == 0 => {
                within(a, constant(tile).unwrap_or(i128::MAX)).map(|_| 0)
            }
            Expr::Binary(Shr, a, count) => within(a, 1 << constant(count)?.clamp(0, 63)).map(|_| 0),
            _ => None,
        }
    }
}
