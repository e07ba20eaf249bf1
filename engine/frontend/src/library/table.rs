//! The names, parameters and docstrings of the built-in functions.

use super::Cooperation::*;
use super::{Entry, Op, Special};
use crate::math::{Binary, Unary};

macro_rules! table {
    ($($path:literal($($param:literal),*) $op:expr, $doc:literal;)*) => {
        &[$(Entry { path: $path, params: &[$($param),*], op: $op, doc: $doc }),*]
    };
}

/// A parameter that ends in `?` is optional, and one that starts with `*` takes all the other arguments.
pub static TABLE: &[Entry] = table! {
    "abs"("x") Op::Unary(Unary::Abs), "The absolute value of each element.";
    "sqrt"("x") Op::Unary(Unary::Sqrt), "The square root of each element.";
    "rsqrt"("x") Op::Unary(Unary::Rsqrt), "One over the square root of each element.";
    "exp"("x") Op::Unary(Unary::Exp), "e to the power of each element.";
    "log"("x") Op::Unary(Unary::Log), "The natural logarithm of each element.";
    "sin"("x") Op::Unary(Unary::Sin), "The sine of each element, which is in radians.";
    "cos"("x") Op::Unary(Unary::Cos), "The cosine of each element, which is in radians.";
    "tan"("x") Op::Unary(Unary::Tan), "The tangent of each element, which is in radians.";
    "asin"("x") Op::Unary(Unary::Asin), "The inverse sine of each element, in [-pi/2, pi/2].";
    "acos"("x") Op::Unary(Unary::Acos), "The inverse cosine of each element, in [0, pi].";
    "tanh"("x") Op::Unary(Unary::Tanh), "The hyperbolic tangent of each element.";
    "popcnt"("x") Op::Unary(Unary::Popcount), "The number of set bits in each element.";
    "clz"("x") Op::Unary(Unary::LeadingZeros), "The number of zero bits above the highest set bit of each element.";
    "floor"("x", "dtype?") Op::Round(Unary::Floor), "Rounds each element down, then casts it to `dtype`.";
    "ceil"("x", "dtype?") Op::Round(Unary::Ceil), "Rounds each element up, then casts it to `dtype`.";
    "round"("x", "dtype?") Op::Round(Unary::Round), "Rounds each element, halves away from zero, then casts it.";
    "frexp"("x") Op::Frexp, "A mantissa of magnitude in [0.5, 1) and an exponent, with x = mantissa * 2**exponent.";
    "pow"("base", "exponent") Op::Binary(Binary::Pow), "`base ** exponent`, element by element.";
    "atan2"("x1", "x2") Op::Binary(Binary::Atan2), "The angle of the point (x2, x1), in [-pi, pi].";
    "raw_div"("x1", "x2") Op::Binary(Binary::RawDiv), "Division as in C: an integer quotient is rounded towards zero.";
    "raw_mod"("x1", "x2") Op::Binary(Binary::RawMod), "The remainder as in C: it has the sign of `x1`.";
    "bit_shr"("x1", "x2") Op::Binary(Binary::LogicalShr), "Shifts right and fills with zeros, whatever the sign.";
    "min"("*args") Op::Extreme(Binary::Min), "The least of the arguments, element by element.";
    "max"("*args") Op::Extreme(Binary::Max), "The greatest of the arguments, element by element.";
    "select"("cond", "x1", "x2") Op::Select, "`x1` where `cond` is not zero, and `x2` elsewhere.";
    "cast"("obj", "dtype") Op::Cast, "Converts each element to `dtype`. Floats are truncated to integers.";
    "bit_cast"("obj", "dtype") Op::BitCast, "Reads the bits of each element as another type of the same size.";
    "zero"("x") Op::Like(0), "Zeros, with the shape and type of `x`.";
    "one"("x") Op::Like(1), "Ones, with the shape and type of `x`.";

    "random"("dtype?") Op::Special(Special::Random), "A random float in [0, 1), or any integer of the given type.";
    "atomic_add"("x", "y") Op::Special(Special::Atomic(Binary::Add)), "Does `x += y` in one step; returns the old x.";
    "atomic_sub"("x", "y") Op::Special(Special::Atomic(Binary::Sub)), "Does `x -= y` in one step; returns the old x.";
    "atomic_mul"("x", "y") Op::Special(Special::Atomic(Binary::Mul)), "Does `x *= y` in one step; returns the old x.";
    "atomic_and"("x", "y") Op::Special(Special::Atomic(Binary::And)), "Does `x &= y` in one step; returns the old x.";
    "atomic_or"("x", "y") Op::Special(Special::Atomic(Binary::Or)), "Does `x |= y` in one step; returns the old x.";
    "atomic_xor"("x", "y") Op::Special(Special::Atomic(Binary::Xor)), "Does `x ^= y` in one step; returns the old x.";
    "atomic_min"("x", "y") Op::Special(Special::Atomic(Binary::Min)), "Lowers x to y in one step; returns the old x.";
    "atomic_max"("x", "y") Op::Special(Special::Atomic(Binary::Max)), "Raises x to y in one step; returns the old x.";
    "static"("*values") Op::Special(Special::Static), "Evaluates at compile time: unrolls a loop, or picks a branch.";
    "static_assert"("cond", "msg?") Op::Special(Special::StaticAssert), "Stops compilation unless `cond` holds.";
    "static_print"("*values") Op::Special(Special::StaticPrint), "Prints once, when the kernel is compiled.";
    "grouped"("x") Op::Special(Special::Grouped), "Loops over a field or an ndrange with the indices in one vector.";
    "loop_config"("block_dim?", "serialize?", "parallelize?", "block_dim_adaptive?", "bit_vectorize?")
        Op::Special(Special::LoopConfig), "Sets up the next loop. With `serialize=True` it runs in order.";
    "assume_in_range"("val", "base", "low", "high") Op::First, "A hint that is accepted; returns `val`.";
    "stop_grad"("x") Op::Special(Special::StopGradient), "Treats the field as a constant in this block's derivative.";
    "_factors"("A", "U", "V", "values", "is_symmetric") Op::Special(Special::Factors),
        "Returns `U, V, values`, with the derivatives that they have as the factors of `A`.";
    "block_local"("*fields") Op::Special(Special::Hint), "A hint that is accepted and has no effect.";
    "cache_read_only"("*fields") Op::Special(Special::Hint), "A hint that is accepted and has no effect.";
    "no_activate"("*fields") Op::Special(Special::Hint), "A hint that is accepted and has no effect.";
    "get_addr"("f", "indices") Op::Special(Special::Address), "The address of a field's element, as a u64.";

    "global_thread_idx"() Op::Special(Special::Group(Thread)), "This GPU thread's number in its launch.";
    "_group_lane"() Op::Special(Special::Group(Lane)), "This thread's number in its block.";
    "_has_warps"() Op::Special(Special::Group(HasWarps)), "Whether the device has the next two.";
    "_warp_ballot"("predicate") Op::Special(Special::Group(Ballot)), "A bit for each thread whose predicate is true.";
    "_warp_shuffle"("word", "lane") Op::Special(Special::Group(Shuffle)), "The `u32` of another thread of the warp.";
    "_group_size"() Op::Special(Special::Group(Size)), "The loop's `block_dim`.";
    "_group_barrier"() Op::Special(Special::Group(Barrier)), "Waits for the block, whose writes are then visible.";
    "_group_fence"() Op::Special(Special::Group(Fence)), "Makes earlier writes visible before later ones.";
    "_group_scratch"() Op::Special(Special::Group(Scratch)), "A shared u32 for each thread, with any contents.";
    "_shared_array"("shape", "dtype") Op::Special(Special::Group(SharedArray)), "Zeros that the block's threads share.";

    "Matrix.sum"("self") Op::Reduce(Binary::Add), "The sum of the entries.";
    "Matrix.min"("self") Op::Reduce(Binary::Min), "The least entry.";
    "Matrix.max"("self") Op::Reduce(Binary::Max), "The greatest entry.";
    "Matrix.any"("self") Op::Test(Binary::Or), "Whether some entry is not zero.";
    "Matrix.all"("self") Op::Test(Binary::And), "Whether no entry is zero.";
    "Matrix.cast"("self", "dtype") Op::Cast, "A copy with each entry converted to `dtype`.";
    "Matrix.dot"("self", "other") Op::Dot, "The dot product.";
    "Matrix.cross"("self", "other") Op::Cross, "The cross product: a vector in three dimensions, a scalar in two.";
    "Matrix.outer_product"("self", "other") Op::OuterProduct, "The matrix of all products `self[i] * other[j]`.";
    "Matrix.norm"("self", "eps?") Op::Norm, "The length, `sqrt(self.dot(self) + eps)`.";
    "Matrix.norm_inv"("self", "eps?") Op::NormInverse, "One over `norm(eps)`.";
    "Matrix.norm_sqr"("self") Op::NormSquared, "The sum of the squares of the entries.";
    "Matrix.normalized"("self", "eps?") Op::Normalized, "The vector divided by `norm() + eps`.";
    "Matrix.transpose"("self") Op::Transpose, "The transpose.";
    "Matrix.trace"("self") Op::Trace, "The sum of the diagonal.";
    "Matrix.determinant"("self") Op::Determinant, "The determinant of a matrix of up to 4 x 4.";
    "Matrix.inverse"("self") Op::Inverse, "The inverse of a matrix of up to 4 x 4.";
    "Matrix.get_shape"("self") Op::GetShape, "`(n,)` for a vector and `(n, m)` for a matrix.";
    "Matrix.to_list"("self") Op::ToList, "The entries as a list, or as a list of rows.";
    "Matrix.zero"("dt", "n", "m?") Op::Filled(0), "A vector of `n` zeros, or an `n` x `m` matrix of them.";
    "Matrix.one"("dt", "n", "m?") Op::Filled(1), "A vector of `n` ones, or an `n` x `m` matrix of them.";
    "Matrix.identity"("dt", "n") Op::Identity, "The `n` x `n` identity.";
    "Matrix.unit"("n", "i", "dt?") Op::Unit, "The vector of `n` entries with a one at `i`.";
    "Matrix.diag"("dim", "val") Op::Diagonal, "A square matrix with `val` all along its diagonal.";
    "Matrix.rows"("rows") Op::Rows, "The matrix with these vectors as its rows.";
    "Matrix.cols"("cols") Op::Columns, "The matrix with these vectors as its columns.";
};
