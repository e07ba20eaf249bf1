//! The Vulkan and OpenGL back ends. Each is a thin writer for the kernels of [`fieldnote_passes::gpu`], and a driver
//! for [`fieldnote_runtime::gpu`]. Their libraries are loaded when a device is first opened.

pub mod opengl;
pub mod vulkan;

use fieldnote_runtime::{Error, Result};

/// How many groups keep a device busy, where the interface does not tell how large the device is.
fn resident_groups(is_software: bool) -> u32 {
    if is_software { 512 } else { 2048 }
}

/// Opens the device that `TI_VISIBLE_DEVICE` picks by its number, or else the first that opens, in the order of `rank`.
/// A driver may list devices that are too old, or that a container hides.
fn open_best<T, K: Ord, R>(
    mut devices: Vec<T>,
    rank: impl FnMut(&T) -> K,
    mut open: impl FnMut(T) -> Result<R>,
) -> Result<R> {
    let count = devices.len();
    if let Ok(wanted) = std::env::var("TI_VISIBLE_DEVICE") {
        let device = wanted.trim().parse().ok().and_then(|number| devices.into_iter().nth(number));
        let missing =
            || Error::Device(format!("TI_VISIBLE_DEVICE is {wanted:?}, and the number of devices is {count}"));
        return open(device.ok_or_else(missing)?);
    }
    devices.sort_by_key(rank);
    let mut first_failure = None;
    for device in devices {
        match open(device) {
            Ok(opened) => return Ok(opened),
            Err(error) => _ = first_failure.get_or_insert(error),
        }
    }
    Err(first_failure.unwrap_or_else(|| Error::Unsupported("the driver has no device".into())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_that_does_not_open_is_passed_over() {
        let open = |number: u32| if number < 2 { Err(Error::Device(number.to_string())) } else { Ok(number) };
        assert_eq!(open_best(vec![3, 0, 2], |&it| it, open).unwrap(), 2);
        assert_eq!(open_best(vec![1, 0], |&it| it, open).unwrap_err().to_string(), "0");
    }
}
