//! Bounds time and memory by counting, so that the same input always gets the same answer.
//!
//! The unit is one byte that is read or written. Anything that may allocate is paid for first.

use serde_json::Value;

use super::error::{Error, Result};

/// The price of one step of a template, or of one value.
pub const STEP: usize = 32;
/// How deep a template's calls, or a value that it makes, may be nested.
pub const MAX_DEPTH: usize = 64;
const PER_TEMPLATE: usize = 4 << 20;
const PER_EXPANSION: usize = 64 << 20;

pub struct Budget {
    left: usize,
}

impl Default for Budget {
    fn default() -> Budget {
        Budget { left: PER_EXPANSION }
    }
}

impl Budget {
    pub fn of(units: usize) -> Budget {
        Budget { left: units }
    }

    pub fn spend(&mut self, units: usize) -> Result<()> {
        let left = self.left.checked_sub(units);
        self.left = left.unwrap_or(0);
        left.map(drop).ok_or(Error::Unknown)
    }

    pub fn steps(&mut self, count: usize) -> Result<()> {
        self.spend(count.saturating_mul(STEP))
    }

    /// Pays for a copy of the value, or a walk through it.
    pub fn walk(&mut self, value: &Value) -> Result<()> {
        self.spend(STEP + value.as_str().map_or(0, str::len))?;
        match value {
            Value::Array(items) => items.iter().try_for_each(|item| self.walk(item)),
            Value::Object(fields) => fields
                .iter()
                .try_for_each(|(name, field)| self.spend(STEP + name.len()).and_then(|()| self.walk(field))),
            _ => Ok(()),
        }
    }

    pub fn copy(&mut self, value: &Value) -> Result<Value> {
        self.walk(value).map(|()| value.clone())
    }

    /// Runs `work` on one template's share, so that a runaway leaves the rest for the others.
    pub fn for_template<T>(&mut self, work: impl FnOnce(&mut Budget) -> T) -> T {
        let given = self.left.min(PER_TEMPLATE);
        let mut share = Budget { left: given };
        let outcome = work(&mut share);
        self.left -= given - share.left;
        outcome
    }
}
