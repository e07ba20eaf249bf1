//! What can go wrong outside a running kernel. What goes wrong inside one is a [`crate::Event`].

use fieldnote_passes::Refusal;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("out of memory: cannot allocate {} on {device}, {}", size_text(*.wanted), shortage(*.wanted, *.used, *.limit))]
    OutOfMemory { device: String, wanted: u128, used: u64, limit: u64 },
    #[error("this field's memory was freed by ti.reset() or destroy()")]
    Freed,
    /// The program is at fault, at the site that the refusal names.
    #[error("{0}")]
    Refused(Refusal),
    /// The device lacks a feature, or a limit was passed.
    #[error("{0}")]
    Unsupported(String),
    /// A driver call failed, or the device cannot be opened.
    #[error("{0}")]
    Device(String),
    #[error("the compilation was interrupted")]
    Interrupted,
    #[error("internal compiler error, which is a bug in fieldnote: {0}")]
    Internal(String),
}

fn shortage(wanted: u128, used: u64, limit: u64) -> String {
    let free = limit.saturating_sub(used).into();
    if wanted > free {
        format!("which has {} free of {}", size_text(free), size_text(limit.into()))
    } else {
        format!("which refused with {} in use here; other programs may hold the rest", size_text(used.into()))
    }
}

/// A number of bytes, for people.
pub fn size_text(bytes: u128) -> String {
    let power = (bytes.max(1).ilog(1024) as usize).min(4);
    format!("{:.1} {}", bytes as f64 / 1024f64.powi(power as i32), ["B", "KiB", "MiB", "GiB", "TiB"][power])
}
