//! The Vulkan and OpenGL back ends. Each is a thin writer for the kernels of [`fieldnote_passes::gpu`], and a driver
//! for [`fieldnote_runtime::gpu`]. Their libraries are loaded when a device is first opened.

pub mod opengl;
pub mod vulkan;

/// How many groups keep a device busy, where the interface does not tell how large the device is.
fn resident_groups(is_software: bool) -> u32 {
    if is_software { 512 } else { 2048 }
}

/// The device that `TI_VISIBLE_DEVICE` picks by its number, or else the one that `rank` puts first.
fn choose<T, K: Ord>(devices: Vec<T>, rank: impl FnMut(&T) -> K) -> Result<T, String> {
    let count = devices.len();
    match std::env::var("TI_VISIBLE_DEVICE") {
        Ok(wanted) => (wanted.trim().parse().ok().and_then(|number| devices.into_iter().nth(number)))
            .ok_or_else(|| format!("TI_VISIBLE_DEVICE is {wanted:?}, and the number of devices is {count}")),
        Err(_) => devices.into_iter().min_by_key(rank).ok_or_else(|| "the driver has no device".into()),
    }
}
