//! The primitives that `ti.simt` is written with.

use std::sync::Arc;

use fieldnote_ir::{GroupOp, MAX_GROUP_SIZE, Op, ThreadOp, Ty, Values};
use fieldnote_runtime::Arch;
use pyo3::prelude::*;
use smallvec::SmallVec;

use super::arrays::{Array, Elements};
use super::place::Place;
use super::{Enclosing, Lowerer, Staged};
use crate::library::Cooperation;
use crate::math::{Num, Shape};
use crate::sites::Subject;
use crate::types::Type;
use crate::value::Val;

/// The `block_dim` of a loop that names none.
const DEFAULT_SIZE: i128 = 128;
/// No device has this many shared numbers. Its own limit is checked later.
const MAX_SHARED: i128 = 1 << 16;

impl<'py> Lowerer<'_, 'py> {
    pub(super) fn cooperate(&mut self, what: Cooperation, args: &[Val<'py>]) -> PyResult<Val<'py>> {
        let arch = crate::session::current(self.py)?.session.device().info().arch;
        if arch == Arch::Cpu {
            fail!(UnsupportedError, "ti.simt needs a GPU back end: use ti.cuda, ti.vulkan or ti.opengl");
        }
        let size = self.group_size(what)?;
        let op = match what {
            Cooperation::Size => return Ok(Num::int(size).into()),
            Cooperation::HasWarps => return Ok(Num::bool(arch == Arch::Cuda).into()),
            Cooperation::Fence => {
                self.math.builder().emit(Op::Thread(ThreadOp::Fence), []);
                return Ok(Val::None);
            }
            Cooperation::Scratch => {
                return Ok(self.shared_array(size, &[size as usize], (Ty::U32, Shape::Scalar), true));
            }
            Cooperation::SharedArray => {
                let (shape, element) = (self.shared_shape(&args[0])?, Type::of(&args[1].to_python(self.py)?)?);
                let Type::Numeric(ty, element) = element else {
                    fail!(TaichiTypeError, "a shared array holds scalars, vectors or matrices")
                };
                return Ok(self.shared_array(size, &shape, (ty, element), false));
            }
            Cooperation::Lane => GroupOp::Lane,
            Cooperation::Thread => GroupOp::Thread,
            Cooperation::Barrier => GroupOp::Barrier,
            Cooperation::Ballot => GroupOp::Ballot,
            Cooperation::Shuffle => GroupOp::Shuffle,
        };
        let mut words = Values::new();
        for arg in args {
            let Val::Num(number) = self.concrete(arg)? else { fail!(TaichiTypeError, "a warp's threads pass scalars") };
            words.push(self.math.value(number, Ty::U32));
        }
        Ok(self.group_op(size, op, words).first().map_or(Val::None, |&result| Num::Ir(result).into()))
    }

    fn group_size(&mut self, what: Cooperation) -> PyResult<u32> {
        let mut loops = self.frames.iter().flat_map(|frame| &frame.loops);
        if !loops.any(|it| matches!(it, Enclosing::Loop { parallel: true, .. })) {
            if what == Cooperation::SharedArray {
                fail!(TaichiSyntaxError, "a shared array can only be made inside a parallel loop");
            }
            // Serial code is a block of one thread.
            return Ok(1);
        }
        let size = match self.block_dim.clone() {
            Val::None => DEFAULT_SIZE,
            given => self.math.static_int(&given)?,
        };
        if !(1..=MAX_GROUP_SIZE.into()).contains(&size) {
            fail!(TaichiSyntaxError, "block_dim must be from 1 to {MAX_GROUP_SIZE}, not {size}");
        }
        Ok(size as u32)
    }

    fn group_op(&mut self, size: u32, op: GroupOp, args: Values) -> Values {
        self.math.builder().emit(Op::Thread(ThreadOp::Group { size, op, args }), op.result())
    }

    fn shared_shape(&mut self, shape: &Val<'py>) -> PyResult<Vec<usize>> {
        let (mut extents, mut count) = (Vec::new(), 1i128);
        self.concrete(shape)?.flatten(&mut extents)?;
        let check = |extent: Num| {
            let extent = self.math.static_int(&extent.into())?;
            count = count.saturating_mul(extent);
            if !(1..=MAX_SHARED).contains(&count) {
                fail!(TaichiCompilationError, "a shared array needs positive extents, and must fit a block's memory");
            }
            Ok(extent as usize)
        };
        extents.into_iter().map(check).collect()
    }

    fn shared_array(&mut self, size: u32, shape: &[usize], (ty, element): (Ty, Shape), is_scratch: bool) -> Val<'py> {
        let array = self.math.builder().local(ty, &[shape, &element.dims()].concat());
        self.group_op(size, GroupOp::Share { array, is_scratch }, Values::new());
        let subject = Arc::new(Subject { binding: None, offset: vec![0; shape.len()] });
        Staged::Array(Array {
            object: None,
            shape: shape.iter().map(|&extent| Num::index(extent)).collect(),
            offset: vec![0; shape.len()],
            order: (0..shape.len()).collect(),
            elements: Elements::Numeric {
                place: Place::whole(array, ty, element),
                component: SmallVec::new(),
                subject,
            },
        })
        .into()
    }
}
