//! What can go wrong outside a running kernel. What goes wrong inside one is a [`crate::Event`].

use fieldnote_passes::Refusal;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("out of memory: cannot allocate {} on {device}, which has {} free of {}", size_text(*.wanted), size_text((*.limit).saturating_sub(*.used).into()), size_text((*.limit).into()))]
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
    #[error("internal compiler error, which is a bug in fieldnote: {0}")]
    Internal(String),
}

/// A number of bytes, for people.
pub fn size_text(bytes: u128) -> String {
    let power = (bytes.max(1).ilog(1024) as usize).min(4);
    format!("{:.1} {}", bytes as f64 / 1024f64.powi(power as i32), ["B", "KiB", "MiB", "GiB", "TiB"][power])
}
