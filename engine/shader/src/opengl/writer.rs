//! Spells a kernel in GLSL 4.50. Each value is a variable, and the arguments are one uniform array of words.

use std::fmt::Write;

use fieldnote_ir::*;
use fieldnote_passes::gpu::{Input, Kernel, Space};

/// `extensions` are enabled at the top.
pub(super) fn write(kernel: &Kernel, extensions: &[&str]) -> String {
    let mut writer = Writer {
        kernel,
        text: String::from("#version 450\n"),
        spaces: SecondaryMap::new(),
        inputs: SecondaryMap::new(),
    };
    kernel.inputs.iter().for_each(|&(value, input)| writer.inputs[value] = Some(input));
    kernel.arrays.iter().for_each(|&(array, space)| writer.spaces[array] = space);
    writer.shader(extensions);
    writer.text
}

macro_rules! line {
    ($writer:expr, $($format:tt)*) => {{
        let line = format!($($format)*);
        writeln!($writer.text, "{line}").expect("a string takes any text")
    }};
}

fn type_name(ty: Ty) -> &'static str {
    match ty {
        Ty::U1 => "bool",
        Ty::I32 => "int",
        Ty::U32 => "uint",
        Ty::I64 => "int64_t",
        Ty::U64 => "uint64_t",
        Ty::F32 => "float",
        Ty::F64 => "double",
        _ => unreachable!("{ty} is widened before this"),
    }
}

/// A value of a type from its words, the low one first. The second is only evaluated for 64 bits.
fn from_words(ty: Ty, low: &str, high: &str) -> String {
    match ty {
        Ty::F32 => format!("uintBitsToFloat({low})"),
        Ty::F64 => format!("packDouble2x32(uvec2({low}, {high}))"),
        Ty::I64 | Ty::U64 => format!("{}(packUint2x32(uvec2({low}, {high})))", type_name(ty)),
        _ => format!("{}({low})", type_name(ty)),
    }
}

struct Writer<'a> {
    kernel: &'a Kernel,
    text: String,
    spaces: SecondaryMap<ArrayId, Space>,
    /// These are read where they are used, since there may be too many to keep in registers.
    inputs: SecondaryMap<Value, Option<Input>>,
}

impl Writer<'_> {
    fn ty(&self, value: Value) -> Ty {
        self.kernel.program.ty(value)
    }

    fn value(&self, value: Value) -> String {
        let word = |offset: usize| format!("arguments[{}][{}]", offset / 16, offset / 4 % 4);
        match (self.kernel.program.as_const(value), self.inputs[value]) {
            (Some(it), _) => from_words(it.ty(), &format!("{}u", it.bits() as u32), &format!("{}u", it.bits() >> 32)),
            (_, Some(Input::Lane)) => "gl_LocalInvocationID.x".into(),
            (_, Some(Input::Group)) => "gl_WorkGroupID.x".into(),
            (_, Some(Input::Argument(it))) => from_words(it.ty, &word(it.offset), &word(it.offset + 4)),
            (None, None) => value.to_string(),
        }
    }

    fn shader(&mut self, extensions: &[&str]) {
        let kernel = self.kernel;
        extensions.iter().for_each(|name| line!(self, "#extension {name} : enable"));
        line!(self, "layout(local_size_x = {}) in;", kernel.grid.group_size);
        if kernel.argument_bytes > 0 {
            line!(self, "uniform uvec4 arguments[{}];", kernel.argument_bytes.div_ceil(16));
        }
        let mut polled = vec![false; kernel.bindings.len()];
        kernel.program.body.walk(&mut |inst| {
            if let Op::Thread(ThreadOp::Poll(place)) = &inst.op
                && let Space::Binding(binding) = self.spaces[place.array]
            {
                polled[binding] = true;
            }
        });
        for (number, (binding, is_polled)) in kernel.bindings.iter().zip(polled).enumerate() {
            let (ty, qualifiers) = (type_name(binding.ty), if is_polled { "coherent volatile " } else { "" });
            line!(self, "layout(std430, binding = {number}) {qualifiers}buffer B{number} {{ {ty} b{number}[]; }};");
        }
        self.declare_arrays(Space::Workgroup, "shared ");
        line!(self, "void main() {{");
        self.declare_arrays(Space::Private, "");
        self.block(&kernel.program.body);
        line!(self, "}}");
    }

    fn declare_arrays(&mut self, space: Space, qualifier: &str) {
        let kernel = self.kernel;
        for &(array, _) in kernel.arrays.iter().filter(|it| it.1 == space) {
            line!(self, "{qualifier}{} {array}[{}];", type_name(kernel.program.arrays[array].ty), kernel.length(array));
        }
    }

    fn define(&mut self, value: Value, source: &str) {
        line!(self, "{} {value} = {source};", type_name(self.ty(value)));
    }

    fn assign(&mut self, names: &[Value], values: &[Value]) {
        names.iter().zip(values).for_each(|(name, &value)| line!(self, "{name} = {};", self.value(value)));
    }

    fn element(&self, place: &Place) -> String {
        match self.spaces[place.array] {
            Space::Binding(binding) => format!("b{binding}[{}]", self.value(place.indices[0])),
            _ => format!("{}[{}]", place.array, self.value(place.indices[0])),
        }
    }

    fn block(&mut self, block: &Block) {
        for Inst { op, results, .. } in &block.insts {
            if !op.blocks().is_empty() {
                results.iter().for_each(|&result| line!(self, "{} {result};", type_name(self.ty(result))));
            }
            match op {
                Op::Pure(expr) => {
                    // Otherwise the driver may rearrange the maths functions' formulas, and assume that there is no NaN.
                    let mut has_float = false;
                    op.operands(|&operand| has_float |= self.ty(operand).is_float());
                    self.text += if has_float { "precise " } else { "" };
                    self.define(results[0], &self.expression(*expr));
                }
                Op::Load(place) | Op::Thread(ThreadOp::Poll(place)) => self.define(results[0], &self.element(place)),
                Op::Store(place, value) => line!(self, "{} = {};", self.element(place), self.value(*value)),
                Op::Atomic(op, place, value) => {
                    self.define(results[0], &format!("atomic{op:?}({}, {})", self.element(place), self.value(*value)))
                }
                Op::Thread(ThreadOp::CompareExchange(place, expected, new)) => {
                    let [expected, new] = [*expected, *new].map(|value| self.value(value));
                    self.define(results[0], &format!("atomicCompSwap({}, {expected}, {new})", self.element(place)));
                }
                Op::Thread(ThreadOp::Barrier) => line!(self, "memoryBarrierShared(); barrier();"),
                Op::Thread(ThreadOp::Fence) => line!(self, "memoryBarrierBuffer();"),
                Op::If { cond, arms } => {
                    for (head, arm) in [format!("if ({})", self.value(*cond)), "else".into()].iter().zip(arms.iter()) {
                        line!(self, "{head} {{");
                        self.block(arm);
                        self.assign(results, &arm.yields);
                        line!(self, "}}");
                    }
                }
                Op::Loop(l) => {
                    // The results hold the state between iterations, so that one next value cannot overwrite another.
                    self.assign(results, &l.inits);
                    line!(self, "while (true) {{");
                    l.carried
                        .iter()
                        .zip(results)
                        .for_each(|(&carried, result)| self.define(carried, &result.to_string()));
                    self.block(&l.body);
                    self.assign(results, &l.body.yields[1..]);
                    line!(self, "if (!{}) break;\n}}", self.value(l.body.yields[0]));
                }
                Op::Declare(_) => {}
                _ => unreachable!("{op:?} is lowered before this"),
            }
        }
    }

    fn expression(&self, expr: Expr) -> String {
        let (mut operands, mut ty) = (Vec::new(), Ty::U1);
        Op::Pure(expr).operands(|&operand| {
            operands.push(self.value(operand));
            ty = self.ty(operand);
        });
        let call = |function: &str| format!("{function}({})", operands.join(", "));
        let infix = |operator: &str| operands.join(&format!(" {operator} "));
        let logical = |operator: &str| infix(&operator.repeat(if ty == Ty::U1 { 2 } else { 1 }));
        match expr {
            Expr::Unary(UnOp::Neg, _) => call("-"),
            Expr::Unary(UnOp::Not, _) => call(if ty == Ty::U1 { "!" } else { "~" }),
            Expr::Unary(UnOp::Popcount, _) => format!("uint({})", call("bitCount")),
            Expr::Unary(UnOp::LeadingZeros, _) => format!("uint(31 - {})", call("findMSB")),
            Expr::Unary(UnOp::RoundEven, _) => call("roundEven"),
            Expr::Unary(op @ (UnOp::Abs | UnOp::Sqrt | UnOp::Floor | UnOp::Ceil | UnOp::Trunc), _) => {
                call(&format!("{op:?}").to_lowercase())
            }
            Expr::Binary(BinOp::Min, ..) => call("min"),
            Expr::Binary(BinOp::Max, ..) => call("max"),
            Expr::Binary(BinOp::Add, ..) => infix("+"),
            Expr::Binary(BinOp::Sub, ..) => infix("-"),
            Expr::Binary(BinOp::Mul, ..) => infix("*"),
            Expr::Binary(BinOp::Div, ..) => infix("/"),
            Expr::Binary(BinOp::And, ..) => logical("&"),
            Expr::Binary(BinOp::Or, ..) => logical("|"),
            Expr::Binary(BinOp::Xor, ..) => logical("^"),
            Expr::Binary(BinOp::Shl, ..) => format!("{} << uint({})", operands[0], operands[1]),
            Expr::Binary(BinOp::Shr, ..) => format!("{} >> uint({})", operands[0], operands[1]),
            Expr::Compare(op, ..) => infix(["==", "!=", "<", "<="][op as usize]),
            // `?:` is a branch to some compilers, and the order of `mix` is the reverse.
            Expr::Select(..) => format!("mix({}, {}, {})", operands[2], operands[1], operands[0]),
            Expr::Fma(..) => call("fma"),
            Expr::Bitcast(Ty::F32, _) if ty.is_int() => format!("uintBitsToFloat({})", call("uint")),
            Expr::Bitcast(Ty::F64, _) if ty.is_int() => format!("uint64BitsToDouble({})", call("uint64_t")),
            Expr::Bitcast(to, _) if to.is_int() && ty.is_float() => {
                format!(
                    "{}({})",
                    type_name(to),
                    call(if ty == Ty::F32 { "floatBitsToUint" } else { "doubleBitsToUint64" })
                )
            }
            Expr::Cast(to, _) | Expr::Bitcast(to, _) => call(type_name(to)),
            _ => unreachable!("{expr:?} is lowered before this"),
        }
    }
}
