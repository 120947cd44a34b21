//! A file's bytes as text, and offsets in it as lines and columns.

use std::str::Utf8Chunk;
use std::sync::OnceLock;

use super::ReadError;
use crate::check::limits;

/// Bytes between two remembered positions: a lookup stays cheap even in a file that is one long line.
const STRIDE: usize = 1024;

/// A line and a column in characters, both counted from 1.
pub type Position = (usize, usize);

#[derive(Default)]
pub struct Text {
    text: String,
    positions: OnceLock<Vec<Position>>,
}

impl Text {
    /// Like kubectl, follows a byte order mark, and reads bytes that are not UTF-8 as U+FFFD.
    pub fn decode(mut bytes: Vec<u8>) -> Result<Self, ReadError> {
        let within_limit = |length: usize| {
            if length <= limits::FILE_BYTES {
                return Ok(());
            }
            let message = format!("the file is larger than the limit of {} MiB", limits::FILE_BYTES >> 20);
            Err(ReadError::new(0, message).hint("split it: files that are checked together see each other"))
        };
        within_limit(bytes.len())?;
        let refuse = |encoding| {
            Err(ReadError::new(0, format!("the file is {encoding}, which kubectl cannot read"))
                .hint("save it as UTF-8 text"))
        };
        let text = match bytes.as_slice() {
            [0xFF, 0xFE, 0, 0, ..] | [0, 0, 0xFE, 0xFF, ..] => return refuse("UTF-32"),
            [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
            [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
            [0, 1..=127, 0, 1..=127, ..] | [1..=127, 0, 1..=127, 0, ..] => {
                return refuse("UTF-16 without a byte order mark");
            }
            [0x1F, 0x8B, ..] | [b'P', b'K', 3, 4, ..] => return refuse("compressed"),
            _ => {
                if bytes.starts_with("\u{FEFF}".as_bytes()) {
                    bytes.drain(..3);
                }
                // Each stray byte grows to the three of U+FFFD.
                let decoded = |chunk: Utf8Chunk| chunk.valid().len() + 3 * chunk.invalid().len().min(1);
                within_limit(bytes.utf8_chunks().map(decoded).sum())?;
                String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
            }
        };
        Ok(Self { text, positions: OnceLock::new() })
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn position(&self, offset: usize) -> Position {
        let offset = offset.min(self.text.len());
        let positions = self.positions.get_or_init(|| {
            let mut positions = vec![(1, 1)];
            for stride in 0..self.text.len() / STRIDE {
                positions.push(self.advance(positions[stride], stride * STRIDE, (stride + 1) * STRIDE));
            }
            positions
        });
        self.advance(positions[offset / STRIDE], offset - offset % STRIDE, offset)
    }

    fn advance(&self, (mut line, mut column): Position, from: usize, to: usize) -> Position {
        let bytes = self.text.as_bytes();
        for at in from..to {
            match bytes[at] {
                b'\r' if bytes.get(at + 1) == Some(&b'\n') => {}
                b'\n' | b'\r' => (line, column) = (line + 1, 1),
                // The later bytes of one character.
                0x80..0xC0 => {}
                _ => column += 1,
            }
        }
        (line, column)
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> String {
    let (pairs, odd) = bytes.as_chunks();
    char::decode_utf16(pairs.iter().copied().map(unit))
        .map(|decoded| decoded.unwrap_or(char::REPLACEMENT_CHARACTER))
        .chain(odd.iter().map(|_| char::REPLACEMENT_CHARACTER))
        .collect()
}
