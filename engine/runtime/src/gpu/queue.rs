//! A driver's queue, and what the launches in it have to report.

use std::ops::Range;
use std::sync::Arc;

use fieldnote_passes::gpu::{Kernel, Message, mailbox};
use rustc_hash::FxHashMap;

use super::pages::Pages;
use super::pool::Pool;
use super::{Capabilities, Driver};
use crate::{Error, Reports, Result, TaskOrigin, interrupt};

/// With this many different senders remembered, the mailbox is read, and they are forgotten.
const MAX_SENDERS: usize = 4096;

/// A task that has been launched since the mailbox was last read, and that may have written to it.
pub(super) type Sender = (Arc<TaskOrigin>, Arc<Kernel>);

pub(super) struct Queue {
    pub driver: Box<dyn Driver>,
    pub pool: Pool,
    pub pages: Pages,
    pub mailbox: u64,
    pub signal: u64,
    /// Whether anything has been launched since the last wait.
    pub is_busy: bool,
    /// What has been read from the mailbox and not yet handed on.
    pub unread: Reports,
    senders: Vec<Sender>,
    numbers: FxHashMap<[usize; 2], u32>,
}

impl Queue {
    pub fn new(mut driver: Box<dyn Driver>, capabilities: &Capabilities) -> Result<Queue> {
        let (mut pool, (signal, word)) = (Pool::new(capabilities), driver.signal()?);
        // SAFETY: a driver's signal lives for ever.
        unsafe { interrupt::mirror(capabilities.arch, word) };
        let mailbox = pool.allocate(&mut *driver, 4 * u64::from(mailbox::WORDS))?;
        let mailbox = mailbox.ok_or_else(|| Error::Device("the device has no free memory".into()))?.start;
        driver.clear(mailbox..mailbox + 4 * u64::from(mailbox::LOG))?;
        let (pages, unread, senders, numbers) = Default::default();
        Ok(Queue { driver, pool, pages, mailbox, signal, is_busy: false, unread, senders, numbers })
    }

    /// The buffer that an address lies in. An empty array has none, and is shown one that it never touches.
    pub fn buffer_of(&self, address: u64) -> Range<u64> {
        self.pool.buffer_of(address).unwrap_or(self.signal..self.signal + 4)
    }

    pub fn is_crowded(&self) -> bool {
        self.senders.len() >= MAX_SENDERS
    }

    /// The number by which a launch's messages will name it.
    pub fn enrol(&mut self, origin: &Arc<TaskOrigin>, kernel: &Arc<Kernel>) -> u32 {
        *self.numbers.entry([Arc::as_ptr(origin) as usize, Arc::as_ptr(kernel) as usize]).or_insert_with(|| {
            self.senders.push((origin.clone(), kernel.clone()));
            self.senders.len() as u32 - 1
        })
    }

    /// Waits for all launches, and moves what they reported to `unread`. Returns the senders, which the caller drops
    /// once it has unlocked the queue: an origin may own anything, fields too.
    pub fn collect(&mut self) -> Result<Vec<Sender>> {
        if !std::mem::take(&mut self.is_busy) {
            return Ok(Vec::new());
        }
        interrupt::listen();
        if self.senders.is_empty() {
            return self.driver.wait().map(|()| Vec::new());
        }
        let header = self.words(0..mailbox::FAULT_VALUES)?;
        let field = |word: u32| header[word as usize];
        let mut log = self.words(mailbox::LOG..mailbox::LOG + field(mailbox::LOGGED))?.into_iter();
        while let (Some(launch), Some(code)) = (log.next(), log.next()) {
            self.deliver(launch, code, &mut log)?;
        }
        self.unread.dropped_prints += u64::from(field(mailbox::DROPPED));
        if field(mailbox::FAULT) != 0 {
            let mut values = self.words(mailbox::FAULT_VALUES..mailbox::LOCKS)?.into_iter();
            self.deliver(field(mailbox::FAULT_LAUNCH), field(mailbox::FAULT), &mut values)?;
        }
        if header.iter().any(|&word| word != 0) {
            self.driver.clear(self.mailbox..self.mailbox + 4 * u64::from(mailbox::LOG))?;
        }
        self.numbers.clear();
        Ok(std::mem::take(&mut self.senders))
    }

    fn words(&mut self, range: Range<u32>) -> Result<Vec<u32>> {
        let mut bytes = vec![0; 4 * range.len()];
        if !bytes.is_empty() {
            self.driver.read(self.mailbox + 4 * u64::from(range.start), &mut bytes)?;
        }
        Ok(bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect())
    }

    fn deliver(&mut self, launch: u32, code: u32, words: &mut impl Iterator<Item = u32>) -> Result<()> {
        let found = self
            .senders
            .get(launch as usize)
            .and_then(|(origin, kernel)| Some((origin, Message::find(&kernel.messages, code)?)));
        let (origin, message) =
            found.ok_or_else(|| Error::Internal("a kernel sent a message that it does not have".into()))?;
        let event = origin.event(message.site, message.decode(words));
        match message.cause {
            Some(cause) => self.unread.add_fault(cause, event),
            None => self.unread.add_print(event),
        }
        Ok(())
    }
}
