//! Builds lists and maps while holding no more than one object's worth of values.
//!
//! An object's kind may be its last field, so one that is too large cannot be refused at once: it may be a List, or of a
//! kind that we pass over. What is past the limit is therefore read, counted and dropped, and the tree says that it was
//! cut. The items of a list that was cut can be had one at a time, by reading the document again.

use super::tree::{Children, Content, MapEntry, TreeNode};
use crate::check::limits;

/// What tells the kind of an object, and so is kept past the limit too.
const IDENTITY: [&str; 3] = ["apiVersion", "kind", "items"];

#[derive(Default)]
pub struct Budget<'v> {
    /// Values read, whether kept or not.
    read: usize,
    /// What `read` was when the present object began.
    object_start: usize,
    stream: Option<StreamedList<'v>>,
}

/// A list whose items are handed on instead of kept.
struct StreamedList<'v> {
    at: usize,
    visit: &'v mut dyn FnMut(&TreeNode),
    is_reached: bool,
    handed_on: usize,
}

pub struct OpenList<'a> {
    pub items: Children<TreeNode<'a>>,
    /// For the list that is streamed, how many items have been read.
    streamed: Option<usize>,
}

impl<'v> Budget<'v> {
    /// Hands each item of the list that begins at the offset `at` to `visit`.
    pub fn streaming(at: usize, visit: &'v mut dyn FnMut(&TreeNode)) -> Self {
        Self { stream: Some(StreamedList { at, visit, is_reached: false, handed_on: 0 }), ..Self::default() }
    }

    pub fn has_streamed(&self) -> bool {
        self.stream.as_ref().is_some_and(|stream| stream.is_reached)
    }

    /// Begins the document anew. No item is handed on twice.
    pub fn rewind(&mut self) {
        (self.read, self.object_start) = (0, 0);
        if let Some(stream) = &mut self.stream {
            stream.is_reached = false;
        }
    }

    pub fn read(&self) -> usize {
        self.read
    }

    /// Counts one more value, and tells whether it may be kept.
    fn spend(&mut self) -> bool {
        self.read += 1;
        self.read - self.object_start <= limits::OBJECT_VALUES
    }

    pub fn open_list<'a>(&mut self, at: usize) -> OpenList<'a> {
        let mut list = OpenList { items: Children::default(), streamed: None };
        if let Some(stream) = self.stream.as_mut().filter(|stream| stream.at == at && !stream.is_reached) {
            (stream.is_reached, list.streamed, self.object_start) = (true, Some(0), self.read);
        }
        list
    }

    pub fn add_item<'a>(&mut self, list: &mut OpenList<'a>, item: TreeNode<'a>) {
        list.items.size.add("", item.size());
        let mut is_kept = self.spend();
        if let (Some(count), Some(stream)) = (&mut list.streamed, &mut self.stream) {
            *count += 1;
            if *count > stream.handed_on {
                stream.handed_on = *count;
                (stream.visit)(&item);
            }
            (is_kept, self.object_start) = (false, self.read);
        }
        if is_kept { list.items.all.push(item) } else { list.items.size.is_cut = true }
    }

    pub fn add_entry<'a>(&mut self, map: &mut Children<MapEntry<'a>>, mut entry: MapEntry<'a>) {
        map.size.add(&entry.key, entry.value.size());
        if self.spend() {
            return map.all.push(entry);
        }
        map.size.is_cut = true;
        if IDENTITY.contains(&entry.key.as_ref()) {
            // A map is neither a kind nor a list of items, and could hold these keys again.
            if matches!(entry.value.content, Content::Map(_)) {
                entry.value.content = Content::Null;
            }
            match map.all.iter_mut().rev().take(IDENTITY.len()).find(|earlier| earlier.key == entry.key) {
                Some(earlier) => *earlier = entry,
                None => map.all.push(entry),
            }
        }
    }
}
