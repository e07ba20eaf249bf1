//! Loads and stores. Neighbouring elements move as whole vectors; scattered ones move lane by lane, which on most
//! processors beats their gather instructions.

use fieldnote_ir::*;
use inkwell::values::InstructionOpcode as Opcode;

use super::address::{Address, Spread};
use super::code::{Val, length, vector_type};
use super::{Emitter, Shape};

/// Up to this stride, lanes are shuffled out of and into whole vectors.
const MAX_INTERLEAVED: i64 = 4;
const USUALLY: Option<[i64; 2]> = Some([8, 1]);

impl<'ctx> Emitter<'_, 'ctx> {
    pub(super) fn declare(&mut self, array: ArrayId) {
        let count = self.program.element_count(array).expect("a variable has a fixed size");
        let bytes = count * self.program.arrays[array].ty.bytes() as u64 * u64::from(self.width);
        let memory = self.code.allocate(bytes);
        let [zero, size] = [self.code.int(Ty::U8, 0), self.code.int(Ty::U64, bytes as i64)].map(Val::into_int_value);
        self.code.builder.build_memset(memory.into_pointer_value(), 8, zero, size).unwrap();
        self.arrays[array] = Some(memory);
    }

    pub(super) fn load(&mut self, place: &Place) -> Val<'ctx> {
        let address = self.address(place);
        let is_local = self.program.is_local(place.array);
        let is_uniform = !is_local && place.indices.iter().all(|&index| self.shapes[index] == Shape::Uniform);
        let usual = address.usual_stride.filter(|stride| stride.abs() <= MAX_INTERLEAVED && !is_local);
        let loaded = if is_uniform || self.width == 1 {
            self.read(&address, self.pointer(&address, 0), None)
        } else if let Some((holds, narrowed)) = usual.and_then(|stride| self.assuming_stride(&address, stride)) {
            let pick = |holds| if holds { &narrowed } else { &address };
            self.either(holds, USUALLY, |this, holds| vec![this.load_vector(place.array, pick(holds))])[0]
        } else {
            self.load_vector(place.array, &address)
        };
        self.cast(loaded, address.ty, self.program.arrays[place.array].ty)
    }

    /// Ignores the mask where that is safe, since masked loads are slow.
    fn load_vector(&mut self, array: ArrayId, address: &Address<'ctx>) -> Val<'ctx> {
        let is_all_readable = match address.spread {
            // Every lane of a variable exists, active or not.
            Spread::Stride(1) if self.program.is_local(array) => true,
            // Beside an active lane's element there is padding at worst.
            Spread::Stride(stride) => {
                let reach = stride.unsigned_abs() as usize * self.width as usize * address.ty.bytes();
                stride == 0
                    || (stride.abs() <= MAX_INTERLEAVED && self.program.arrays[array].padded && reach <= PADDING)
            }
            Spread::Offsets(..) => false,
        };
        self.masked(self.mask.filter(|_| !is_all_readable), |this| this.load_lanes(address))
    }

    pub(super) fn read(&self, address: &Address<'ctx>, pointer: Val<'ctx>, count: Option<i64>) -> Val<'ctx> {
        let element = self.code.ty(address.ty);
        self.code.load(count.map_or(element, |count| vector_type(element, count as u32)), pointer, address.ty.bytes())
    }

    /// Runs `access` with no mask if every lane is active, and with the mask if not.
    fn unmasked_if_possible(
        &mut self,
        mask: Val<'ctx>,
        access: impl Fn(&mut Self) -> Vec<Val<'ctx>>,
    ) -> Vec<Val<'ctx>> {
        let is_full = self.code.not(self.any(self.code.not(mask)));
        self.either(is_full, USUALLY, |this, is_full| this.masked((!is_full).then_some(mask), &access))
    }

    pub(super) fn load_lanes(&mut self, address: &Address<'ctx>) -> Val<'ctx> {
        let (last, ty) = (i64::from(self.width) - 1, self.spread_type(address.ty));
        let is_near = matches!(address.spread, Spread::Stride(stride) if stride.abs() <= MAX_INTERLEAVED);
        let is_maskable = matches!(address.spread, Spread::Stride(1)) && address.ty.bits() >= 32;
        let load = |this: &mut Self| match (address.spread, this.mask) {
            (Spread::Stride(0), None) => {
                this.code.splat(this.read(address, this.pointer(address, 0), None), this.width)
            }
            (Spread::Stride(stride), None) if is_near => {
                let lowest = (stride * last).min(0);
                let span = this.read(address, this.pointer(address, lowest), Some(stride.abs() * last + 1));
                if stride == 1 {
                    span
                } else {
                    this.code.shuffle(span, span, (0..=last).map(|lane| lane * stride - lowest))
                }
            }
            (_, Some(mask)) if is_maskable => {
                let alignment = this.code.int(Ty::I32, address.ty.bytes() as i64);
                let args = [this.pointer(address, 0), alignment, this.to_flags(mask), ty.const_zero()];
                this.code
                    .call_intrinsic("llvm.masked.load", &[ty, this.code.pointer_type()], &args)
                    .try_as_basic_value()
                    .unwrap_basic()
            }
            (_, Some(_)) if is_near => {
                let buffer = this.code.allocate(u64::from(this.width) * address.ty.bytes() as u64);
                this.code.store(buffer, ty.const_zero(), 1);
                this.each_lane(&[], |this, lane, state| {
                    let value = this.read(address, this.lane_pointer(address, lane), None);
                    this.code.store(this.code.offset(buffer, value.get_type(), lane), value, 1);
                    state
                });
                this.code.load(ty, buffer, 1)
            }
            _ => this.lane_pointers(address).into_iter().zip(0..).fold(
                this.code.poison(ty),
                |vector, (pointer, lane)| {
                    this.code.insert(vector, this.read(address, pointer, None), this.code.int(Ty::I32, lane))
                },
            ),
        };
        match self.mask {
            Some(mask) if is_near && !is_maskable => self.unmasked_if_possible(mask, |this| vec![load(this)])[0],
            _ => load(self),
        }
    }

    /// A value as it lies in memory, for each lane.
    pub(super) fn stored_form(&self, value: Val<'ctx>, ty: Ty) -> Val<'ctx> {
        if ty == Ty::U1 { self.cast(value, ty, Ty::U8) } else { value }
    }

    pub(super) fn store(&mut self, place: &Place, value: Value) {
        if self.interleaved.first().is_some_and(|(first, _)| !self.continues_packet(first, place)) {
            self.flush_stores();
        }
        let (address, ty) = (self.address(place), self.program.ty(value));
        match address.spread {
            Spread::Stride(stride @ 2..=MAX_INTERLEAVED) => {
                self.interleaved.push((place.clone(), value));
                if self.interleaved.len() as i64 == stride {
                    self.flush_stores();
                }
            }
            Spread::Stride(0) if self.shapes[value] == Shape::Uniform => {
                self.code.store(self.pointer(&address, 0), self.stored_form(self.held(value), ty), ty.bytes());
            }
            Spread::Stride(1) if self.program.is_local(place.array) => {
                let (pointer, new) = (self.pointer(&address, 0), self.stored_form(self.spread(value), ty));
                let merged = self
                    .mask
                    .map_or(new, |mask| self.blend(mask, new, self.read(&address, pointer, Some(self.width.into()))));
                self.code.store(pointer, merged, ty.bytes());
            }
            _ => self.store_lanes(&[address], &[self.stored_form(self.spread(value), ty)]),
        }
    }

    /// Whether `place` is the element after those that wait, the first of which is `first`.
    fn continues_packet(&self, first: &Place, place: &Place) -> bool {
        let (program, axes) = (self.program, &self.program.arrays[first.array].axes);
        let distance = |((axis, &a), &b): ((&Axis, &Value), &Value)| {
            let parts = |index| {
                program
                    .as_int(index)
                    .map_or_else(|| self.definitions.split_constant(program, index), |it| (axis.extent, it))
            };
            let ((a_root, a_shift), (b_root, b_shift)) = (parts(a), parts(b));
            if a == b {
                Some(0)
            } else {
                program.as_int(axis.stride).filter(|_| a_root == b_root).map(|stride| (b_shift - a_shift) * stride)
            }
        };
        first.array == place.array
            && axes.iter().zip(&first.indices).zip(&place.indices).map(distance).sum::<Option<i128>>()
                == Some(self.interleaved.len() as i128)
    }

    /// Emits the stores that wait, as one if they leave no gap.
    pub(super) fn flush_stores(&mut self) {
        let stored = |(place, value): (Place, Value)| {
            (self.address(&place), self.stored_form(self.spread(value), self.program.ty(value)))
        };
        let (addresses, values): (Vec<_>, Vec<_>) = self.interleaved.clone().into_iter().map(stored).unzip();
        self.interleaved.clear();
        if !addresses.is_empty() {
            self.store_lanes(&addresses, &values);
        }
    }

    /// Stores vectors to addresses that each follow the one before.
    pub(super) fn store_lanes(&mut self, addresses: &[Address<'ctx>], values: &[Val<'ctx>]) {
        let (first, size, count) = (&addresses[0], addresses[0].ty.bytes(), values.len() as i64);
        let is_dense = matches!(first.spread, Spread::Stride(stride) if stride == count || stride == -1);
        let store = |this: &mut Self| {
            let code = &this.code;
            match (first.spread, this.mask) {
                (Spread::Stride(-1), None) => {
                    let width = i64::from(this.width);
                    code.store(
                        this.pointer(first, 1 - width),
                        code.shuffle(values[0], values[0], (0..width).rev()),
                        size,
                    );
                }
                (_, None) if is_dense => code.store(this.pointer(first, 0), this.interleave(values), size),
                (Spread::Stride(1), Some(mask)) if size >= 4 => {
                    let args = [values[0], this.pointer(first, 0), code.int(Ty::I32, size as i64), this.to_flags(mask)];
                    code.call_intrinsic("llvm.masked.store", &[values[0].get_type(), code.pointer_type()], &args);
                }
                (_, None) => {
                    for (address, &value) in addresses.iter().zip(values) {
                        for (pointer, lane) in this.lane_pointers(address).into_iter().zip(0..) {
                            code.store(pointer, code.extract(value, code.int(Ty::I32, lane)), size);
                        }
                    }
                }
                // Inactive lanes store to a spare slot, which costs less than a branch that data decides.
                (Spread::Offsets(..), Some(mask)) if count == 1 => {
                    let (lanes, spare) = (this.lane_bits(mask), code.allocate(8));
                    for lane in 0..i64::from(this.width) {
                        let is_active = code.is_nonzero(code.binary(Opcode::And, lanes, code.int(Ty::U64, 1 << lane)));
                        let lane = code.int(Ty::I64, lane);
                        let pointer = code.select(is_active, this.lane_pointer(first, lane), spare);
                        code.store(pointer, code.extract(values[0], lane), size);
                    }
                }
                (_, Some(_)) => {
                    this.each_lane(&[], |this, lane, state| {
                        for (address, &value) in addresses.iter().zip(values) {
                            this.code.store(this.lane_pointer(address, lane), this.code.extract(value, lane), size);
                        }
                        state
                    });
                }
            }
            Vec::new()
        };
        // Masked stores are very slow on some processors.
        match self.mask.filter(|_| is_dense) {
            Some(mask) => self.unmasked_if_possible(mask, store),
            None => store(self),
        };
    }

    /// One vector with the first lane of each of these, then the second, and so on.
    fn interleave(&self, values: &[Val<'ctx>]) -> Val<'ctx> {
        let (count, width) = (values.len() as i64, i64::from(self.width));
        let join = |pair: &[Val<'ctx>]| {
            self.code.shuffle(pair[0], pair[pair.len() - 1], 0..2 * i64::from(length(pair[0]).unwrap_or(1)))
        };
        let halves: Vec<Val> = if count > 2 { values.chunks(2).map(join).collect() } else { values.to_vec() };
        match halves[..] {
            [low, high] => self.code.shuffle(
                low,
                high,
                (0..count * width).map(|position| position % count * width + position / count),
            ),
            _ => values[0],
        }
    }
}
