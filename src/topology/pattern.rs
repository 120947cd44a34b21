//! Go's regular expressions, as far as Rust's mean the same: in ASCII, and without operations on classes.

use regex::bytes::{Regex, RegexBuilder};

use super::error::{Error, Result};

const MAX_SOURCE: usize = 2048;
/// For the compiled expression, and again for its cache.
pub const MAX_BYTES: usize = 128 << 10;

pub struct Pattern {
    pub regex: Regex,
    /// About how many states each byte of a text may visit.
    states: usize,
}

impl Pattern {
    pub fn new(source: &str) -> Result<Pattern> {
        if source.len() > MAX_SOURCE || !source.is_ascii() || means_more_in_rust(source) {
            return Err(Error::Unknown);
        }
        let regex = RegexBuilder::new(source).unicode(false).size_limit(MAX_BYTES).dfa_size_limit(MAX_BYTES).build();
        let repeats = if source.contains('{') { 64 } else { 1 };
        Ok(Pattern { regex: regex.map_err(|_| Error::Unknown)?, states: (source.len() * repeats).min(4096) })
    }

    /// The price of one search.
    pub fn cost(&self, text: &str) -> Result<usize> {
        text.is_ascii().then(|| (text.len() + 1).saturating_mul(self.states / 4 + 1)).ok_or(Error::Unknown)
    }
}

fn means_more_in_rust(source: &str) -> bool {
    let (mut rest, mut in_class) = (source.as_bytes(), false);
    loop {
        rest = match rest {
            [] => return false,
            [b'\\', b'<' | b'>', ..] => return true,
            [b'\\', _, rest @ ..] => rest,
            [b'[', b':', name @ ..] if in_class => {
                &name[name.iter().position(|byte| *byte == b']').map_or(name.len(), |end| end + 1)..]
            }
            [b'[', ..] | [b'&', b'&', ..] | [b'-', b'-', ..] | [b'~', b'~', ..] if in_class => return true,
            [b'[', b']', rest @ ..] | [b'[', b'^', b']', rest @ ..] | [b'[', rest @ ..] => {
                in_class = true;
                rest
            }
            [other, rest @ ..] => {
                in_class &= *other != b']';
                rest
            }
        };
    }
}
