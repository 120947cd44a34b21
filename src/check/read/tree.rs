//! One document's values with their positions. Aliases share their target, so a tree is as small as its text.

use std::borrow::Cow;
use std::collections::HashSet;
use std::rc::Rc;

use serde_json::{Number, Value};

use crate::api::{FieldPath, Segment};
use crate::schema::PathRef;

/// Far longer than the path of any real field.
const LONGEST_PATH: usize = 1000;

/// Byte offsets in a file's decoded text.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ByteRange {
    pub start: usize,
    pub end: usize,
}

impl ByteRange {
    pub fn contains(self, other: ByteRange) -> bool {
        self.start <= other.start && other.end <= self.end
    }
}

#[derive(Debug, Clone)]
pub struct TreeNode<'a> {
    pub span: ByteRange,
    pub content: Content<'a>,
}

#[derive(Debug, Clone)]
pub enum Content<'a> {
    Null,
    Bool(bool),
    Number(Number),
    String(Cow<'a, str>),
    List(Rc<Children<TreeNode<'a>>>),
    /// In the order written; of two entries with one key, the later counts.
    Map(Rc<Children<MapEntry<'a>>>),
}

#[derive(Debug)]
pub struct Children<T> {
    pub all: Vec<T>,
    pub(super) size: TreeSize,
}

impl<T> Default for Children<T> {
    fn default() -> Self {
        Self { all: Vec::new(), size: TreeSize { values: 1, bytes: 0, depth: 1, is_cut: false } }
    }
}

impl<T> Children<T> {
    fn close(mut self) -> Rc<Self> {
        self.all.shrink_to_fit();
        Rc::new(self)
    }
}

#[derive(Debug, Clone)]
pub struct MapEntry<'a> {
    pub key: Cow<'a, str>,
    pub key_span: ByteRange,
    pub value: TreeNode<'a>,
    /// Brought in by `<<`, where overriding is the purpose.
    pub merged: bool,
}

/// What a node amounts to once its aliases are expanded.
#[derive(Debug, Clone, Copy)]
pub struct TreeSize {
    pub values: usize,
    pub bytes: usize,
    pub depth: usize,
    /// Some of its values were past the limit, and are counted here but missing from the tree.
    pub is_cut: bool,
}

impl TreeSize {
    pub(super) fn add(&mut self, key: &str, child: TreeSize) {
        self.values += child.values;
        self.bytes += key.len() + child.bytes;
        self.depth = self.depth.max(child.depth + 1);
        self.is_cut |= child.is_cut;
    }
}

impl<'a> TreeNode<'a> {
    pub(super) fn list(span: ByteRange, items: Children<TreeNode<'a>>) -> Self {
        TreeNode { span, content: Content::List(items.close()) }
    }

    pub(super) fn map(span: ByteRange, entries: Children<MapEntry<'a>>) -> Self {
        TreeNode { span, content: Content::Map(entries.close()) }
    }

    pub fn size(&self) -> TreeSize {
        match &self.content {
            Content::List(items) => items.size,
            Content::Map(entries) => entries.size,
            Content::String(text) => TreeSize { values: 1, bytes: text.len(), depth: 0, is_cut: false },
            _ => TreeSize { values: 1, bytes: 0, depth: 0, is_cut: false },
        }
    }

    pub(super) fn entries(&self) -> &[MapEntry<'a>] {
        if let Content::Map(entries) = &self.content { &entries.all } else { &[] }
    }

    pub fn as_list(&self) -> Option<&[TreeNode<'a>]> {
        if let Content::List(items) = &self.content { Some(&items.all) } else { None }
    }

    pub fn get(&self, key: &str) -> Option<&TreeNode<'a>> {
        self.entries().iter().rfind(|entry| entry.key == key).map(|entry| &entry.value)
    }

    pub fn string(&self, key: &str) -> Option<&str> {
        if let Content::String(text) = &self.get(key)?.content { Some(text) } else { None }
    }

    pub fn to_json(&self) -> Value {
        match &self.content {
            Content::Null => Value::Null,
            Content::Bool(value) => Value::Bool(*value),
            Content::Number(value) => Value::Number(value.clone()),
            Content::String(text) => Value::String(text.as_ref().into()),
            Content::List(items) => items.all.iter().map(TreeNode::to_json).collect(),
            Content::Map(entries) => {
                entries.all.iter().map(|entry| (entry.key.as_ref(), entry.value.to_json())).collect()
            }
        }
    }

    /// Where to point for a field: at a scalar, also one alone in a list, else at its key; for an absent field, at the
    /// nearest key above it. The answer never leaves this node's own text, so what an alias took from elsewhere
    /// is shown at the alias.
    pub fn locate(&self, field: &FieldPath, prefer_key: bool) -> ByteRange {
        let first_key = |node: &TreeNode| node.entries().iter().find(|entry| !entry.merged).map(|entry| entry.key_span);
        let kind = self.entries().iter().rfind(|entry| entry.key == "kind").map(|entry| entry.value.span);
        let mut best = kind.filter(|span| self.span.contains(*span)).unwrap_or(self.span);
        let (mut node, mut rest) = (self, field.segments());
        while let Some((segment, after)) = rest.split_first() {
            let Some((key, child)) = node.child(segment) else { break };
            let span = match key {
                Some(key) if prefer_key || !child.is_written_scalar() || !after.is_empty() => key,
                _ => first_key(child).filter(|key| child.span.contains(*key)).unwrap_or(child.span),
            };
            if !self.span.contains(span) {
                break;
            }
            (best, node, rest) = (span, child, after);
        }
        match node.as_list() {
            Some([only])
                if rest.is_empty() && !prefer_key && only.is_written_scalar() && node.span.contains(only.span) =>
            {
                only.span
            }
            _ => best,
        }
    }

    fn is_written_scalar(&self) -> bool {
        self.size().depth == 0 && self.span.start < self.span.end
    }

    /// The child at one segment of a path, and where its key stands.
    fn child(&self, segment: &Segment) -> Option<(Option<ByteRange>, &TreeNode<'a>)> {
        if let Segment::Index(index) = segment {
            return Some((None, self.as_list()?.get(*index)?));
        }
        let name = segment.name()?;
        let entry = self.entries().iter().rfind(|entry| entry.key == name)?;
        Some((Some(entry.key_span), &entry.value))
    }

    /// The fields that are written twice in one map.
    pub fn repeated_fields(&self) -> Vec<FieldPath> {
        let mut found = Vec::new();
        self.find_repeated(&PathRef::Root, &mut found);
        found
    }

    fn find_repeated(&self, path: &PathRef, found: &mut Vec<FieldPath>) {
        for (index, item) in self.as_list().unwrap_or_default().iter().enumerate() {
            item.find_repeated(&path.index(index), found);
        }
        let mut seen = HashSet::new();
        for entry in self.entries().iter().rev().filter(|entry| !entry.merged) {
            if seen.insert(entry.key.as_ref()) {
                entry.value.find_repeated(&path.key(&entry.key), found);
            } else if found.len() < crate::check::limits::FINDINGS {
                found.push(path.key(&entry.key).shortened(LONGEST_PATH));
            }
        }
    }
}
