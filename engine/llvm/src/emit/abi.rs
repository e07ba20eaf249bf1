//! How generated code and the host talk to each other.

use fieldnote_ir::{Cause, Const, EntityRef, Site, Ty};

/// Takes the launch's words, the host's services, room for what the body yields, and the depth of calls. Returns
/// false after a fault. Only the lowest bit of the result counts.
pub(crate) type Entry = unsafe extern "C" fn(*const u64, *const Services, *mut u64, u64) -> u8;

pub(super) const WORDS: usize = 0;
pub(super) const SERVICES: usize = 1;
pub(super) const RESULTS: usize = 2;
pub(super) const DEPTH: usize = 3;

#[repr(C)]
pub(crate) struct Services {
    /// Takes the services, a message's description, its values, and a bit for each lane that it concerns.
    pub report: unsafe extern "C" fn(*const Services, *const u64, *const u8, u64),
    /// Replaces a number of `f64`s with their sines (0), cosines (1) or tangents (2).
    pub trigonometric: unsafe extern "C" fn(u64, *mut f64, u64),
    pub interrupt_count: *const u32,
    /// Code stops when the count differs from this.
    pub interrupts: u32,
}

/// A message is described by the words `[site, cause, count]` and then `[type, form, detail]` for each value.
pub(super) const PRINT: u64 = u64::MAX;

/// How a reported value is stored. Each that is not a constant has [`VALUE_BYTES`] of the buffer.
#[repr(u64)]
pub(super) enum Form {
    /// The detail is the value.
    Constant,
    /// The buffer holds the first lane, and the detail is the step to the next.
    Linear,
    /// The buffer holds every lane, and the detail is the size of one.
    Varying,
}

pub(super) const VALUE_BYTES: usize = 8 * super::lanes::MAX_WIDTH as usize;

/// A fault's cause, or none for a print; its site; and the values of the first lane that it concerns.
///
/// # Safety
/// The arguments must be those that generated code gave to [`Services::report`].
pub(crate) unsafe fn decode(
    description: *const u64,
    mut buffer: *const u8,
    lanes: u64,
) -> (Option<Cause>, Site, Vec<Const>) {
    let lane = u64::from(lanes.trailing_zeros());
    // SAFETY: the emitter wrote the description and the buffer in this format.
    unsafe {
        let [site, cause, count] = description.cast::<[u64; 3]>().read();
        let value = |&[ty, form, detail]: &[u64; 3]| {
            let ty = Ty::ALL[ty as usize];
            if form == Form::Constant as u64 {
                return Const::from_bits(ty, detail);
            }
            let (skipped, added) =
                if form == Form::Linear as u64 { (0, detail.wrapping_mul(lane)) } else { (detail * lane, 0) };
            let stored = Const::read(ty, std::slice::from_raw_parts(buffer.add(skipped as usize), ty.bytes()));
            buffer = buffer.add(VALUE_BYTES);
            Const::from_bits(ty, stored.bits().wrapping_add(added))
        };
        let values = std::slice::from_raw_parts(description.add(3).cast(), count as usize).iter().map(value).collect();
        (Cause::ALL.get(cause as usize).copied(), Site::new(site as usize), values)
    }
}
