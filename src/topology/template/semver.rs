//! Versions and ranges as Masterminds/semver reads them, which is not as Cargo does.

use std::cmp::Ordering;
use std::fmt;

use super::heap::{Heap, Value};
use crate::topology::budget::Budget;
use crate::topology::error::{Error, Result, fails};

const MAX_LENGTH: usize = 256;

pub struct Version {
    numbers: [i64; 3],
    /// How many of the numbers were written, up to the first wildcard.
    given: usize,
    prerelease: String,
    metadata: String,
    original: String,
}

impl Version {
    pub fn parse(text: &str) -> Result<Version> {
        match Version::with_wildcards(text) {
            _ if !text.trim_start_matches('v').starts_with(|c: char| c.is_ascii_digit()) => fails("gets no version"),
            Some((version, false)) => Ok(version),
            _ => Err(Error::Unknown),
        }
    }

    /// Also tells whether it has a wildcard.
    fn with_wildcards(text: &str) -> Option<(Version, bool)> {
        let rest = text.strip_prefix('v').unwrap_or(text);
        let (rest, metadata) = rest.split_once('+').unwrap_or((rest, ""));
        let (rest, prerelease) = rest.split_once('-').unwrap_or((rest, ""));
        let parts: Vec<&str> = rest.splitn(4, '.').collect();
        if text.len() > MAX_LENGTH
            || parts.len() > 3
            || !text.chars().all(|c| c.is_ascii_alphanumeric() || "+-.*".contains(c))
        {
            return None;
        }
        let (mut numbers, given) = ([0; 3], parts.iter().take_while(|part| !["x", "X", "*"].contains(part)).count());
        for (number, part) in numbers.iter_mut().zip(&parts[..given]) {
            *number = part.parse().ok()?;
        }
        let (prerelease, metadata, original) = (prerelease.into(), metadata.into(), text.into());
        Some((Version { numbers, given, prerelease, metadata, original }, given < parts.len()))
    }

    fn compare(&self, other: &Version) -> Ordering {
        // A release comes after its prereleases, and in those a number comes before a word.
        fn rank(version: &Version) -> impl Ord {
            let parts = version.prerelease.split('.').map(|part| part.parse::<u64>().map_err(|_| part));
            (version.numbers, version.prerelease.is_empty(), parts.collect::<Vec<_>>())
        }
        rank(self).cmp(&rank(other))
    }

    pub fn method<'a>(&self, heap: &mut Heap<'a, '_>, name: &str, arguments: &[Value]) -> Result<Value<'a>> {
        heap.budget.spend(MAX_LENGTH)?;
        match (name, arguments) {
            ("Major", []) => Ok(Value::Int(self.numbers[0])),
            ("Minor", []) => Ok(Value::Int(self.numbers[1])),
            ("Patch", []) => Ok(Value::Int(self.numbers[2])),
            ("Prerelease", []) => heap.new_string(&self.prerelease),
            ("Metadata", []) => heap.new_string(&self.metadata),
            ("Original", []) => heap.new_string(&self.original),
            ("String", []) => heap.new_string(self.to_string()),
            ("Compare", [Value::Version(other)]) => Ok(Value::Int(self.compare(other) as i64)),
            ("LessThan", [Value::Version(other)]) => Ok(Value::Bool(self.compare(other).is_lt())),
            ("GreaterThan", [Value::Version(other)]) => Ok(Value::Bool(self.compare(other).is_gt())),
            ("Equal", [Value::Version(other)]) => Ok(Value::Bool(self.compare(other).is_eq())),
            _ => Err(Error::Unknown),
        }
    }

    fn meets(&self, operator: &str, bound: &Version) -> Option<bool> {
        let order = self.compare(bound);
        // Compares only the first numbers.
        let roughly = |count: usize| self.numbers[..count].cmp(&bound.numbers[..count]);
        let is_partial = bound.given < 3;
        Some(match operator {
            "<" => order.is_lt(),
            ">=" | "=>" => order.is_ge(),
            "" | "=" if bound.given == 0 => order.is_ge(),
            _ if bound.given == 0 || bound.numbers == [0; 3] && operator.starts_with('~') => return None,
            "" | "=" if !is_partial => order.is_eq(),
            "" | "=" | "~" | "~>" => order.is_ge() && roughly(bound.given.min(2)).is_eq(),
            "!=" if !is_partial => order.is_ne(),
            "!=" if self.prerelease.is_empty() && bound.prerelease.is_empty() => roughly(bound.given).is_ne(),
            ">" => if is_partial { roughly(bound.given) } else { order }.is_gt(),
            "<=" | "=<" => if is_partial { roughly(bound.given) } else { order }.is_le(),
            "^" => {
                let fixed = bound.numbers.iter().position(|number| *number > 0).map_or(3, |first| first + 1);
                order.is_ge() && roughly(fixed.min(bound.given)).is_eq()
            }
            _ => return None,
        })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [major, minor, patch] = self.numbers;
        write!(f, "{major}.{minor}.{patch}")?;
        let parts = [('-', &self.prerelease), ('+', &self.metadata)];
        parts.iter().filter(|(_, part)| !part.is_empty()).try_for_each(|(mark, part)| write!(f, "{mark}{part}"))
    }
}

pub fn satisfies(budget: &mut Budget, ranges: &str, version: &str) -> Result<bool> {
    budget.steps(ranges.len())?;
    let version = Version::parse(version)?;
    let mut answers = ranges.split("||").map(|range| within(range, &version).ok_or(Error::Unknown));
    answers.try_fold(false, |any, answer| Ok(any | answer?))
}

fn within(range: &str, version: &Version) -> Option<bool> {
    const SEPARATORS: [char; 3] = [' ', '\t', ','];
    let (mut rest, mut bounds) = (range.trim_matches(SEPARATORS), Vec::<(&str, Version)>::new());
    while !rest.is_empty() {
        let (mut operator, after) = rest.split_at(rest.find(|c| !"=!<>~^-".contains(c))?);
        if operator == "-" {
            (bounds.last_mut()?.0, operator) = (">=", "<=");
        }
        let after = after.trim_start();
        let (bound, after) = after.split_once(SEPARATORS).unwrap_or((after, ""));
        bounds.push((operator, Version::with_wildcards(bound)?.0));
        rest = after.trim_start_matches(SEPARATORS);
    }
    // A prerelease meets only a range that names one.
    let may = version.prerelease.is_empty() || bounds.iter().any(|(_, bound)| !bound.prerelease.is_empty());
    bounds.first()?;
    bounds.iter().try_fold(may, |all, (operator, bound)| Some(all & version.meets(operator, bound)?))
}
