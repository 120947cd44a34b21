//! The limit on clones in flight to one Proxmox. It halves when Proxmox reports lock timeouts, and then creeps back.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use crate::api::Key;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CloneResult {
    Cloned,
    LockTimeout,
    Other,
}

pub struct CloneSlots {
    most: usize,
    by_proxmox: BTreeMap<Arc<str>, Slots>,
    /// The URL of the Proxmox whose slot each machine holds or waits for.
    places: BTreeMap<Key, Arc<str>>,
    /// Machines that an earlier process may have been cloning, and that have not been looked at yet.
    presumed: BTreeSet<Key>,
}

/// The methods that can free a slot return the machines that have been given one.
impl CloneSlots {
    /// `unbuilt` are the machines that have a placement and no VM yet, each with the URL in it.
    pub fn new(most: usize, unbuilt: impl IntoIterator<Item = (Key, Arc<str>)>) -> CloneSlots {
        let mut slots =
            CloneSlots { most, by_proxmox: BTreeMap::new(), places: BTreeMap::new(), presumed: BTreeSet::new() };
        for (machine, proxmox) in unbuilt {
            slots.occupy(&proxmox, &machine);
            slots.presumed.insert(machine);
        }
        slots
    }

    pub fn is_presumed_at(&self, proxmox: &Arc<str>, machine: &Key) -> bool {
        self.presumed.contains(machine) && self.places.get(machine) == Some(proxmox)
    }

    pub fn is_waiting(&self, machine: &Key) -> bool {
        let slots = self.places.get(machine).and_then(|proxmox| self.by_proxmox.get(proxmox));
        slots.is_some_and(|slots| !slots.holders.contains_key(machine))
    }

    /// Gives the machine a slot, or else a place in the queue: see [`Self::is_waiting`].
    pub fn ask(&mut self, proxmox: &Arc<str>, machine: &Key) -> Vec<Key> {
        let is_stale = self.presumed.contains(machine) || self.places.get(machine) != Some(proxmox);
        let admitted = if is_stale { self.leave(machine, CloneResult::Other) } else { Vec::new() };
        self.enter(proxmox, machine).take(machine);
        admitted
    }

    /// Counts a clone that is running already, even past the limit.
    pub fn occupy(&mut self, proxmox: &Arc<str>, machine: &Key) -> Vec<Key> {
        let is_elsewhere = self.places.get(machine) != Some(proxmox);
        let admitted = if is_elsewhere { self.leave(machine, CloneResult::Other) } else { Vec::new() };
        self.presumed.remove(machine);
        let slots = self.enter(proxmox, machine);
        slots.waiting.retain(|other| other != machine);
        slots.holders.entry(machine.clone()).or_insert(slots.halvings);
        admitted
    }

    pub fn leave(&mut self, machine: &Key, result: CloneResult) -> Vec<Key> {
        self.presumed.remove(machine);
        let Some(slots) = self.places.remove(machine).and_then(|it| self.by_proxmox.get_mut(&it)) else {
            return Vec::new();
        };
        let admitted = slots.leave(machine, result);
        self.by_proxmox.retain(|_, slots| !slots.is_idle());
        admitted
    }

    fn enter(&mut self, proxmox: &Arc<str>, machine: &Key) -> &mut Slots {
        self.places.insert(machine.clone(), proxmox.clone());
        self.by_proxmox.entry(proxmox.clone()).or_insert_with(|| Slots::new(self.most))
    }
}

/// Those of one Proxmox.
struct Slots {
    most: usize,
    limit: usize,
    /// Each with the number of halvings before it got its slot.
    holders: BTreeMap<Key, u64>,
    waiting: VecDeque<Key>,
    halvings: u64,
    successes: usize,
}

impl Slots {
    fn new(most: usize) -> Slots {
        Slots { most, limit: most, holders: BTreeMap::new(), waiting: VecDeque::new(), halvings: 0, successes: 0 }
    }

    /// Whether the machine has a slot. If not it is in the queue, and [`Self::leave`] will name it in its turn.
    fn take(&mut self, machine: &Key) -> bool {
        if !self.holders.contains_key(machine) && !self.waiting.contains(machine) {
            if self.holders.len() < self.limit {
                self.holders.insert(machine.clone(), self.halvings);
            } else {
                self.waiting.push_back(machine.clone());
            }
        }
        self.holders.contains_key(machine)
    }

    /// Gives up a slot or a place in the queue. Returns the machines that have been given a slot.
    fn leave(&mut self, machine: &Key, result: CloneResult) -> Vec<Key> {
        let in_flight = self.holders.len();
        match (self.holders.remove(machine), result) {
            // Clones that began together fail together, so they halve the limit only once.
            (Some(since), CloneResult::LockTimeout) if since == self.halvings => {
                self.limit = (self.limit.min(in_flight) / 2).max(1);
                (self.halvings, self.successes) = (self.halvings + 1, 0);
            }
            (Some(_), CloneResult::Cloned) => {
                self.successes += 1;
                if self.successes >= self.limit {
                    (self.limit, self.successes) = (self.most.min(self.limit + 1), 0);
                }
            }
            (Some(_), _) => {}
            (None, _) => self.waiting.retain(|other| other != machine),
        }
        let free = self.limit.saturating_sub(self.holders.len()).min(self.waiting.len());
        let admitted: Vec<_> = self.waiting.drain(..free).collect();
        self.holders.extend(admitted.iter().map(|machine| (machine.clone(), self.halvings)));
        admitted
    }

    /// Whether there is nothing to remember.
    fn is_idle(&self) -> bool {
        self.holders.is_empty() && self.waiting.is_empty() && self.limit == self.most
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(number: usize) -> Key {
        Key::global(&number.to_string())
    }

    #[test]
    fn slots_go_to_those_who_have_waited_longest() {
        let mut slots = Slots::new(1);
        assert_eq!([0, 1, 2, 3, 0].map(|number| slots.take(&key(number))), [true, false, false, false, true]);
        assert_eq!(slots.leave(&key(1), CloneResult::Other), []);
        assert_eq!(slots.leave(&key(0), CloneResult::Cloned), [key(2)]);
        assert!(slots.take(&key(2)) && !slots.take(&key(3)));
    }

    #[test]
    fn after_a_restart_no_slot_is_given_until_it_is_known_which_clones_still_run() {
        let url: Arc<str> = "https://pve".into();
        let mut slots = CloneSlots::new(2, (0..3).map(|number| (key(number), url.clone())));
        assert_eq!((slots.ask(&url, &key(0)), slots.ask(&url, &key(3))), (vec![], vec![]));
        assert!(slots.is_waiting(&key(0)) && slots.is_waiting(&key(3)));
        assert_eq!((slots.occupy(&url, &key(1)), slots.ask(&url, &key(2))), (vec![], vec![key(0)]));
        assert_eq!(slots.leave(&key(1), CloneResult::Cloned), [key(3)]);
    }

    #[test]
    fn one_burst_of_lock_timeouts_halves_the_limit_once_and_successes_restore_it() {
        let mut slots = Slots::new(8);
        (0..8).for_each(|number| assert!(slots.take(&key(number))));
        (0..8).for_each(|number| _ = slots.leave(&key(number), CloneResult::LockTimeout));
        assert_eq!(slots.limit, 4);
        for _ in 0..100 {
            slots.take(&key(0));
            slots.leave(&key(0), CloneResult::Cloned);
        }
        assert_eq!(slots.limit, 8);
    }
}
