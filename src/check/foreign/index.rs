//! Where other projects' objects and CRDs stand.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use super::crd::{Crd, Definition, GroupKind};
use super::references;
use crate::check::crd::identify;
use crate::check::position::ObjectPosition;
use crate::check::read::{Document, DocumentReader, Item};
use crate::check::{limits, sops};

/// A document, after the index of its file.
pub(super) type DocumentPosition = (usize, Document);

#[derive(Default)]
pub struct Index {
    /// The service sets it: a CRD's rules are programs, which it does not run for whoever calls.
    pub ignores_crds: bool,
    documents: BTreeMap<GroupKind, Vec<DocumentPosition>>,
    /// Those with a reference in the wrong shape.
    misshapen: BTreeSet<DocumentPosition>,
    crds: BTreeMap<GroupKind, Vec<Crd>>,
}

impl Index {
    /// Takes note of an object, if it is another project's.
    pub fn note(&mut self, item: &Item, position: ObjectPosition) {
        let Some(kind) = kind_to_validate(item) else { return };
        let document = (position.file, position.document);
        if !references::faults(item).is_empty() {
            self.misshapen.insert(document);
        }
        if let Some(defined) = GroupKind::defined_by(item) {
            if !self.ignores_crds {
                self.add_crd(defined, Crd::AmongInputs(position, OnceCell::new()));
            }
        } else if self.documents.len() < limits::FOREIGN_KINDS || self.documents.contains_key(&kind) {
            let documents = self.documents.entry(kind).or_default();
            if documents.last() != Some(&document) {
                documents.push(document);
            }
        }
    }

    pub(super) fn add_crd(&mut self, kind: GroupKind, crd: Crd) {
        if self.crds.len() < limits::FOREIGN_KINDS || self.documents.contains_key(&kind) {
            let crds = self.crds.entry(kind).or_default();
            crds.insert(0, crd);
            crds.truncate(limits::CRDS_OF_A_KIND);
        }
    }

    /// Keeps those CRDs of a file that the objects so far need, and tells how many it holds in all.
    pub fn read_crds(&mut self, text: &str) -> Result<usize, String> {
        let (mut count, mut end) = (0, 0);
        for part in text.split_inclusive("\n---\n") {
            let start = end;
            end += part.len();
            if !part.contains("CustomResourceDefinition") {
                continue;
            }
            if kind_by_head(part).is_some_and(|kind| !self.documents.contains_key(&kind)) {
                count += 1;
                continue;
            }
            for (document, tree) in DocumentReader::new(part) {
                let mut take = |item: &Item| {
                    let Some(kind) = GroupKind::defined_by(item) else { return };
                    count += 1;
                    if self.documents.contains_key(&kind) && !item.node.size().is_cut {
                        self.add_crd(kind, Crd::Read(Definition::new(item.node.to_json())));
                    }
                };
                tree.and_then(|tree| document.each_item(part, &tree, &mut take)).map_err(|error| {
                    let line = 1 + text.bytes().take(start + error.at).filter(|byte| *byte == b'\n').count();
                    format!("line {line}: {}", error.message)
                })?;
            }
        }
        Ok(count)
    }

    /// The kinds of the objects.
    pub(super) fn kinds(&self) -> impl Iterator<Item = &GroupKind> {
        self.documents.keys()
    }

    /// The latest first.
    pub(super) fn crds_of(&self, kind: &GroupKind) -> &[Crd] {
        self.crds.get(kind).map_or(&[], Vec::as_slice)
    }

    /// The documents in which something can be found, in order.
    pub(super) fn to_validate(&self) -> BTreeSet<DocumentPosition> {
        let with_crd = self.crds.keys().filter_map(|kind| self.documents.get(kind)).flatten();
        with_crd.chain(&self.misshapen).copied().collect()
    }
}

/// None for one of ours, whatever CRD is at hand, and for an object that cannot be seen whole.
pub(super) fn kind_to_validate(item: &Item) -> Option<GroupKind> {
    let is_whole = !item.node.size().is_cut && !item.in_bare_list && !sops::hides_values(item);
    GroupKind::of(item).filter(|_| is_whole && !identify(item.api_version, item.kind).is_ours())
}

/// What a lone CRD defines, by the lines before its versions. Those are nearly all of its bytes.
fn kind_by_head(text: &str) -> Option<GroupKind> {
    let (head, rest) = text.split_once("\n  versions:")?;
    if rest.trim_end_matches("\n---\n").contains("\n---") {
        return None;
    }
    let (mut kinds, mut reader) = (Vec::new(), DocumentReader::new(head));
    reader.try_for_each(|(document, tree)| {
        document.each_item(head, &tree.ok()?, &mut |item| kinds.extend(GroupKind::defined_by(item))).ok()
    })?;
    kinds.pop().filter(|_| kinds.is_empty())
}
