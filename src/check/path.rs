//! Field paths as Kubernetes spells them: `spec.dnsServers[0]`, `metadata.labels[example.com/team]`.

use std::fmt;

/// The way from an object's root to a value, kept on the stack of a walk and spelt out only for a finding.
#[derive(Clone, Copy)]
pub enum PathRef<'a> {
    Root,
    Key(&'a PathRef<'a>, &'a str),
    Index(&'a PathRef<'a>, usize),
}

impl<'a> PathRef<'a> {
    pub fn key(&'a self, key: &'a str) -> Self {
        PathRef::Key(self, key)
    }

    pub fn index(&'a self, index: usize) -> Self {
        PathRef::Index(self, index)
    }
}

impl fmt::Display for PathRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            PathRef::Root => Ok(()),
            PathRef::Key(parent, key) if key.is_empty() || key.contains(['.', '[', ']']) => {
                write!(f, "{parent}[{}]", shorten(key, 320))
            }
            PathRef::Key(PathRef::Root, key) => write!(f, "{}", shorten(key, 320)),
            PathRef::Key(parent, key) => write!(f, "{parent}.{}", shorten(key, 320)),
            PathRef::Index(parent, index) => write!(f, "{parent}[{index}]"),
        }
    }
}

/// At most `most` bytes of a user's text, so that a report's size does not depend on it.
pub fn shorten(text: &str, most: usize) -> String {
    if text.len() <= most { text.into() } else { format!("{}...", &text[..text.floor_char_boundary(most)]) }
}

fn ends_a_step(rest: &str) -> bool {
    rest.is_empty() || rest.starts_with(['.', '['])
}

/// The rest of `field`, if its first step is this key.
pub fn strip_key<'p>(field: &'p str, key: &str) -> Option<&'p str> {
    let rest = match field.strip_prefix('[') {
        Some(inner) => inner.strip_prefix(key)?.strip_prefix(']')?,
        None if key.is_empty() => return None,
        None => field.strip_prefix('.').unwrap_or(field).strip_prefix(key)?,
    };
    ends_a_step(rest).then_some(rest)
}

/// The first step and the rest of `field`, if that step is an index.
pub fn strip_index(field: &str) -> Option<(usize, &str)> {
    let (index, rest) = field.strip_prefix('[')?.split_once(']')?;
    Some((index.parse().ok()?, rest))
}

/// Whether `field` is `outer` or lies inside it.
pub fn is_within(field: &str, outer: &str) -> bool {
    field.strip_prefix(outer).is_some_and(ends_a_step)
}
