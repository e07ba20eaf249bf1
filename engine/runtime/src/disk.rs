//! The disk half of the code cache: one file for each artefact, named by its key and led by a checksum.

use std::ffi::{CStr, OsStr};
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use xxhash_rust::xxh3::xxh3_128_with_seed;

const MAX_BYTES: u64 = 256 << 20;
/// The folder is measured again after this many bytes have been written.
const TRIM_EVERY: u64 = 8 << 20;
const EXTENSION: &str = "fncode";

/// Tells this build of the compiler from any other, by the size and time of the file that it was loaded from. The first
/// call decides, and should come early: an upgrade may replace the file under a running process.
pub fn build_id() -> &'static str {
    static ID: LazyLock<String> = LazyLock::new(describe_build);
    &ID
}

fn describe_build() -> String {
    // SAFETY: `info` is a valid place for the call to fill, and the name lives as long as this code is loaded.
    let file = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(build_id as *const _, &mut info) != 0).then(|| CStr::from_ptr(info.dli_fname))
    };
    let stamp = file.and_then(|file| fs::metadata(OsStr::from_bytes(file.to_bytes())).ok());
    // Without the file, the clock gives an id that matches nothing stored.
    let stamp = stamp.and_then(|it| Some((it.len(), it.modified().ok()?))).unwrap_or((0, SystemTime::now()));
    format!("{} {stamp:?}", env!("CARGO_PKG_VERSION"))
}

fn path(folder: &Path, key: u128) -> PathBuf {
    folder.join(format!("{key:032x}.{EXTENSION}"))
}

/// The key is the seed, so that a sound file under the wrong name is refused too.
fn checksum(key: u128, artefact: &[u8]) -> [u8; 16] {
    xxh3_128_with_seed(artefact, key as u64).to_le_bytes()
}

pub(crate) fn read(folder: &Path, key: u128) -> Option<Vec<u8>> {
    let mut file = File::open(path(folder, key)).ok()?;
    let metadata = file.metadata().ok()?;
    // Running a file that another user could write would be running their code.
    // SAFETY: `geteuid` has no preconditions.
    if metadata.uid() != unsafe { libc::geteuid() } || metadata.mode() & 0o022 != 0 {
        return None;
    }
    let (mut stored, mut artefact) = ([0; 16], Vec::new());
    file.read_exact(&mut stored).and_then(|()| file.read_to_end(&mut artefact)).ok()?;
    file.set_modified(SystemTime::now()).ok();
    (stored == checksum(key, &artefact)).then_some(artefact)
}

pub(crate) fn write(folder: &Path, key: u128, artefact: &[u8]) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut file = tempfile::Builder::new().suffix(&format!(".{EXTENSION}")).tempfile_in(folder)?;
    file.write_all(&[&checksum(key, artefact), artefact].concat())?;
    file.persist(path(folder, key))?;
    static WRITTEN: AtomicU64 = AtomicU64::new(0);
    let before = WRITTEN.fetch_add(artefact.len() as u64, Relaxed);
    if before == 0 || before / TRIM_EVERY != (before + artefact.len() as u64) / TRIM_EVERY {
        let folder = folder.to_owned();
        std::thread::Builder::new().spawn(move || trim(&folder, MAX_BYTES))?;
    }
    Ok(())
}

/// Removes the entries that were used longest ago, until the rest fit.
fn trim(folder: &Path, max_bytes: u64) -> io::Result<()> {
    let describe = |entry: fs::DirEntry| {
        let (path, metadata) = (entry.path(), entry.metadata().ok()?);
        (path.extension()? == EXTENSION).then_some((metadata.modified().ok()?, metadata.len(), path))
    };
    let mut entries: Vec<_> = fs::read_dir(folder)?.flatten().filter_map(describe).collect();
    entries.sort();
    let mut kept = 0;
    for (_, bytes, path) in entries.iter().rev() {
        kept += bytes;
        if kept > max_bytes {
            fs::remove_file(path).ok();
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_damaged_misnamed_or_exposed_entry_is_a_miss() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        write(folder, 1, b"machine code").unwrap();
        assert_eq!(read(folder, 1).unwrap(), b"machine code");
        fs::copy(path(folder, 1), path(folder, 2)).unwrap();
        assert_eq!(read(folder, 2), None);
        for (mode, is_trusted) in [(0o666, false), (0o600, true)] {
            fs::set_permissions(path(folder, 1), fs::Permissions::from_mode(mode)).unwrap();
            assert_eq!(read(folder, 1).is_some(), is_trusted);
        }
        for length in [20, 3] {
            File::options().write(true).open(path(folder, 1)).unwrap().set_len(length).unwrap();
            assert_eq!(read(folder, 1), None);
        }
    }

    #[test]
    fn trimming_keeps_recent_entries_and_other_files() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        fs::write(folder.join("notes.txt"), [0; 1000]).unwrap();
        for key in 0..4 {
            write(folder, key, &[0; 84]).unwrap();
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs(key as u64);
            File::open(path(folder, key)).unwrap().set_modified(time).unwrap();
        }
        read(folder, 0).unwrap();
        trim(folder, 200).unwrap();
        assert_eq!([0, 1, 2, 3].map(|key| path(folder, key).exists()), [true, false, false, true]);
        assert!(folder.join("notes.txt").exists());
    }
}
