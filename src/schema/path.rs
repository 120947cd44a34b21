//! The path of a walk over a user's object, whose keys and depth are the user's choice.

use crate::api::{FieldPath, Segment};

/// Three times as deep as any real field. What lies deeper is kept as text, which takes less room.
const MAX_SEGMENTS: usize = 32;
const MAX_KEY_BYTES: usize = 320;

/// A path that borrows its parent from the stack, so that a walk allocates only when it finds something.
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

    pub fn to_path(self) -> FieldPath {
        self.shortened(usize::MAX)
    }

    /// The path, with its text cut as [`shorten`] does.
    pub fn shortened(self, most: usize) -> FieldPath {
        let whole = self.whole();
        let text = shorten(&whole.to_string(), most);
        let prefixes = (1..=whole.segments().len().min(MAX_SEGMENTS)).map(|count| &whole.segments()[..count]);
        let fitting = prefixes.map(FieldPath::from).rfind(|prefix| prefix.to_string().len() <= most);
        let kept = fitting.unwrap_or_default();
        match &text[kept.to_string().len()..] {
            "" => kept,
            rest => kept.with(Segment::Text(rest.to_owned())),
        }
    }

    fn whole(self) -> FieldPath {
        match self {
            PathRef::Root => FieldPath::default(),
            PathRef::Key(parent, key) if key.is_empty() || key.contains(['.', '[', ']']) => {
                parent.whole().key(&shorten(key, MAX_KEY_BYTES))
            }
            PathRef::Key(parent, key) => parent.whole().with(Segment::Child(shorten(key, MAX_KEY_BYTES).into())),
            PathRef::Index(parent, index) => parent.whole().index(index),
        }
    }
}

/// At most `most` bytes of a user's text, so that a report's size does not depend on it.
pub fn shorten(text: &str, most: usize) -> String {
    if text.len() <= most { text.into() } else { format!("{}...", &text[..text.floor_char_boundary(most)]) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nested(parent: &PathRef, depth: usize) -> FieldPath {
        if depth == 0 { parent.to_path() } else { nested(&parent.key("a"), depth - 1) }
    }

    #[test]
    fn a_deep_or_long_path_is_kept_small() {
        let deep = nested(&PathRef::Root, 100);
        assert_eq!((deep.to_string(), deep.segments().len()), (["a"; 100].join("."), MAX_SEGMENTS + 1));
        assert_eq!(PathRef::Root.key("spec").key("a.b").shortened(9), "spec[a.b]");
        assert_eq!(PathRef::Root.key("spec").key("a.b").shortened(6), "spec[a...");
    }
}
