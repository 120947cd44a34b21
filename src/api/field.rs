//! Field paths as Kubernetes spells them: `spec.dnsServers[0]`, `metadata.labels[example.com/team]`.

use std::borrow::Cow;
use std::fmt;

use serde::{Serialize, Serializer};

/// A [`FieldPath`], written as it is displayed: `field!(network.networkDevices[index].name)`.
macro_rules! field {
    ($($name:ident $([$index:expr])*).+) => {
        $crate::api::FieldPath::default()$(.child(stringify!($name))$(.index($index))*)+
    };
}
pub(crate) use field;

/// The way to a value in an object. The default is the empty path.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FieldPath(Vec<Segment>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Segment {
    /// Follows a dot.
    Child(Cow<'static, str>),
    /// Stands in brackets, as a name must that holds a dot.
    Key(String),
    Index(usize),
    /// Displayed as it is, and leads to no value, such as the end of a path that is too long to keep.
    Text(String),
}

impl Segment {
    /// The name to look up in a map.
    pub fn name(&self) -> Option<&str> {
        match self {
            Segment::Child(name) => Some(name),
            Segment::Key(name) => Some(name),
            Segment::Index(_) | Segment::Text(_) => None,
        }
    }
}

impl FieldPath {
    pub fn child(self, name: &'static str) -> FieldPath {
        self.with(Segment::Child(name.into()))
    }

    pub fn key(self, key: &str) -> FieldPath {
        self.with(Segment::Key(key.to_owned()))
    }

    pub fn index(self, index: usize) -> FieldPath {
        self.with(Segment::Index(index))
    }

    pub fn with(mut self, segment: Segment) -> FieldPath {
        self.0.push(segment);
        self
    }

    pub fn join(mut self, below: impl Into<FieldPath>) -> FieldPath {
        self.0.extend(below.into().0);
        self
    }

    pub fn segments(&self) -> &[Segment] {
        &self.0
    }

    /// Whether this is `outer`, or lies inside it.
    pub fn starts_with(&self, outer: &FieldPath) -> bool {
        self.0.starts_with(&outer.0)
    }

    /// As a JSON pointer.
    pub fn pointer(&self) -> String {
        let step = |segment: &Segment| match segment {
            Segment::Index(index) => format!("/{index}"),
            named => format!("/{}", named.name().unwrap_or_default().replace('~', "~0").replace('/', "~1")),
        };
        self.0.iter().map(step).collect()
    }

    pub fn strip_prefix(&self, outer: &FieldPath) -> Option<FieldPath> {
        self.0.strip_prefix(outer.segments()).map(FieldPath::from)
    }
}

/// From a literal of names and dots, such as `disks.bootVolume`. One with an index takes `field!`.
impl From<&'static str> for FieldPath {
    fn from(names: &'static str) -> FieldPath {
        debug_assert!(!names.contains('['), "{names} needs field!");
        names.split_terminator('.').fold(FieldPath::default(), FieldPath::child)
    }
}

impl From<&FieldPath> for FieldPath {
    fn from(path: &FieldPath) -> FieldPath {
        path.clone()
    }
}

impl From<&[Segment]> for FieldPath {
    fn from(segments: &[Segment]) -> FieldPath {
        FieldPath(segments.to_vec())
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(position, segment)| match segment {
            Segment::Child(name) if position == 0 => f.write_str(name),
            Segment::Child(name) => write!(f, ".{name}"),
            Segment::Key(key) => write!(f, "[{key}]"),
            Segment::Index(index) => write!(f, "[{index}]"),
            Segment::Text(text) => f.write_str(text),
        })
    }
}

impl fmt::Debug for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.to_string())
    }
}

impl Serialize for FieldPath {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Only tests turn a path's text back into a path, or compare it.
#[cfg(test)]
mod tests {
    use super::*;

    impl FieldPath {
        pub fn parse(text: &'static str) -> FieldPath {
            let Some((before, rest)) = text.split_once('[') else { return text.trim_start_matches('.').into() };
            let (inside, after) = rest.split_once(']').unwrap();
            let segment = inside.parse().map_or_else(|_| Segment::Key(inside.into()), Segment::Index);
            FieldPath::parse(before).with(segment).join(FieldPath::parse(after))
        }
    }

    impl PartialEq<&str> for FieldPath {
        fn eq(&self, text: &&str) -> bool {
            self.to_string().as_str() == *text
        }
    }

    #[test]
    fn a_path_is_spelt_as_kubernetes_spells_it() {
        assert_eq!(field!(network.vrfs[1].routes[0]).child("to"), "network.vrfs[1].routes[0].to");
        assert_eq!(field!(metadata.labels).key("example.com/team"), "metadata.labels[example.com/team]");
        assert_eq!(field!(spec).join("").join("disks.bootVolume"), field!(spec.disks.bootVolume));
    }

    #[test]
    fn a_prefix_is_made_of_whole_segments() {
        assert!(!field!(spec.storageID).starts_with(&field!(spec.storage)));
        assert!(!field!(tags[10]).starts_with(&field!(tags[1])));
        assert_eq!(field!(spec.tags[1]).strip_prefix(&field!(spec)), Some(field!(tags[1])));
    }
}
