//! The buffer of 32-bit words through which kernels report to the host: the first fault, and a log of prints.

use fieldnote_ir::{Cause, Const, Site, Ty};

/// The code of the first fault, or zero. While it is set, kernels do nothing.
pub const FAULT: u32 = 0;
pub const FAULT_LAUNCH: u32 = 1;
/// How many words of the log have been asked for, and how many of those were granted.
pub const CLAIMED: u32 = 2;
pub const LOGGED: u32 = 3;
/// How many prints did not fit.
pub const DROPPED: u32 = 4;
/// The host clears the words before this when it has read them. From here on lie the fault's values.
pub const FAULT_VALUES: u32 = 8;
/// Locks, for devices that lack 64-bit atomics.
pub const LOCKS: u32 = 4096;
pub const LOCK_COUNT: u32 = 4096;
/// Each entry of the log is a launch's number, a code, and the message's values.
pub const LOG: u32 = LOCKS + LOCK_COUNT;
pub const WORDS: u32 = 4 << 20;

/// A code is a message's position plus one. This bit is set too if the message is about a loop cut short.
pub(super) const CUT_SHORT: u32 = 1 << 31;

/// A fault or a print that a kernel may report.
#[derive(Clone, Debug)]
pub struct Message {
    pub site: Site,
    /// `None` for a print.
    pub cause: Option<Cause>,
    pub(super) values: Vec<Part>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Part {
    Known(Const),
    /// Sent as one word, or as two with the low one first.
    Sent(Ty),
}

impl Message {
    pub fn find(messages: &[Message], code: u32) -> Option<&Message> {
        messages.get(((code & !CUT_SHORT) as usize).checked_sub(1)?)
    }

    /// Takes the message's words, and gives its values.
    pub fn decode(&self, words: &mut impl Iterator<Item = u32>) -> Vec<Const> {
        let mut word = || u64::from(words.next().unwrap_or(0));
        let value = |part: &Part| match *part {
            Part::Known(constant) => constant,
            Part::Sent(ty) if ty.bits() == 64 => Const::from_bits(ty, word() | word() << 32),
            Part::Sent(ty) => Const::from_bits(ty, word()),
        };
        self.values.iter().map(value).collect()
    }
}
