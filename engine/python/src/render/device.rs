//! Shrinks a field on its GPU, so that drawing it does not copy it.

use std::sync::Arc;

use fieldnote_frontend::objects::FieldBase;
use fieldnote_frontend::session::{self, Engine};
use fieldnote_ir::*;
use fieldnote_render::remote::{Remote, Request};
use fieldnote_render::{Dtype, Grid};
use fieldnote_runtime::{Allocation, Reports};
use pyo3::prelude::*;

/// Below this, copying the field costs less than compiling a kernel.
const LEAST_BYTES: u64 = 16 << 20;

/// The shape and the strides in bytes of a field that is best shrunk on its device, or else `None`.
#[pyfunction]
pub fn device_layout(object: &Bound<PyAny>) -> PyResult<Option<(Vec<u64>, Vec<i64>)>> {
    let Some(storage) = object.cast::<FieldBase>().ok().and_then(|field| field.get().storage().ok()) else {
        return Ok(None);
    };
    let (memory, layout) = (storage.memory(object.py())?, &storage.placement()?.layout);
    let strides = layout.strides.iter().map(|stride| stride * layout.ty.bytes() as i64);
    let is_large = memory.host_pointer().is_none() && memory.bytes() >= LEAST_BYTES;
    Ok(is_large.then(|| (layout.shape.clone(), strides.collect())))
}

/// A strided part of a field, as `fieldnote._arrays.DeviceView` describes it.
pub struct DeviceView {
    engine: Arc<Engine>,
    memory: Arc<Allocation>,
    ty: Ty,
    offset: isize,
    axes: Vec<fieldnote_render::Axis>,
}

impl DeviceView {
    pub fn of(view: &Bound<PyAny>) -> PyResult<DeviceView> {
        let (py, field) = (view.py(), view.getattr("field")?.cast_into::<FieldBase>()?);
        session::settle(py)?;
        let (storage, axes) = (field.get().storage()?, view.getattr("axes")?.extract::<Vec<(usize, isize)>>()?);
        let axes = axes.into_iter().map(|(len, stride)| fieldnote_render::Axis { len, stride }).collect();
        let offset = view.getattr("offset")?.extract()?;
        Ok(DeviceView { engine: session::current(py)?, memory: storage.memory(py)?, ty: storage.ty, offset, axes })
    }

    pub fn grid(&self, element_axes: usize) -> Grid<'_> {
        use Dtype::*;
        let dtype = [Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, F32, F64][self.ty as usize];
        Grid::remote(self, dtype, self.offset, &self.axes, element_axes)
    }

    fn run(&self, request: &Request) -> fieldnote_runtime::Result<Vec<f64>> {
        let session = &self.engine.session;
        let real = if self.ty == Ty::F32 || self.ty.bits() < 32 { Ty::F32 } else { Ty::F64 };
        let (program, params, count) = summariser(self.ty, real, self.memory.bytes(), request);
        let (executable, mut bytes) = (session.compile(program, Arc::new(()))?, vec![0; count * real.bytes()]);
        let (output, mut reports) = (session.allocate(bytes.len() as u128)?, Reports::default());
        // SAFETY: both arrays are declared with the size of their memory, and every index is checked.
        unsafe { executable.launch(session, &[self.memory.address(), output.address()], &params, &mut reports)? };
        session.sync(&mut reports)?;
        if let Some((cause, _)) = reports.fault {
            return Err(fieldnote_runtime::Error::Device(format!("drawing the field was stopped ({cause:?})")));
        }
        output.read(0, &mut bytes)?;
        Ok(bytes.chunks(real.bytes()).map(|number| Const::read(real, number).as_float()).collect())
    }
}

impl Remote for DeviceView {
    fn summarise(&self, request: &Request) -> fieldnote_render::Result<Vec<f64>> {
        self.run(request).map_err(|error| fieldnote_render::Error::Device(error.to_string()))
    }
}

/// The kernel, its parameters, and how many numbers it writes. It runs a thread for each bin.
fn summariser(ty: Ty, real: Ty, bytes: u64, request: &Request) -> (Program, Vec<u64>, usize) {
    let (mut b, mut params, size) = (Builder::default(), Vec::new(), ty.bytes() as isize);
    let mut param = |b: &mut Builder, ty: Ty, value: isize| {
        params.push(value as u64);
        b.param(ty)
    };
    let channels = usize::from(request.channels[0]) * request.components.len() + usize::from(request.channels[1]);
    let (bins, width) = (request.counts.iter().product::<usize>(), 3 + 3 * channels);
    let (extent, bin_count) = (param(&mut b, Ty::I64, bytes as isize / size), param(&mut b, Ty::I32, bins as isize));
    let (zero, one) = (b.int(Ty::I32, 0), b.int(Ty::I64, 1));
    let rows = vec![Axis { extent: bin_count, stride: b.int(Ty::I64, width as i128) }, b.axis(width as u64, 1)];
    let (input, output) = (b.global(ty, vec![Axis { extent, stride: one }], 0, false), b.global(real, rows, 1, false));
    let components: Vec<Value> =
        request.components.iter().map(|&offset| param(&mut b, Ty::I64, offset / size)).collect();
    let describe = |(axis, &count): (&fieldnote_render::Axis, &usize)| {
        [axis.len as isize, axis.stride / size, count as isize].map(|value| param(&mut b, Ty::I64, value))
    };
    let axes: Vec<[Value; 3]> = request.axes.iter().zip(request.counts).map(describe).collect();

    let bin = b.range(zero, bin_count);
    b.open();
    let (mut rest, mut cells, mut spans) = (b.cast(Ty::I64, bin.index), one, Vec::new());
    for &[len, stride, count] in axes.iter().rev() {
        let position = b.binary(BinOp::Rem, rest, count);
        rest = b.div(rest, count);
        let [begin, end] = [position, b.add(position, one)].map(|edge| {
            let (scaled, slack) = (b.mul(edge, len), b.sub(count, one));
            let raised = b.add(scaled, slack);
            b.div(raised, count)
        });
        let length = b.sub(end, begin);
        cells = b.mul(cells, length);
        spans.push((b.range(begin, end), stride));
    }
    let row = b.local(real, &[width]);
    let slots: Vec<Place> = (0..width).map(|slot| Place::new(row, [b.int(Ty::I32, slot as i128)])).collect();
    let [nothing, unit, infinity, least, nan] =
        [0.0, 1.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN].map(|it| b.float(real, it));
    let total = b.cast(real, cells);
    b.store(slots[0].clone(), total);
    for channel in slots[3..].chunks(3) {
        b.store(channel[1].clone(), infinity);
        b.store(channel[2].clone(), least);
    }
    let (weight, pick) = (b.div(unit, total), random_index(&mut b, spans[0].0));

    // One loop for each axis, opened here and closed below.
    spans.iter().for_each(|_| b.open());
    let mut offset = b.int(Ty::I64, 0);
    for &(range, stride) in &spans {
        let step = b.mul(range.index, stride);
        offset = b.add(offset, step);
    }
    let load = |&component: &Value| {
        let index = b.add(offset, component);
        let value = b.load(Place::new(input, [index]));
        b.cast(real, value)
    };
    let parts: Vec<Value> = components.iter().map(load).collect();
    let (mut is_nan, mut largest) = (b.bool(false), nothing);
    for &part in &parts {
        let (differs, size) = (b.ne(part, part), b.unary(UnOp::Abs, part));
        (is_nan, largest) = (b.or(is_nan, differs), b.max(largest, size));
    }
    let (is_number, is_unbounded) = (b.not(is_nan), b.eq(largest, infinity));
    let (is_infinite, is_faulty) = (b.and(is_number, is_unbounded), b.or(is_nan, is_unbounded));
    for (slot, flag) in slots[1..].iter().zip([is_nan, is_infinite]) {
        let count = b.cast(real, flag);
        b.atomic(BinOp::Add, slot.clone(), count);
    }
    let length = request.channels[1].then(|| length(&mut b, &parts, largest));
    for (value, channel) in parts.into_iter().filter(|_| request.channels[0]).chain(length).zip(slots[3..].chunks(3)) {
        let (value, is_picked) = (b.select(is_faulty, nan, value), b.eq(spans[0].0.index, pick));
        let share = if request.samples { b.select(is_picked, value, nothing) } else { b.mul(value, weight) };
        for (slot, (op, operand)) in channel.iter().zip([(BinOp::Add, share), (BinOp::Min, value), (BinOp::Max, value)])
        {
            b.atomic(op, slot.clone(), operand);
        }
    }

    for &(range, _) in &spans {
        let body = b.close(Vec::new());
        b.repeat(Some(range), body);
    }
    for slot in slots {
        let place = Place::new(output, [bin.index, slot.indices[0]]);
        let value = b.load(slot);
        b.store(place, value);
    }
    let body = b.close(Vec::new());
    b.parallel(vec![bin], body);
    (b.finish(Vec::new()), params, bins * width)
}

/// An index in the range that depends only on the range, so that each picture shows the same points.
fn random_index(b: &mut Builder, range: Range) -> Value {
    let mixed = b.with_int(BinOp::Mul, range.begin, 0x9E37_79B9_7F4A_7C15);
    let (high, length) = (b.with_int(BinOp::Shr, mixed, 32), b.sub(range.end, range.begin));
    let length = b.with_int(BinOp::Max, length, 1);
    let step = b.binary(BinOp::Mod, high, length);
    b.add(range.begin, step)
}

/// Scaling by the largest component keeps the squares from overflowing.
fn length(b: &mut Builder, parts: &[Value], largest: Value) -> Value {
    let [mut sum, least] = [0.0, 1e-30].map(|number| b.float(b.ty(largest), number));
    let scale = b.max(largest, least);
    for &part in parts {
        let scaled = b.div(part, scale);
        sum = b.fma(scaled, scaled, sum);
    }
    let root = b.unary(UnOp::Sqrt, sum);
    b.mul(root, scale)
}
