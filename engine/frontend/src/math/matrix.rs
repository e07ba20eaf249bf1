//! Vectors and matrices as lists of scalars, and their algebra.

use pyo3::PyResult;
use smallvec::{SmallVec, smallvec};

use super::{Binary, Math, Num, Unary};
use crate::error::tuple_text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shape {
    Scalar,
    Vector(usize),
    Matrix(usize, usize),
}

/// One subscript of a vector or matrix.
#[derive(Clone, Copy)]
pub enum Index {
    At(Num),
    Slice([Option<i128>; 3]),
}

/// The indices of one component.
pub type Coordinates = SmallVec<[Num; 2]>;

impl Shape {
    /// The most components that one value may have.
    pub const LIMIT: usize = 1 << 20;

    pub fn new(dims: &[usize]) -> PyResult<Shape> {
        if dims.iter().try_fold(1usize, |count, &dim| count.checked_mul(dim)).is_none_or(|count| count > Shape::LIMIT) {
            fail!(TaichiTypeError, "a matrix may have {} components at most, not {dims:?}", Shape::LIMIT);
        }
        Ok(match *dims {
            [] => Shape::Scalar,
            [n] => Shape::Vector(n),
            [n, m] => Shape::Matrix(n, m),
            _ => fail!(TaichiTypeError, "a matrix has one or two axes, not {}", dims.len()),
        })
    }

    pub fn dims(self) -> SmallVec<[usize; 2]> {
        match self {
            Shape::Scalar => smallvec![],
            Shape::Vector(n) => smallvec![n],
            Shape::Matrix(n, m) => smallvec![n, m],
        }
    }

    /// Rows and columns. A vector is one column.
    pub fn size(self) -> (usize, usize) {
        match self {
            Shape::Scalar => (1, 1),
            Shape::Vector(n) => (n, 1),
            Shape::Matrix(n, m) => (n, m),
        }
    }

    pub fn count(self) -> usize {
        self.size().0 * self.size().1
    }

    /// The indices of the component that comes at this position in row-major order.
    pub fn coordinates(self, position: usize) -> SmallVec<[usize; 2]> {
        match self {
            Shape::Scalar => smallvec![],
            Shape::Vector(_) => smallvec![position],
            Shape::Matrix(_, m) => smallvec![position / m, position % m],
        }
    }

    /// The inverse of [`coordinates`](Self::coordinates), if they are in range.
    pub fn position(self, coordinates: impl IntoIterator<Item = Option<i128>>) -> Option<usize> {
        coordinates.into_iter().zip(self.dims()).try_fold(0, |position, (index, extent)| {
            usize::try_from(index?).ok().filter(|&index| index < extent).map(|index| position * extent + index)
        })
    }

    /// The shape of an elementwise result. Only scalars are broadcast.
    pub fn broadcast(self, other: Shape) -> Option<Shape> {
        match (self, other) {
            (Shape::Scalar, shape) | (shape, Shape::Scalar) => Some(shape),
            _ => (self == other).then_some(self),
        }
    }

    /// The components that a subscript picks, and their shape.
    pub fn subscript(self, indices: &[Index]) -> PyResult<(Shape, Vec<Coordinates>)> {
        let dims = self.dims();
        if indices.len() != dims.len() {
            fail!(TaichiIndexError, "Expected {} indices, got {}", dims.len(), indices.len());
        }
        let (mut kept, mut picked) = (SmallVec::<[usize; 2]>::new(), vec![Coordinates::new()]);
        for (index, extent) in indices.iter().zip(dims) {
            match *index {
                Index::At(at) => picked.iter_mut().for_each(|coordinates| coordinates.push(at)),
                Index::Slice(bounds) => {
                    let positions = slice_positions(bounds, extent)?;
                    kept.push(positions.len());
                    let extend = |head: &Coordinates, at| head.iter().copied().chain([Num::index(at)]).collect();
                    picked = picked.iter().flat_map(|head| positions.iter().map(|&at| extend(head, at))).collect();
                }
            }
        }
        Ok((Shape::new(&kept)?, picked))
    }

    /// The components that a name such as `zyx` or `rg` picks, if it is such a name.
    pub fn swizzle(self, name: &str) -> PyResult<Option<(Shape, Vec<Coordinates>)>> {
        let is_spelt_in = |letters: &&str| name.len() <= 4 && name.chars().all(|letter| letters.contains(letter));
        let (Some(letters), (n, 1)) = (["xyzw", "rgba", "stpq"].into_iter().find(is_spelt_in), self.size()) else {
            return Ok(None);
        };
        let positions: SmallVec<[usize; 4]> = name.chars().filter_map(|letter| letters.find(letter)).collect();
        if positions.iter().any(|&position| position >= n) {
            let quoted = |text: &str| tuple_text(text.chars().map(|letter| format!("'{letter}'")));
            fail!(TaichiSyntaxError, "vec{n} only has attributes={}, got={}", quoted(&letters[..n]), quoted(name));
        }
        let shape = if name.len() == 1 { Shape::Scalar } else { Shape::Vector(name.len()) };
        let coordinates = |&position| self.coordinates(position).into_iter().map(Num::index).collect();
        Ok(Some((shape, positions.iter().map(coordinates).collect())))
    }

    fn square(self) -> PyResult<usize> {
        match self {
            Shape::Matrix(n, m) if n == m => Ok(n),
            _ => fail!(TaichiTypeError, "expected a square matrix, got shape {self}"),
        }
    }
}

impl std::fmt::Display for Shape {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&tuple_text(self.dims()))
    }
}

/// The positions that `[start:stop:step]` picks from a sequence.
pub fn slice_positions([start, stop, step]: [Option<i128>; 3], length: usize) -> PyResult<Vec<usize>> {
    let (length, step) = (length as i128, step.unwrap_or(1));
    let (least, most) = match step.signum() {
        0 => fail!(PyValueError, "slice step cannot be zero"),
        1 => (0, length),
        _ => (-1, length - 1),
    };
    let resolve = |bound: i128| (if bound < 0 { bound + length } else { bound }).clamp(least, most);
    let (first, last) = if step > 0 { (least, most) } else { (most, least) };
    let (start, stop) = (start.map_or(first, resolve), stop.map_or(last, resolve));
    let positions = std::iter::successors(Some(start), |at| at.checked_add(step));
    Ok(positions.take_while(|at| (stop - at).signum() == step.signum()).map(|at| at as usize).collect())
}

/// A scalar, vector or matrix, in row-major order. In a kernel its components have one type.
#[derive(Clone, Debug)]
pub struct Mat {
    pub shape: Shape,
    pub items: SmallVec<[Num; 4]>,
}

impl From<Num> for Mat {
    fn from(scalar: Num) -> Mat {
        Mat { shape: Shape::Scalar, items: smallvec![scalar] }
    }
}

impl Mat {
    pub fn filled(shape: Shape, item: Num) -> Mat {
        Mat { shape, items: smallvec![item; shape.count()] }
    }

    pub fn vector(items: impl IntoIterator<Item = Num>) -> Mat {
        let items: SmallVec<_> = items.into_iter().collect();
        Mat { shape: Shape::Vector(items.len()), items }
    }

    /// Builds a value from the component at each position.
    #[inline]
    pub fn build(shape: Shape, mut item: impl FnMut(usize) -> PyResult<Num>) -> PyResult<Mat> {
        let mut items = SmallVec::with_capacity(shape.count());
        for position in 0..shape.count() {
            items.push(item(position)?);
        }
        Ok(Mat { shape, items })
    }

    pub fn map(&self, mut change: impl FnMut(Num) -> PyResult<Num>) -> PyResult<Mat> {
        Mat::build(self.shape, |position| change(self.items[position]))
    }

    /// The component at a position. A scalar is the same everywhere.
    #[inline]
    pub fn spread(&self, position: usize) -> Num {
        self.items[if self.shape == Shape::Scalar { 0 } else { position }]
    }

    pub fn transposed(&self) -> PyResult<Mat> {
        let Shape::Matrix(n, m) = self.shape else {
            fail!(
                TaichiTypeError,
                "`transpose()` cannot apply to a vector. If you want something like `a @ b.transpose()`, \
                 write `a.outer_product(b)` instead."
            );
        };
        Mat::build(Shape::Matrix(m, n), |at| Ok(self.items[at % n * m + at / n]))
    }

    /// The matrix without one row and one column.
    fn minor(&self, n: usize, row: usize, column: usize) -> Mat {
        let kept = (0..n * n).filter(|at| at / n != row && at % n != column);
        Mat { shape: Shape::Matrix(n - 1, n - 1), items: kept.map(|at| self.items[at]).collect() }
    }
}

impl Math {
    /// A value's type as error messages write it.
    pub fn type_text(&self, a: &Mat) -> String {
        crate::types::type_text(self.common_type(&a.items), a.shape)
    }

    fn mismatch<T>(&self, operation: &str, a: &Mat, b: &Mat) -> PyResult<T> {
        let (a, b) = (self.type_text(a), self.type_text(b));
        fail!(TaichiTypeError, "unsupported operand type(s) for '{operation}': '{a}' and '{b}'")
    }

    /// Applies an operator to each pair of components, or multiplies matrices.
    pub fn combine(&mut self, op: Binary, a: &Mat, b: &Mat) -> PyResult<Mat> {
        if op == Binary::MatMul {
            return self.matmul(a, b);
        }
        let Some(shape) = a.shape.broadcast(b.shape) else { return self.mismatch(op.spelling().0, a, b) };
        let mut result = Mat::build(shape, |at| self.binary(op, a.spread(at), b.spread(at)))?;
        if op == Binary::Pow || self.in_kernel() {
            self.unify(&mut result.items)?;
        }
        Ok(result)
    }

    pub fn select_each(&mut self, condition: &Mat, a: &Mat, b: &Mat) -> PyResult<Mat> {
        let Some(shape) = a.shape.broadcast(b.shape).and_then(|shape| shape.broadcast(condition.shape)) else {
            fail!(
                TaichiTypeError,
                "Cannot broadcast tensor to tensor: {}, {} and {}",
                condition.shape,
                a.shape,
                b.shape
            );
        };
        Mat::build(shape, |at| self.select(condition.spread(at), a.spread(at), b.spread(at)))
    }

    pub fn reduce(&mut self, op: Binary, items: impl IntoIterator<Item = Num>) -> PyResult<Num> {
        let mut items = items.into_iter();
        let Some(first) = items.next() else { fail!(TaichiTypeError, "the vector is empty") };
        items.try_fold(first, |total, item| self.binary(op, total, item))
    }

    fn sum_of_products(&mut self, pairs: impl IntoIterator<Item = (Num, Num)>) -> PyResult<Num> {
        let mut total = None;
        for (x, y) in pairs {
            let product = self.binary(Binary::Mul, x, y)?;
            total = Some(total.map_or(Ok(product), |total| self.binary(Binary::Add, total, product))?);
        }
        Ok(total.unwrap_or(Num::int(0)))
    }

    fn matmul(&mut self, a: &Mat, b: &Mat) -> PyResult<Mat> {
        let (shape, inner, columns) = match (a.shape, b.shape) {
            (Shape::Vector(k), Shape::Vector(j)) if k == j => (Shape::Scalar, k, 1),
            (Shape::Matrix(n, k), Shape::Vector(j)) if k == j => (Shape::Vector(n), k, 1),
            (Shape::Vector(k), Shape::Matrix(j, m)) if k == j => (Shape::Vector(m), k, m),
            (Shape::Matrix(n, k), Shape::Matrix(j, m)) if k == j => (Shape::new(&[n, m])?, k, m),
            _ => return self.mismatch("@", a, b),
        };
        Mat::build(shape, |at| {
            let (row, column) = (at / columns, at % columns);
            self.sum_of_products((0..inner).map(|k| (a.items[row * inner + k], b.items[k * columns + column])))
        })
    }

    pub fn dot(&mut self, a: &Mat, b: &Mat) -> PyResult<Num> {
        if a.shape.size() != b.shape.size() {
            return self.mismatch("dot", a, b);
        }
        self.sum_of_products(a.items.iter().copied().zip(b.items.iter().copied()))
    }

    /// `sqrt(a . a + eps)`.
    pub fn norm(&mut self, a: &Mat, eps: Option<Num>) -> PyResult<Num> {
        let square = self.dot(a, a)?;
        let square = eps.map_or(Ok(square), |eps| self.binary(Binary::Add, square, eps))?;
        self.unary(Unary::Sqrt, square)
    }

    /// `1 / a`, in the precision of `a` if that is a float.
    pub fn reciprocal(&mut self, a: Num) -> PyResult<Num> {
        let one = if a.is_static() { Num::int(1) } else { self.cast(Num::int(1), self.ty(a)) };
        self.binary(Binary::Div, one, a)
    }

    /// `a / (|a| + eps)`.
    pub fn normalized(&mut self, a: &Mat, eps: Option<Num>) -> PyResult<Mat> {
        let norm = self.norm(a, None)?;
        let norm = eps.map_or(Ok(norm), |eps| self.binary(Binary::Add, norm, eps))?;
        let scale = self.reciprocal(norm)?;
        self.combine(Binary::Mul, &scale.into(), a)
    }

    /// `a * b - c * d`.
    fn difference_of_products(&mut self, [a, b, c, d]: [Num; 4]) -> PyResult<Num> {
        let (left, right) = (self.binary(Binary::Mul, a, b)?, self.binary(Binary::Mul, c, d)?);
        self.binary(Binary::Sub, left, right)
    }

    pub fn cross(&mut self, a: &Mat, b: &Mat) -> PyResult<Mat> {
        let (x, y) = (&a.items, &b.items);
        let mut term = |i: usize, j: usize| self.difference_of_products([x[i], y[j], x[j], y[i]]);
        match (a.shape.size(), b.shape.size()) {
            ((2, 1), (2, 1)) => Ok(term(0, 1)?.into()),
            ((3, 1), (3, 1)) => Mat::build(Shape::Vector(3), |at| term((at + 1) % 3, (at + 2) % 3)),
            _ => self.mismatch("cross", a, b),
        }
    }

    pub fn outer_product(&mut self, a: &Mat, b: &Mat) -> PyResult<Mat> {
        let ((n, 1), (m, 1)) = (a.shape.size(), b.shape.size()) else { return self.mismatch("outer_product", a, b) };
        Mat::build(Shape::new(&[n, m])?, |at| self.binary(Binary::Mul, a.items[at / m], b.items[at % m]))
    }

    pub fn trace(&mut self, a: &Mat) -> PyResult<Num> {
        self.reduce(Binary::Add, a.items.iter().copied().step_by(a.shape.square()? + 1))
    }

    /// The side of a matrix that is small enough for cofactor expansion.
    fn small_side(a: &Mat) -> PyResult<usize> {
        match a.shape.square()? {
            side @ ..=4 => Ok(side),
            _ => fail!(TaichiTypeError, "determinants and inverses need a matrix of 4x4 at most, not {}", a.shape),
        }
    }

    fn cofactor(&mut self, a: &Mat, n: usize, row: usize, column: usize) -> PyResult<Num> {
        let minor = self.determinant(&a.minor(n, row, column))?;
        if (row + column).is_multiple_of(2) { Ok(minor) } else { self.unary(Unary::Neg, minor) }
    }

    pub fn determinant(&mut self, a: &Mat) -> PyResult<Num> {
        match Math::small_side(a)? {
            0 => Ok(Num::int(1)),
            1 => Ok(a.items[0]),
            2 => self.difference_of_products([0, 3, 1, 2].map(|at| a.items[at])),
            n => {
                let cofactors = Mat::build(Shape::Vector(n), |column| self.cofactor(a, n, 0, column))?;
                self.sum_of_products(a.items.iter().copied().zip(cofactors.items))
            }
        }
    }

    pub fn inverse(&mut self, a: &Mat) -> PyResult<Mat> {
        let n = Math::small_side(a)?;
        let adjugate = Mat::build(a.shape, |at| self.cofactor(a, n, at % n, at / n))?;
        let determinant = self.sum_of_products((0..n).map(|k| (a.items[k], adjugate.items[k * n])))?;
        let scale = self.reciprocal(determinant)?;
        self.combine(Binary::Mul, &scale.into(), &adjugate)
    }
}
