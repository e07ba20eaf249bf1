//! Turns the local arrays that a group of threads shares into tables, so that no pass takes them for a thread's own.

use fieldnote_ir::*;
use rustc_hash::FxHashMap;

use crate::rewrite;

pub(crate) fn seal(kernel: Program) -> Program {
    let mut tables = FxHashMap::default();
    kernel.body.walk(&mut |inst| {
        if let Op::Thread(ThreadOp::Group { op: GroupOp::Share { array, is_scratch }, size, .. }) = inst.op {
            let id = if is_scratch { 0 } else { tables.len() as u32 + 1 };
            let length = kernel.element_count(array).expect("a variable has a fixed size") as u32;
            tables.insert(array, (Table { id, ty: kernel.arrays[array].ty, length }, size));
        }
    });
    if tables.is_empty() {
        return kernel;
    }
    rewrite(kernel, |b, inst| {
        if let Op::Thread(ThreadOp::Group { op: GroupOp::Share { .. }, .. }) = inst.op {
            return Some(Values::new());
        }
        let &(table, size) = tables.get(&inst.op.array()?)?;
        let index = inst.op.place().map(|place| offset(b, place));
        let (op, value) = match inst.op {
            Op::Declare(_) if table.id == 0 => return Some(Values::new()),
            Op::Declare(_) => (GroupOp::Clear(table), None),
            Op::Store(_, value) => (GroupOp::Store(table), Some(value)),
            Op::Atomic(op, _, value) => (GroupOp::Atomic(op, table), Some(value)),
            _ => (GroupOp::Load(table), None),
        };
        let args = index.into_iter().chain(value).collect();
        Some(b.emit(Op::Thread(ThreadOp::Group { size, op, args }), op.result()))
    })
}

fn offset(b: &mut Builder, place: &Place) -> Value {
    let (axes, zero) = (b.arrays[place.array].axes.clone(), b.int(Ty::I32, 0));
    axes.iter().zip(&place.indices).fold(zero, |offset, (axis, &index)| {
        let [index, stride] = [index, axis.stride].map(|it| b.cast(Ty::I32, it));
        let step = b.mul(index, stride);
        b.add(offset, step)
    })
}
