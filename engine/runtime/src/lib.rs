//! Devices, tensors, the code cache and launches: everything between a kernel's IR and a back end.
//!
//! A [`Session`] joins a [`Device`] to the user's [`Options`]. It makes [`Tensor`]s, and compiles a program to an
//! [`Executable`], whose launches give results and [`Reports`].

mod cache;
mod copy;
mod device;
mod disk;
mod error;
mod executable;
pub mod gpu;
pub mod host;
mod interpreter;
pub mod interrupt;
mod layout;
mod patch;
mod report;
mod session;
mod tensor;
mod workers;

pub use cache::Provenance;
pub use copy::{HostView, Shared};
pub use device::{Arch, Code, Compiled, Device, DeviceInfo, Launch, Memory};
pub use disk::build_id;
pub use error::{Error, Result, size_text};
pub use executable::{Executable, TaskReport};
pub use fieldnote_passes::Options as CompileOptions;
pub use interpreter::Interpreter;
pub use layout::Layout;
pub use patch::Patch;
pub use report::{Event, Origin, Reports, TaskOrigin};
pub use session::{Options, Session};
pub use tensor::{Allocation, Tensor};
pub use workers::pause_compilation;
