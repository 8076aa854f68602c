//! Bytes that are written once and read back. Beyond some, they go to a nameless temporary file.

use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

const BUFFER_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Spill {
    file: Option<File>,
    in_file: u64,
    /// What follows the file.
    buffer: Vec<u8>,
}

fn explained(error: io::Error) -> io::Error {
    let folder = std::env::temp_dir();
    let advice = "make room there, or set TMPDIR to another folder";
    io::Error::new(
        error.kind(),
        format!("cannot write a temporary file in {}: {error}; {advice}", folder.display()),
    )
}

impl Spill {
    pub fn size(&self) -> u64 {
        self.in_file + self.buffer.len() as u64
    }

    pub fn read_at(&self, start: u64, bytes: &mut [u8]) -> io::Result<()> {
        let (of_file, rest) =
            bytes.split_at_mut(bytes.len().min(self.in_file.saturating_sub(start) as usize));
        self.file.iter().try_for_each(|file| file.read_exact_at(of_file, start))?;
        self.buffer.get(start.saturating_sub(self.in_file) as usize..).unwrap_or_default().read_exact(rest)
    }
}

impl Write for Spill {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.buffer.len() >= BUFFER_BYTES {
            let file = match &mut self.file {
                Some(file) => file,
                none => none.insert(tempfile::tempfile().map_err(explained)?),
            };
            file.write_all(&self.buffer).map_err(explained)?;
            self.in_file += self.buffer.len() as u64;
            self.buffer.clear();
        }
        self.buffer.write(&bytes[..bytes.len().min(BUFFER_BYTES)])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Reads some of a spill, in order.
pub struct SpillReader(pub Arc<Spill>, pub Range<u64>);

impl Read for SpillReader {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let Self(spill, left) = self;
        let count = bytes.len().min((left.end - left.start) as usize);
        spill.read_at(left.start, &mut bytes[..count])?;
        left.start += count as u64;
        Ok(count)
    }
}
