//! Cuts a file into documents, and a document into objects.
//!
//! kubectl splits at `---` lines before it parses anything. Doing the same keeps one document's syntax error from
//! hiding the others, and lets a document be parsed again alone when a finding needs its position.

use super::tree::{Node, Span};
use super::{Unreadable, json, yaml};

/// Where a document stands in its file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Document {
    pub span: Span,
    is_json: bool,
}

impl Document {
    /// The tree of a document that a [`Reader`] has read before.
    pub fn reread(self, text: &str) -> Option<Node<'_>> {
        self.parse(text, &mut yaml::Expansion::default()).ok()
    }

    fn parse<'a>(self, text: &'a str, expansion: &mut yaml::Expansion) -> Result<Node<'a>, Unreadable> {
        if self.is_json {
            json::parse(text, self.span)
        } else {
            yaml::parse(&text[self.span.start..self.span.end], self.span.start, expansion)
        }
    }
}

/// A file's documents, one at a time.
pub struct Reader<'a> {
    text: &'a str,
    at: usize,
    /// How many JSON values were read; `None` once the file is known to be YAML.
    json_values: Option<usize>,
    expansion: yaml::Expansion,
}

impl<'a> Reader<'a> {
    pub fn new(text: &'a str) -> Self {
        let json_values = text.trim_start().starts_with('{').then_some(0);
        Self { text, at: 0, json_values, expansion: yaml::Expansion::default() }
    }

    fn take(&mut self, end: usize, is_json: bool) -> Document {
        Document { span: Span { start: std::mem::replace(&mut self.at, end), end }, is_json }
    }

    fn next_json(&mut self, count: usize) -> <Self as Iterator>::Item {
        let error = match json::end_of_value(self.text, self.at) {
            Ok(end) => {
                self.json_values = Some(count + 1);
                let document = self.take(end, true);
                return (document, document.parse(self.text, &mut self.expansion));
            }
            Err(error) => error,
        };
        if count > 1 {
            return (self.take(self.text.len(), true), Err(error));
        }
        // A brace may also open YAML, and `---` may follow a first document in JSON.
        self.json_values = None;
        let (document, tree) = self.next_yaml();
        let meant_as_json = self.text[document.span.start..].trim_start_matches(['{', ' ', '\t', '\r', '\n']);
        (document, if meant_as_json.starts_with('"') { tree.map_err(|_| error) } else { tree })
    }

    fn next_yaml(&mut self) -> <Self as Iterator>::Item {
        let rest = &self.text[self.at..];
        let length = rest.find("\n---").map_or(rest.len(), |newline| newline + 1);
        let document = self.take(self.at + length, false);
        let after_dashes = rest.strip_prefix("---").and_then(|rest| rest.split('\n').next()).unwrap_or_default().trim();
        if !after_dashes.is_empty() && !after_dashes.starts_with('#') {
            let error = Unreadable::new(document.span.start, "kubectl allows only a comment after `---`");
            return (document, Err(error.hint("put `---` on a line of its own")));
        }
        // Between documents the separator's line is dropped unread, so that even `---#` is one.
        let mut body = document;
        if rest.starts_with("---") {
            body.span.start += rest.find('\n').map_or(length, |newline| newline + 1);
        }
        (body, body.parse(self.text, &mut self.expansion))
    }
}

impl<'a> Iterator for Reader<'a> {
    type Item = (Document, Result<Node<'a>, Unreadable>);

    fn next(&mut self) -> Option<Self::Item> {
        if self.text[self.at..].trim_start().is_empty() {
            return None;
        }
        Some(match self.json_values {
            Some(count) => self.next_json(count),
            None => self.next_yaml(),
        })
    }
}

/// Something that may be a Kubernetes object. What it does not state is empty.
pub struct Item<'t> {
    pub node: &'t Node<'t>,
    pub api_version: &'t str,
    pub kind: &'t str,
    /// It stands in a bare list, which kubectl does not take.
    pub in_bare_list: bool,
}

/// The objects of a document, in order: itself, or the items of a `List`.
pub fn items<'t>(root: &'t Node<'t>) -> Vec<Item<'t>> {
    let mut found = Vec::new();
    match root.as_list() {
        Some(nodes) => found.extend(nodes.iter().map(|node| Item { in_bare_list: true, ..Item::new(node) })),
        None => flatten(Item::new(root), &mut found),
    }
    found
}

impl<'t> Item<'t> {
    fn new(node: &'t Node<'t>) -> Self {
        let stated = |key| node.string(key).unwrap_or_default();
        Item { node, api_version: stated("apiVersion"), kind: stated("kind"), in_bare_list: false }
    }
}

fn flatten<'t>(list: Item<'t>, found: &mut Vec<Item<'t>>) {
    let Some(nodes) = list.node.get("items").and_then(Node::as_list) else { return found.push(list) };
    for node in nodes {
        let mut item = Item::new(node);
        if item.api_version.is_empty() && item.kind.is_empty() {
            item.api_version = list.api_version;
            item.kind = list.kind.strip_suffix("List").unwrap_or(list.kind);
        }
        flatten(item, found);
    }
}
